"""Barriers in shared memory, against what the PTX manual says of them."""

import numpy as np
import pytest
from execute.topics import INPUT, builds, check, fault

build = builds("a100", "rtx5090", debug=("h100",), oldest="a100")
PASSED_ROUND = np.roll(INPUT[:64], -35)


@pytest.fixture
def hopper_or_later(build):
    if build[0] in ("a100", "rtx3090", "rtx4090"):
        pytest.skip("this form begins with sm_90")
    return build


@pytest.mark.parametrize("name", ["wait_on_state", "wait_on_parity"])
def test_waits(name, build):
    check("mbarriers", name, build, PASSED_ROUND, waits=True)


def test_parity_names_the_phase_before(build):
    check("mbarriers", "phases", build, [2, 2, 1, 1, 2, 2])


def test_dropped_threads_are_not_awaited(build):
    check("mbarriers", "drop", build, np.arange(64) % 5, waits=True)


def test_pending_count_is_that_before_the_arrival(build):
    check("mbarriers", "pending_counts", build, [20, 17, 12, 0, 1, 15])


def test_try_wait(hopper_or_later):
    check("mbarriers", "try_wait", hopper_or_later, PASSED_ROUND, waits=True)


def test_a_phase_waits_for_its_bytes(hopper_or_later):
    check("mbarriers", "transactions", hopper_or_later, [0, 0, 1, 1, 1])


def test_a_missing_arrival_is_a_deadlock(build):
    assert "shared memory" in str(fault("mbarriers", "never_completes", build, "deadlock"))


def test_too_many_arrivals(hopper_or_later):
    error = fault("mbarriers", "too_many_arrivals", hopper_or_later, "barrier-overflow")
    assert error.thread == (5, 0, 0)
