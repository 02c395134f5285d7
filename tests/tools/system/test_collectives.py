"""Collectives against closed forms, published figures and what links allow."""

from collections import Counter
from functools import cache
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import drywarp
from drywarp.machine.catalog import find_system, system_names
from drywarp.tools.system.collective import predict, select_algorithm
from drywarp.tools.system.collective_time import time_collective
from drywarp.tools.system.traffic import Communicator, Op

GIB = 1 << 30
system_of = cache(find_system)


@st.composite
def collectives(draw):
    system = system_of(draw(st.sampled_from(system_names())))
    gpus = draw(st.permutations(range(system.gpus)))[: draw(st.integers(2, 12))]
    comm, op = Communicator(system, tuple(gpus)), draw(st.sampled_from(get_args(Op)))
    nbytes = int(2 ** draw(st.floats(0, 34)))
    return comm, op, nbytes, draw(st.sampled_from(comm.algorithms(op)))


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(collectives())
def test_bytes_are_conserved_and_fit_the_links(case):
    comm, op, nbytes, algorithm = case
    n, specs = len(comm.gpus), comm.system.topology.specs
    choice = select_algorithm(comm, op, nbytes, algorithm, None)
    timing = time_collective(comm, op, nbytes, choice)
    sent, received = Counter(), Counter()
    for link, share in timing.traffic.links.items():
        assert share * nbytes <= specs[link.spec].bytes_per_second * timing.seconds
        sent[link.source] += share
        received[link.target] += share
    gpus = [f"gpu{number}" for number in comm.gpus]
    totals = sum(sent[it] for it in gpus), sum(received[it] for it in gpus)
    if algorithm == "nvls":  # the switch adds n buffers into one, and copies one into n
        ends = {"reduce-scatter": (n, 1), "all-gather": (1, n), "all-reduce": (n + 1, n + 1)}
        assert totals == pytest.approx(ends[op])
    else:  # the least that any algorithm between GPUs can send
        assert totals == pytest.approx([(n - 1) * (2 if op == "all-reduce" else 1)] * 2)
        for node in (sent | received).keys() - gpus:
            assert sent[node] == pytest.approx(received[node])
    assert 0 < predict(comm, op, nbytes, algorithm).link_use <= 1


@pytest.mark.parametrize(("algorithm", "ms"), [("ring", 10.2), ("nvls", 7.8), (None, 7.8)])
def test_all_reduce_on_eight_h100s_takes_what_is_published(algorithm, ms):
    result = drywarp.collective("all-reduce", 2 * GIB, "hgx-h100-8", algorithm=algorithm)
    assert result.seconds * 1e3 == pytest.approx(ms, rel=0.1)
    assert (result.bus_bandwidth > 450e9) == (result.algorithm == "nvls")


@pytest.mark.parametrize(
    ("op", "factor"),
    [("all-reduce", 1.5), ("all-gather", 0.75), ("all-to-all", 0.75), ("broadcast", 1)],
)
def test_bandwidths_are_those_of_nccl_tests(op, factor):
    result = drywarp.collective(op, GIB, "hgx-a100-8", 4)
    assert result.algorithm_bandwidth == pytest.approx(GIB / result.seconds)
    assert result.bus_bandwidth == pytest.approx(factor * GIB / result.seconds)


@pytest.mark.parametrize(
    ("system", "gpus", "nbytes", "choice"),
    [
        ("hgx-h100-8", 8, 1024, "ring ll latency"),
        ("hgx-h100-8", 8, GIB, "nvls simple link"),
        ("hgx-h100-8", 2, GIB, "ring simple link"),
        ("hgx-a100-8", 8, 16 << 20, "ring ll128 link"),
        ("hgx-a100-8", 8, GIB, "ring simple link"),
        ("hgx-h100-4", 4, GIB, "ring simple link"),
        ("gb200-nvl72", 72, GIB, "nvls simple link"),
        ("hgx-h100-8", 1, GIB, "local simple memory"),
    ],
)
def test_the_choice_follows_size_and_topology(system, gpus, nbytes, choice):
    result = drywarp.collective("all-reduce", nbytes, system, gpus)
    assert f"{result.algorithm} {result.protocol} {result.bound}" == choice


def test_direct_links_serve_only_the_gpus_at_their_ends():
    def rate(system, gpus):
        return drywarp.collective("all-reduce", 8 * GIB, system, gpus, "ring").bus_bandwidth

    assert rate("hgx-h100-4", 4) == pytest.approx(rate("hgx-h100-8", 4), rel=0.01)
    assert rate("hgx-h100-4", 2) == pytest.approx(rate("hgx-h100-8", 2) / 3, rel=0.1)


def test_shared_uplinks_bound_pcie():
    near, far = (drywarp.collective("all-to-all", GIB, "pcie5-8", gpus) for gpus in (2, 8))
    assert near.link.endswith("(host)") and far.link.endswith("(uplink)")
    assert far.bus_bandwidth < 0.6 * near.bus_bandwidth


def test_ll_spends_half_a_link_on_flags():
    ll, simple = (
        drywarp.collective("broadcast", 8 * GIB, "pcie5-8", protocol=it) for it in ("LL", "Simple")
    )
    assert ll.seconds == pytest.approx(2 * simple.seconds, rel=0.01)


def test_names_and_numbers_may_be_spelled_freely():
    expected = drywarp.collective("all-to-all", 10**6, "hgx-h100-8", 4)
    assert drywarp.collective("AllToAll", 1e6, "HGX H100 8", np.int64(4)) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(({"nbytes": it}, "whole number of bytes") for it in (0, -8, 1.5, float("nan"))),
        *(({"nbytes": it}, "number of bytes, such as") for it in ("1G", None, True)),
        *(({"nbytes": it}, "does not fit in the 80 GiB") for it in (1 << 40, 10**400)),
        ({"gpus": 9}, "only 8 GPUs, not 9"),
        *(({"gpus": it}, "whole number from 1 up") for it in (0, 2.0, [2], True)),
        ({"op": "all-reduse"}, "Did you mean all-reduce"),
        ({"system": "hgx-h100"}, "Did you mean hgx-h100-"),
        ({"system": None}, "named by text"),
        ({"algorithm": "butterfly"}, "no algorithm"),
        ({"system": "hgx-a100-8", "algorithm": "nvls"}, "no all-reduce by nvls.*Choose from ring"),
        ({"system": "pcie5-8", "protocol": "ll128"}, "LL128 needs"),
    ],
)
def test_senseless_requests_are_refused(changes, message):
    with pytest.raises(drywarp.Error, match=message):
        drywarp.collective(**{"op": "all-reduce", "nbytes": 64, "system": "hgx-h100-8"} | changes)


@pytest.mark.parametrize("op", ["all-gather", "reduce-scatter"])
def test_above_32_gpus_nvls_is_only_for_all_reduce(op):
    """As NCCL's enqueue.cc has it, by NCCL_MAX_NVLS_ARITY."""
    assert drywarp.collective(op, GIB, "gb200-nvl72", 32, "nvls").algorithm == "nvls"
    for gpus in (33, 72):
        sizes = (1 << power for power in range(10, 34, 4))
        assert {drywarp.collective(op, it, "gb200-nvl72", gpus).algorithm for it in sizes} == {
            "ring"
        }
        with pytest.raises(drywarp.Unsupported, match="above 32 GPUs only for all-reduce"):
            drywarp.collective(op, GIB, "gb200-nvl72", gpus, "nvls")
