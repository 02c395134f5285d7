import json
import math
import shlex
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import ROOT, STORED_REPORT

import drywarp
from drywarp.cli import main
from drywarp.tools.diff.gates import Condition
from drywarp.tools.diff.result import Change
from drywarp.tools.diff.source_lines import match_lines

TRANSPOSE = ROOT / "examples" / "transpose.cu"
SAVED = STORED_REPORT
REPORT = drywarp.Report.load(SAVED)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, *capsys.readouterr()

    return invoke


def test_an_edited_source_against_a_saved_report(run):
    text = TRANSPOSE.read_text().replace("tile[x][y + j]", "tile[y + j][x]")
    Path("new.cu").write_text("\n\n" + text)
    assert run(f"profile {TRANSPOSE} n=512 -D PAD=0 --json old.json")[0] == 0
    status, out, _ = run("diff old.json new.cu n=512 --fail-if 'time>0%' --json diff.json")
    diff = json.loads(Path("diff.json").read_text())
    line = next(it for it in diff["lines"] if it["edited"])
    assert (status, line["before"]["line"], line["after"]["line"]) == (0, 13, 15)
    requests = 512 * 512 // 32
    assert line["counters"]["shared_wavefronts"] == {"before": 32 * requests, "after": requests}
    assert "transpose.cu:13 -> new.cu:15, edited" in out and "gone  bank-conflict" in out
    for side in ("before", "after"):
        for view in ("waited", "caused"):
            total = sum(it[view][side] for it in diff["lines"])
            assert total == pytest.approx(diff["seconds"][side], rel=1e-3)


def test_one_source_in_two_ways(run):
    status, out, errors = run(f"diff {TRANSPOSE} n=512 -D PAD=1,0 --fail-if 'time>5%' --json -")
    diff = json.loads(out)
    assert (status, diff["gates"][0]["failed"]) == (1, True) and "time>5%" in errors
    assert diff["figures"]["shared_bytes"] == {"before": 32 * 33 * 4, "after": 32 * 32 * 4}
    diff = json.loads(
        run(f"diff {TRANSPOSE} n=64 -D PAD=0 --gpu h100,h200 --after n=128 --json -")[1]
    )
    assert "H200" in diff["after"]["gpu"] and "H100" in diff["before"]["gpu"]
    assert (diff["before"]["grid"], diff["after"]["grid"]) == ([2, 2, 1], [4, 4, 1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TRANSPOSE}", "Say what to compare"),
        (f"{TRANSPOSE} absent.cu", "Cannot read absent.cu"),
        (f"{TRANSPOSE} -D PAD=0..2", "sweep"),
        (f"{TRANSPOSE} --after '--bogus'", "--bogus"),
        (f"{SAVED} --gpu a100,h100", "saved report"),
        (f"{SAVED} {SAVED} --json {SAVED}", "is an input"),
        (f"{SAVED} {SAVED} --fail-if time", "in quotes"),
        (f"{SAVED} {SAVED} --fail-if 'time>5'", "ms, us"),
        (f"{SAVED} {SAVED} --fail-if 'register>5'", "Did you mean registers"),
        (f"{SAVED} {SAVED} --fail-if 'occupancy<50%'", "ambiguous"),
        (f"{SAVED} {SAVED} --fail-if 'occupancy<50'", "from 0 to 1"),
    ],
)
def test_mistakes(run, line, message):
    status, _, errors = run(f"diff {line}")
    assert status == 2 and message in errors


def taking(seconds, factors=(0.9, 1.1), timing="modelled"):
    return replace(
        REPORT,
        seconds=seconds,
        error_range=factors and (factors[0] * seconds, factors[1] * seconds),
        method=REPORT.method | {"timing": timing},
    )


def test_the_verdict_follows_the_evidence():
    def verdict(seconds, **evidence):
        return drywarp.diff(taking(1.0, **evidence), taking(seconds, **evidence)).verdict

    edge = (1.1 / 0.9) ** (1 / math.sqrt(2))  # two independent errors of half the range each
    assert verdict(1.0) == "same"
    assert [verdict(edge * it) for it in (0.99, 1.01)] == ["too close to call", "slower"]
    assert [verdict(it / edge) for it in (0.99, 1.01)] == ["faster", "too close to call"]
    assert verdict(edge * 1.01, factors=None) == "too close to call"
    assert verdict(3.0, factors=None) == "slower"


def test_sampling_widens_the_range_that_a_report_borrows():
    def spread(**method):
        one, other = (taking(seconds, None) for seconds in (1.0, 2.0))
        other = replace(other, method=other.method | method)
        least, most = drywarp.diff(one, other).change_range
        return math.log((1 + most) / (1 + least)) / 2

    sampled = spread(timing="extrapolated", sampling_error=0.3)
    assert sampled == pytest.approx(math.hypot(spread(), math.log(1.3)))


def test_a_bias_of_one_architecture_is_not_taken_for_a_difference():
    assert drywarp.diff(taking(1.0, (1.2, 1.4)), taking(1.3)).verdict == "too close to call"


@pytest.mark.parametrize(
    ("text", "fails"),
    [
        ("time>9%", True),
        ("time > 10%", False),
        ("time>=+10%", True),
        ("time>105us", True),
        ("time>+0.02ms", False),
        ("time<-5%", False),
        ("slower", False),
        ("not-faster", True),
        ("bytes.sum>1K", True),
        ("bytes.sum>2K", False),
        ("bytes.sum>1000%", True),
        ("bytes.sum!=before", True),
        ("Registers>before", False),
        ("barrier>+0.1", True),
        ("stalls.barrier>0.6", False),
    ],
)
def test_gates(text, fails):
    diff = drywarp.diff(taking(100e-6), taking(110e-6))
    diff = replace(
        diff, metrics={"bytes.sum": Change(0, 2000)}, stalls={"barrier": Change(0.2, 0.5)}
    )
    assert Condition(text).check(diff).failed is fails


def with_lines(file, *texts):
    lines = dict(enumerate(texts, 1))
    code = [replace(REPORT.instructions[0], file=file, line=number) for number in lines]
    return replace(REPORT, instructions=code, sources={file: lines})


def test_lines_are_followed_through_moves_edits_and_insertions():
    old = with_lines(
        "a.cu", "int i = x;", "sync();", "s += a[i] * b[i];", "sync();", "put(s);", "f(1);"
    )
    new = with_lines(
        "b.cu",
        "f( 1 ); // moved",
        "int i = x;",
        "sync();",
        "return;",
        "s += a[i] * b[j];",
        "sync();",
    )
    pairs = {first[1]: second[1] for first, second in match_lines(old, new).items()}
    assert pairs == {1: 2, 2: 3, 3: 5, 4: 6, 6: 1}


def test_a_source_line_cannot_drive_the_terminal(run):
    old, new = (with_lines("a.cu", f"x[bold] = {it} \x1b[2J;") for it in (1, 2))
    old.save("old.json")
    new.save("new.json")
    out = run("diff old.json new.json --all")[1]
    assert "x[bold] = 2 \\x1b[2J;" in out
