import random
from pathlib import Path

import pytest
from tools.schedule.exhaustive import fewest_cycles
from tools.schedule.toolchain import random_block

import drywarp
from drywarp.isa.riscv import read_assembly
from drywarp.machine import find_model
from drywarp.tools.schedule.checker import violations
from drywarp.tools.schedule.cp_sat import solve
from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.timeline import stalls, timeline

WIDE = Path(__file__).with_name("wide.toml")
CORES = ("simple-core", "rocket", "sifive-u74", pytest.param(WIDE, id="wide"))
SECOND = (
    "mul a0,a1,a2; mul a3,a4,a5; add t0,a0,a3; add t0,t2,1; add t1,t1,1; add a0,a0,1; add t3,t3,1"
)


def graph_of(text, core="simple-core"):
    (block,) = read_assembly(text).blocks
    return Graph([it for line in block.lines for it in line.operations], find_model(core))


def must_follow(text):
    """Whether the last instruction cannot pass the first."""
    graph = graph_of(text)
    reached = {0}
    for later, before in enumerate(graph.predecessors):
        reached |= {later} if reached & before.keys() else set()
    return len(graph) - 1 in reached


def test_the_first_worked_example():
    text = "add a0,a0,a1; add a2,a3,a2; mul t2,t3,t4; mul t0,t0,t1"
    result = drywarp.schedule(text, "simple-core", "none")
    assert (result.issue_cycles, result.cycles, result.text) == ([1, 1, 2, 3], 5, text)
    waits = stalls(graph_of(text), range(4))
    assert {n: it.reason for n, it in waits.items()} == {2: "width", 3: "unit"}


@pytest.mark.parametrize("method", ["list", "optimal"])
def test_the_second_worked_example(method):
    assert drywarp.schedule(SECOND, "simple-core", "none").cycles == 7
    result = drywarp.schedule(SECOND, "simple-core", method)
    assert (result.cycles, result.written_cycles, result.proven) == (6, 7, True)
    assert result.text.index("add t0,a0,a3") < result.text.index("add a0,a0,1")
    again = drywarp.schedule(result.text, "simple-core", "none")
    assert again.issue_cycles == result.issue_cycles


@pytest.mark.parametrize(
    ("core", "text", "issues"),
    [
        ("simple-core", "mul a0,a1,a2; add a3,a0,a0", [1, 4]),
        ("simple-core", "mul a0,a1,a2; add a1,a3,a3", [1, 1]),
        ("simple-core", "mul a0,a1,a2; add a0,a3,a3; add a4,a0,a0", [1, 2, 3]),
        ("simple-core", "div a0,a1,a2; rem a3,a1,a2", [1, 13]),
        ("simple-core", "fadd.s f0,f1,f2; fmul.d f3,f1,f2", [1, 6]),
        ("simple-core", "mul zero,a1,a2; add a3,x0,x0", [1, 1]),
        ("simple-core", "sw a0,0(a1); lw a2,0(a1)", [1, 4]),
        ("simple-core", "sw a1,0(a2); fence; sw a1,0(s0); lw a0,4(s0)", [1, 1, 2, 4]),
        ("simple-core", "li a0,0x12345678; add a1,a0,a0", [1, 3]),
        ("rocket", "mul a0,a1,a2; sw a3,0(a4)", [1, 4]),
        ("sifive-u74", "add a0,a1,a2; add a3,a0,a0; lw a4,0(a3)", [1, 2, 5]),
        (WIDE, "add a0,a1,a2; add a3,a1,a0; add a4,a3,a1", [1, 2, 4]),
        (WIDE, "div a0,a1,a2; add a3,a1,a1; add a4,a1,a1; lw a5,0(a1)", [1, 2, 2, 3]),
    ],
)
def test_issue_cycles_worked_out_on_paper(core, text, issues):
    assert drywarp.schedule(text, core, "none").issue_cycles == issues


@pytest.mark.parametrize(
    ("text", "ordered"),
    [
        ("sw a0,0(a1); lw a2,4(a1)", False),
        ("sw a0,0(a1); lb a2,3(a1)", True),
        ("sd a0,0(a1); lw a2,4(a1)", True),
        ("sw a0,0(a1); lw a2,4(a3)", True),
        ("lw a0,0(a1); lw a2,0(a3)", False),
        ("lw a0,0(a1); sw a2,0(a3)", True),
        ("sw a0,4(a1); addi a3,a1,4; lw a2,0(a3)", True),
        ("sw a0,4(a1); addi a3,a1,4; lw a2,4(a3)", False),
        ("sw a0,%lo(x)(a1); lw a2,%lo(y+4)(a1)", True),
        ("lw a0,0(a1); fence; lw a2,0(a3)", True),
        ("lw a0,0(a1); amoadd.w a4,a5,(a6)", True),
        ("add a0,a0,a0; call f; add s1,s1,s1", True),
        ("fadd.s f0,f1,f2; frflags a0", True),
        ("lw a0,8(s0); addi sp,sp,16", True),
    ],
)
def test_what_must_stay_in_order(text, ordered):
    assert must_follow(text) == ordered


@pytest.mark.parametrize("name", CORES)
def test_timing_and_the_optimum_equal_exhaustive_search(name):
    core, rng, gains = find_model(name), random.Random(7), 0
    for _ in range(60):
        text = random_block(rng, rng.randint(2, 7))
        best, result = fewest_cycles(text, core), drywarp.schedule(text, name, "optimal")
        assert result.written_cycles == fewest_cycles(text, core, only_as_written=True), text
        assert (result.cycles, result.proven) == (best, True), text
        gains += best < result.written_cycles
    assert gains > 10


@pytest.mark.parametrize("name", CORES)
def test_the_solver_alone_never_claims_too_much(name):
    """The list scheduler proves most small blocks, so `optimal` seldom gets as far as CP-SAT."""
    core, rng, exact = find_model(name), random.Random(8), 0
    for _ in range(30):
        text = random_block(rng, 7)
        graph, best = graph_of(text, name), fewest_cycles(text, core)
        _, bound = solve(graph, timeline(graph, range(7)), 10)
        assert graph.bound <= bound <= best, text
        exact += bound == best
    assert exact >= 27


@pytest.mark.parametrize("name", CORES)
def test_the_list_scheduler_is_optimal_on_nearly_all_blocks_of_eight(name):
    rng = random.Random(9)
    blocks = [random_block(rng, 8) for _ in range(100)]
    pairs = [[drywarp.schedule(it, name, way) for way in ("list", "optimal")] for it in blocks]
    assert all(best.cycles <= listed.cycles <= listed.written_cycles for listed, best in pairs)
    assert sum(listed.cycles == best.cycles for listed, best in pairs) >= 97


def test_without_time_there_is_a_bound_and_no_proof():
    text = random_block(random.Random(3), 150, registers=20)
    result = drywarp.schedule(text, "sifive-u74", "optimal", time_limit=0)
    assert result.bound < result.cycles < result.written_cycles and not result.proven


@pytest.mark.parametrize("name", CORES)
def test_a_schedule_has_the_same_lines_and_times_as_it_says(name):
    rng = random.Random(10)
    for length in (1, *[6] * 60, *[30] * 10, 700):
        text = random_block(rng, length, registers=12, pseudo=True)
        result = drywarp.schedule(text, name)
        assert sorted(result.text.splitlines()) == sorted(text.splitlines())
        again = drywarp.schedule(result.text, name, "none")
        assert again.cycles <= result.cycles <= result.written_cycles
        assert length > 500 or again.issue_cycles == result.issue_cycles


@pytest.mark.parametrize(
    ("text", "order", "issued", "words"),
    [
        ("add t0,a0,a3; add a0,a1,1", [1, 0], [1, 1], "other values"),
        ("add t0,a0,a3; add t0,a1,1", [1, 0], [2, 1], "after the block"),
        ("sw a0,0(a1); lw a2,0(a3)", [1, 0], [2, 1], "other values"),
        ("sw a0,0(a1); sb a2,1(a1)", [1, 0], [2, 1], "other values"),
        ("add a0,a0,a0; ret", [1, 0], [1, 1], "other values"),
        ("nop; nop", [0, 0], [1, 1], "missing or repeated"),
        ("mul a0,a1,a2; add a3,a0,a0", [0, 1], [1, 3], "reads a0 too soon"),
        ("add a0,a1,a2; add a0,a3,a3", [0, 1], [1, 1], "writes a0 too soon"),
        ("div a0,a1,a2; div a3,a1,a2", [0, 1], [1, 12], "busy unit"),
        ("nop; mul a0,a1,a1; lw a2,0(a1)", [0, 1, 2], [1, 1, 1], "issue width"),
        ("nop; nop", [0, 1], [2, 1], "issues out of order"),
    ],
)
def test_the_checker_finds_wrong_schedules(text, order, issued, words):
    graph = graph_of(text)
    assert any(words in it for it in violations(graph.operations, graph.core, order, issued))
    assert not list(
        violations(graph.operations, graph.core, *timeline(graph, range(len(graph)))[:2])
    )
