"""Each hypothesis, worked out on paper.

On a V100, a scheduler has one math port. FP64 takes its unit for 4 cycles, FP32 and ALU for 2, and
MUFU for 8.
"""

import pytest
from support import ROOT

import drywarp
from drywarp.machine import find_multiprocessor
from drywarp.tools.probe.spec import parse_probe
from drywarp.tools.probe.timing import first_steps

EXAMPLES = ROOT / "examples" / "hypotheses"
A, B, C = (EXAMPLES / f"{name}.toml" for name in ("holds-port", "iterates", "queued"))
HOLDS = "classes.fp64.transactions = 4\n"


def cycles(chain, gpu):
    return drywarp.probe(chain, gpu).cycles


def steps(chain, gpu, count, when="issued"):
    found = first_steps(find_multiprocessor(gpu), parse_probe(chain), count)
    return [getattr(step, when) for step in found]


@pytest.mark.parametrize(("name", "lanes"), [("fp64", 8), ("alu", 16), ("fp32", 16), ("xu", 4)])
def test_volta_has_the_published_lanes(name, lanes):
    assert cycles(name, "v100") == 32 / lanes
    assert drywarp.probe(f"{name}@16", "v100").instructions_per_cycle == 4 * lanes / 32


def test_volta_dispatches_one_math_instruction_a_cycle_and_feeds_tensor_cores_directly():
    assert drywarp.probe("alu+fp32+fp16@16", "v100").use["math_port"] == 1
    assert cycles("alu+fp32+fp16", "v100") == 3
    assert drywarp.probe("tensor", "v100").use == {"tensor": 1}


def test_voltas_mio_takes_one_instruction_in_two_cycles():
    assert steps("shared+shuffle", "v100", 4) == [0, 1, 2, 3]
    assert steps("shared+shuffle", "v100", 4, "started") == [0, 2, 4, 6]


@pytest.mark.parametrize("gpu", [A, B, C])
def test_a_narrow_pipeline_alone_looks_the_same_under_all_three(gpu):
    assert (cycles("dep:fp64", gpu), cycles("fp64", gpu), cycles("fp64@16", gpu)) == (8, 4, 16)


def test_a_holds_its_port():
    assert steps("fp64+2fp32", A, 4) == [0, 4, 6, 7]
    assert drywarp.probe("fp64", A).use["math_port"] == 1


def test_b_crosses_once_and_iterates():
    assert steps("fp64+2fp32", B, 4) == [0, 1, 3, 4]
    assert steps("4fp64+4fp32", B, 9) == [0, 4, 8, 12, 13, 15, 17, 19, 20]
    assert drywarp.probe("fp64", B).use["math_port"] == 0.25


def test_c_takes_a_burst_into_its_queue():
    assert steps("4fp64+4fp32", C, 8) == [0, 1, 2, 3, 4, 6, 8, 10]
    assert steps("4fp64+4fp32", C, 4, "started") == [0, 4, 8, 12]
    assert [cycles("4fp64+4fp32", it) for it in (A, B, C)] == [23, 20, 16]


def test_a_private_port_lets_others_pass(variant):
    private = variant(f'{HOLDS}units.own.accepts = 1\nclasses.fp64.port = "own"')
    assert (cycles("fp64+fp32", A), cycles("fp64+fp32", private)) == (5, 4)


def test_a_port_that_schedulers_share(variant):
    shared = variant('units.math_port.scope = "sm"')
    assert (cycles("fp32@4", "v100"), cycles("fp32@4", shared)) == (2, 4)


@pytest.mark.parametrize(("sent", "accepted", "held"), [(4, 2, 2), (5, 2, 3), (2, 4, 1), (9, 1, 9)])
def test_a_port_is_held_for_its_transactions_over_its_capacity(variant, sent, accepted, held):
    gpu = variant(f"classes.fp64.transactions = {sent}\nunits.math_port.accepts = {accepted}")
    assert steps("fp64+fp32", gpu, 2) == [0, held]


@pytest.mark.parametrize(
    ("delivery", "next_issue", "latency"), [("fan-out", 1, 4), ("in-turn", 2, 5)]
)
def test_two_units_from_one_transaction_or_two(variant, delivery, next_issue, latency):
    gpu = variant(f'classes.imad = {{ units = ["fma", "alu"], delivery = "{delivery}" }}')
    assert steps("imad+fp64", gpu, 2) == [0, next_issue]
    assert steps("imad+alu", gpu, 2) == [0, next_issue + 1]
    assert cycles("dep:imad", gpu) == latency


def test_after_a_late_conflict_another_warp_or_a_lost_cycle(variant):
    """Warp 0's FP32 finds the port held in cycles 1 to 3. Warp 4 needs no port."""
    chain, loses = "fp64+fp32/tensor@8", variant(f'{HOLDS}issue.port_conflict = "lose-cycle"')
    assert steps(chain, A, 3) == [0, 1, 4]
    assert steps(chain, A, 3, "timing_class") == ["fp64", "tensor", "fp32"]
    assert steps(chain, loses, 3) == [0, 4, 5]
    assert steps(chain, loses, 3, "timing_class") == ["fp64", "fp32", "fp64"]


@pytest.mark.parametrize(("depth", "issues"), [(0, [0, 4, 5]), (1, [0, 1, 2])])
def test_a_buffer_takes_the_instruction_that_waits_for_its_port(variant, depth, issues):
    gpu = variant(f'{HOLDS}issue.port_conflict = "lose-cycle"\nissue.dispatch_buffer = {depth}')
    assert steps("fp64+fp32/tensor@8", gpu, 3) == issues
    assert steps("fp64+fp32/tensor@8", gpu, 2, "dispatched") == [0, 4]


@pytest.mark.parametrize(
    ("lines", "one_warp", "two_warps"),
    [
        ("issue.dispatch_units = 1", 4, 8),
        ('issue.pairing = "adjacent"', 2, 4),
        ('issue.pairing = "two-warps"', 4, 4),
    ],
)
def test_dual_issue(variant, lines, one_warp, two_warps):
    """With 32 lanes in two units, only issue limits four instructions in turn."""
    gpu = variant(f"units.xu.lanes = 32\n{lines}", "tegra-x1")
    assert cycles("fp32+xu+fp32+xu", gpu) == one_warp
    assert cycles("fp32+xu+fp32+xu@8", gpu) == pytest.approx(two_warps, rel=0.01)


def test_a_pair_needs_independence_and_two_units():
    assert steps("fp32+xu", "tegra-x1", 2) == [0, 0]
    assert steps("dep:fp32+xu", "tegra-x1", 2) == [0, 6]
    assert steps("fp32+alu", "tegra-x1", 2) == [0, 1]


@pytest.mark.parametrize(("gpu", "blocks"), [("tegra-x1", 4), ("gp100", 2)])
def test_processing_blocks(gpu, blocks):
    assert drywarp.probe("fp32@16", gpu).instructions_per_cycle == blocks
    with pytest.raises(drywarp.Unsupported, match="Only the SM"):
        drywarp.load("any.cu", gpu)
