"""`drywarp check` sees each tensor, not the pool."""

import json
import sys
from pathlib import Path

import pytest
from frontends.program.programs import drywarp

SCRIPT = Path(__file__).with_name("scripts") / "bugs.py"


def findings(tmp_path, *arguments):
    path = tmp_path / "check.json"
    done = drywarp("check", "--json", path, "--", sys.executable, SCRIPT, *arguments)
    found = json.loads(path.read_text())["findings"]
    assert done.returncode == bool(found), done.stderr
    return found


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("past_the_tensor", "out-of-bounds"),
        ("empty_is_summed", "uninitialised"),
        ("side_stream", "race"),
    ],
)
def test_twins(tmp_path, case, kind):
    assert not findings(tmp_path, case, "fix")
    (found,) = findings(tmp_path, case)
    assert found["kind"] == kind
    assert found["file"].endswith("bugs.py")


def test_a_training_step_and_a_graph_are_clean(tmp_path):
    assert not findings(tmp_path, "training")
