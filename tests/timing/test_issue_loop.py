"""Programs of a few instructions, whose issue cycles are worked out on paper."""

import numpy as np
import pytest
from msgspec.structs import replace
from support import code_of, line

from drywarp.device.device import Device
from drywarp.device.launch import Launch, Options
from drywarp.execute.simulation import Simulation
from drywarp.frontends.python.placing import Call, Pointer
from drywarp.isa.sass import build_program
from drywarp.loader.code_object import Parameter
from drywarp.machine import find_machine
from drywarp.timing.issue_loop import setup_of, time_blocks
from drywarp.timing.sampling.plan import whole_launch

WARM = {
    f"{cache}_caches.{level}.{cost}_cycles": 0
    for cache in ("instruction", "constant")
    for level in (0, 1)
    for cost in ("miss", "stream")
} | {"dispatch.warp_interval": 0}
EXIT = "EXIT"


def timed(lines, gpu="h100", warps=1, blocks=1, overrides=WARM, labels=None):
    code = replace(code_of(lines, labels), parameters=(Parameter(0, 8),))
    machine = find_machine(gpu, overrides)
    pointer = Pointer("data", 0, np.zeros(1 << 16, np.int32))
    call = Call(Launch((blocks, 1, 1), (32 * warps, 1, 1), 0, bytes(8)), (pointer,), ())
    placed = call.place(device := Device(machine), build_program(code))
    simulation = Simulation(*placed, Options(timeline=10_000))
    sample = whole_launch(blocks, machine.sms)
    return time_blocks(simulation, sample, 1, setup_of(simulation, l2=device.copy_of_l2()))


def issues(result, warp=0):
    return result.events["issued"][result.events["warp"] == warp].tolist()


def charged(result, index):
    return {reason: cycles[index] for reason, cycles in result.stalls.items() if cycles[index]}


POINTER = [line("MOV R2, c[0x0][0x160]", 2), line("MOV R3, c[0x0][0x164]", 4)]


def test_the_stall_count_spaces_issues_and_is_charged_to_the_next_instruction():
    result = timed([line("FADD R0, R1, R2", 4), line("FADD R0, R0, R1", 6), EXIT])
    assert issues(result) == [0, 4, 10]
    assert charged(result, 1) == {"selected": 1, "wait": 3}
    assert result.causes["wait"].tolist() == [3, 5, 0]


def test_a_yield_costs_the_next_cycle():
    assert issues(timed([line("NOP", yields=True), "NOP", EXIT])) == [0, 2, 3]


@pytest.mark.parametrize(("gpu", "cycles"), [("a100", [0, 2, 4]), ("h100", [0, 1, 2])])
def test_a_pipe_is_busy_for_a_warp_over_its_lanes(gpu, cycles):
    result = timed([f"FADD R{n}, R8, R9" for n in range(3)] + [EXIT], gpu)
    assert issues(result)[:3] == cycles
    assert result.stalls["math_pipe_throttle"].sum() == cycles[-1] - 2


def test_different_pipes_issue_back_to_back():
    lines = ["FADD R0, R8, R9", "LOP3.LUT R1, R8, R9, RZ, 0xc0, !PT"] * 2
    assert issues(timed([*lines, EXIT], "a100")) == [0, 1, 2, 3, 4]


def test_three_sources_in_one_bank_take_three_cycles_unless_they_are_reused():
    def interval(text):
        return np.diff(issues(timed([text] * 12 + [EXIT])))[-3]

    assert interval("FFMA R1, R2, R4, R6") == 3
    assert interval("FFMA R1, R2.reuse, R4, R6") == 2
    assert interval("FFMA R1, R2.reuse, R4.reuse, R6") == 1
    assert timed(["FFMA R1, R2, R4, R6"] * 12 + [EXIT]).stalls["dispatch_stall"].sum() > 0


def test_a_scheduler_stays_with_its_warp_and_the_other_is_not_selected():
    result = timed(["NOP", "NOP", EXIT], warps=5)  # warps 0 and 4 share a scheduler
    assert [issues(result, warp) for warp in (0, 1, 4)] == [[0, 1, 2], [0, 1, 2], [3, 4, 5]]
    assert charged(result, 0) == {"selected": 5, "not_selected": 3}


@pytest.mark.parametrize(
    ("producer", "timing_class", "reason"),
    [
        ("LDS R0, [RZ]", "shared", "short_scoreboard"),
        ("MUFU.EX2 R0, R1", "xu", "short_scoreboard"),
        ("LDG.E R0, [R2.64]", "global", "long_scoreboard"),
    ],
)
def test_a_scoreboard_is_named_by_its_producer_however_long_it_takes(
    producer, timing_class, reason
):
    overrides = {
        **WARM,
        "l2": {"latency": 900, "slice_latency": 0, "far_latency": 0, "latency_spread": 0},
        "dram": {"latency_ns": 0, "refresh_ns": 0},
        f"classes.{timing_class}.latency": 900,
    }
    lines = [*POINTER, line(producer, 2, write=1), line("MOV R4, R0", wait=[1]), EXIT]
    result = timed(lines, overrides=overrides)
    waited = np.diff(issues(result))[2]
    assert waited == pytest.approx(900, abs=2)
    assert charged(result, 3) == {"selected": 1, "wait": 1, reason: waited - 2}
    assert result.causes[reason][2] == waited - 2


def test_a_source_register_is_free_long_before_the_result_comes():
    load = line("LDG.E R0, [R2.64]", 2, write=1, read=2)
    result = timed([*POINTER, load, line("MOV R2, RZ", wait=[2]), EXIT])
    assert np.diff(issues(result))[2] == find_machine("h100").classes["global"].read_latency


def test_a_wait_for_a_count_lets_later_loads_stay_in_flight():
    loads = [line("LDS R0, [RZ]", 10, write=0) for _ in range(3)]
    result = timed(
        [*loads, "DEPBAR.LE SB0, 0x1", "NOP", EXIT],
        overrides={**WARM, "classes.shared.latency": 100},
    )
    assert issues(result)[4] == 10 + 100


def test_a_full_queue_throttles_at_the_pace_of_the_wavefronts():
    setup = [line("S2R R1, SR_TID.X", 2, write=0), line("IMAD R1, R1, 0x80, RZ", 4, wait=[0])]
    result = timed([*setup, *["STS [R1], RZ"] * 20, EXIT])
    depth = find_machine("h100").queues["mio"].depth
    gaps = np.diff(issues(result))[2:-1]
    assert gaps[:depth].tolist() == [1] * depth
    assert gaps[depth + 1 :].tolist() == [32] * (18 - depth)
    assert result.counters["shared_wavefronts"].sum() == 20 * 32
    assert max(result.stalls, key=lambda reason: result.stalls[reason].sum()) == "mio_throttle"


def test_a_taken_branch_charges_its_wait_to_the_address_after_it():
    issue = find_machine("h100").issue
    result = timed([line("BRA `(.end)", 5), "NOP", EXIT], labels={".end": 2})
    assert charged(result, 1) == {"wait": 4}
    assert charged(result, 2) == {
        "selected": 1,
        "branch_resolving": issue.branch_resolve,
        "no_instruction": issue.branch_fetch,
    }


def test_a_barrier_opens_after_the_last_warp_and_is_charged_past_arithmetic():
    lines = [
        line("S2R R1, SR_TID.X", 2, write=0),
        line("ISETP.GE.AND P0, PT, R1, 0x20, PT", 13, wait=[0]),
        *[line("@P0 NANOSLEEP 0x64")],
        "BAR.SYNC 0x0",
        "MOV R0, RZ",
        "LDS R0, [RZ]",
        EXIT,
    ]
    result = timed(lines, warps=2)
    opened = issues(result, 1)[3] + find_machine("h100").classes["barrier"].latency
    assert issues(result, 0)[4] == issues(result, 1)[4] == opened
    assert np.flatnonzero(result.stalls["barrier"]).tolist() == [5]
    assert result.stalls["sleeping"].sum() == 100 * 1.98 - 1


def test_a_store_drains_after_the_exit():
    result = timed([*POINTER, "STG.E [R2.64], RZ", EXIT, "NOP"])
    assert np.flatnonzero(result.stalls["drain"]).tolist() == [4]


def test_cold_constants_and_instructions_stall_only_the_first_time():
    machine = find_machine("h100")
    result = timed([line("MOV R2, c[0x0][0x160]", 2), "MOV R3, c[0x0][0x164]", EXIT], overrides={})
    assert charged(result, 0) == {
        "selected": 1,
        "no_instruction": machine.instruction_caches[0].miss_cycles,  # a launch loads the next
        "imc_miss": machine.constant_caches[0].miss_cycles,
    }
    assert charged(result, 1) == {"selected": 1, "wait": 1}


def test_every_cycle_of_a_warp_has_exactly_one_reason():
    body = [
        line("LDG.E R0, [R2.64]", write=0),
        "STS [RZ], RZ",
        "FFMA R5, R2, R4, R6",
        "DADD R8, R8, R8",
    ]
    body += [line("MOV R4, R0", wait=[0]), "BAR.SYNC 0x0", "STG.E [R2.64], R4"]
    result = timed([*POINTER, *body * 10, EXIT], "rtx3090", blocks=2000, overrides={})
    lives = (result.blocks["end"] - result.blocks["start"]).sum()  # a block is one warp
    assert sum(cycles.sum() for cycles in result.stalls.values()) == lives
    assert sum(cycles.sum() for cycles in result.causes.values()) == lives


@pytest.mark.parametrize(("between", "hits"), [("NOP", 1), ("CCTL.IVALL", 0)])
def test_an_acquire_empties_l1(between, hits):
    load = line("LDG.E R0, [R2.64]", write=0, wait=[0])
    assert timed([*POINTER, load, between, load, EXIT]).counters["l1_hits"].sum() == hits
