"""What a program's events measure, against closed forms from the machine's `host` figures."""

from functools import cache

import pytest
from frontends.program.batches import run_cases
from frontends.program.programs import built, cases

from drywarp.frontends.program.gpu.clock import Resource
from drywarp.machine import find_machine

HOST = find_machine("h100").host
BYTES = 4 << 20
CALL, WAKE = HOST.call_ns * 1e-9, HOST.wake_ns * 1e-9
COPY = HOST.copy_ns * 1e-9 + BYTES / (HOST.link_bytes_per_second * HOST.copy_efficiency)
EXPECTED = {
    "one_copy": CALL + COPY,
    "pageable_copy": CALL + HOST.copy_ns * 1e-9 + BYTES / HOST.pageable_bytes_per_second + WAKE,
    "one_stream": CALL + 2 * COPY,
    "one_engine": CALL + 2 * COPY,
    "two_engines": 2 * CALL + COPY,
    "default_stream": CALL + 2 * COPY,
    "non_blocking": 2 * CALL + COPY,
    "kernel_beside_copy": CALL + COPY,
    "awaited_event": CALL + 2 * COPY,
    "awaited_by_host": 2 * (CALL + COPY) + WAKE,
}


def seconds_of(program, names):
    outputs = run_cases(program, names).outputs
    return {name: float(output.removesuffix("passed\n")) for name, output in outputs.items()}


@cache
def measured():
    return seconds_of(built("overlap"), cases("overlap"))


@pytest.mark.parametrize("case", EXPECTED)
def test_closed_form(case):
    assert measured()[case] == pytest.approx(EXPECTED[case], rel=1e-5)


def test_small_kernels_of_two_streams_overlap():
    one, two = measured()["one_kernel"], measured()["two_kernels"]
    assert one > 4000 * 4 / 2e9  # a chain of FFMAs, at under 2 GHz
    assert two == pytest.approx(one + CALL, rel=0.05)


def test_a_per_thread_default_stream_waits_for_no_other():
    program = built("overlap", "--default-stream=per-thread")
    found = seconds_of(program, ["default_stream"])["default_stream"]
    assert found == pytest.approx(2 * CALL + COPY, rel=1e-5)


def test_work_takes_the_first_gap_that_has_room():
    sms = Resource()
    asked = [(0, 4, 0.5), (10, 5, 1), (0, 3, 0.5), (0, 2, 1), (0, 5, 1), (0, 4, 1)]
    assert [sms.take(*work, past=0) for work in asked] == [0, 10, 0, 4, 15, 6]
