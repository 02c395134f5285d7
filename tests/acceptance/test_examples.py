"""The examples and the README do what they say."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

README = (ROOT / "README.md").read_text(encoding="utf-8")


def profile(example, *words):
    command = [sys.executable, "-m", "drywarp", "profile", f"examples/{example}", *words]
    return json.loads(subprocess.check_output([*command, "--json", "-"], cwd=ROOT))


def test_padding_removes_the_conflict_of_the_transpose_and_saves_what_was_promised():
    plain, padded = profile("transpose.cu"), profile("transpose.cu", "-D", "PAD=1")
    finding = plain["findings"][0]
    assert (finding["kind"], finding["line"]) == ("bank-conflict", 13)
    assert "bank-conflict" not in [finding["kind"] for finding in padded["findings"]]
    assert 1 - padded["cycles"] / plain["cycles"] == pytest.approx(finding["gain"], abs=0.1)


def test_a_full_size_matrix_product_is_counted_right():
    report = profile("sgemm.cu")
    fused = sum(i["executed"] for i in report["instructions"] if i["text"].startswith("FFMA"))
    assert 32 * fused == 4096**3
    assert report["seconds"] > 2 * 4096**3 / 67e12  # the H100's peak


def test_saxpy_waits_for_dram():
    report = profile("saxpy.cu")
    assert max(report["stalls"], key=report["stalls"].get) == "long_scoreboard"
    assert 0.8 < 12 * 50e6 / report["seconds"] / 3.35e12 < 1  # of the H100's peak


def test_the_python_in_the_readme(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], names)
    assert np.all(names["y"] == 2.5)


def test_ci_runs_the_test_command_of_the_readme():
    command = next(line.strip() for line in README.splitlines() if "bin/pytest" in line)
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()
