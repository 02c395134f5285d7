import json
import shutil
from pathlib import Path

import pytest
from support import ROOT

HYPOTHESES = ROOT / "examples" / "hypotheses"
THREE = "fp64 fp32 --gpu holds-port.toml --gpu iterates.toml --gpu queued.toml"


@pytest.fixture(autouse=True)
def files(drywarp):
    shutil.copytree(HYPOTHESES, ".", dirs_exist_ok=True)


def test_the_four_figures_are_apart(drywarp):
    (figures,) = json.loads(drywarp("probe FP64 --gpu v100 --json -").out)["classes"]
    assert list(figures.values()) == ["fp64", 8, 4, 1, "math_port", 1]


def test_the_diagram(drywarp):
    out = drywarp("probe --probe fp64+fp32 --gpu holds-port.toml").out
    assert "fp64  I===....\n  warp 0  fp32      I=..\n" in out and "math_port     #####" in out


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("4fp64+4fp32,20.3", "iterates survives. That does not prove it"),
        ("fp64,4\ndep:fp64,8.1", "do not tell them apart"),
        ("4fp64+4fp32,16", "rule out holds-port, iterates. Unless the order was kept"),
        ("fp64,5", "None survives"),
    ],
)
def test_verdicts_claim_no_more_than_was_measured(drywarp, rows, words):
    Path("m.csv").write_text(f"probe,cycles\n{rows}\n")
    assert words in drywarp(f"probe {THREE} --measured m.csv").out


def test_separating_probes_are_written_and_checked(drywarp):
    found = json.loads(drywarp(f"probe {THREE} --cuda p.cu --json -").out)
    for it in found["probes"]:
        assert f'"{it["probe"]}"' in Path("p.cu").read_text() and it["sass"]["state"] != "broken"
    assert {it["probe"] for it in found["separations"]} == {it["probe"] for it in found["probes"]}
    assert "None separates" in drywarp("probe fp64 fp32 --gpu v100 --gpu iterates.toml").out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("probe fp46", "Did you mean"),
        ("probe dep:fp32", "Put --probe before it"),
        ("probe --probe tensor --gpu gp100", "no instruction class"),
        ("probe --gpu rocket", "CPU core"),
        ("probe --gpu v100 --gpu V100", "named twice"),
        ("probe --gpu v100 --compiled", "only ideal chains"),
        ("probe --noise nan", "percentage"),
        ("probe --gpu queued.toml --cuda queued.toml", "is an input"),
        ("probe --measured absent.csv", "Cannot read"),
    ],
)
def test_bad_commands(drywarp, line, words):
    result = drywarp(line)
    assert result.status == 2 and words in result.err
