"""Core files, and their export to LLVM."""

import re
import subprocess
from pathlib import Path

import pytest
from tools.schedule.toolchain import missing

import drywarp
from drywarp.machine import find_model
from drywarp.tools.schedule.tablegen import tablegen

WIDE = Path(__file__).with_name("wide.toml")
TBLGEN, INCLUDE = "llvm-tblgen-19", Path("/usr/lib/llvm-19/include")


@pytest.fixture
def core(tmp_path):
    def write(lines, parent="simple-core"):
        path = tmp_path / "own.toml"
        path.write_text("format = 1\n" + f'inherit = "{parent}"\n' * bool(parent) + lines)
        return path

    return write


def test_a_core_states_only_its_differences(core):
    own = core("classes.mul.latency = 5\nclasses.mul_word.latency = 2")
    texts = [f"{mnemonic} a0,a1,a2; add a3,a0,a0" for mnemonic in ("mul", "mulh", "mulw")]
    assert [drywarp.schedule(it, own, "none").issue_cycles[1] for it in texts] == [6, 6, 3]


def test_a_core_without_a_class_names_the_line(core):
    own = core("issue.width = 1\nclasses.alu = { units = [], latency = 1 }", None)
    assert drywarp.schedule("nop; nop", own).cycles == 2
    with pytest.raises(drywarp.Unsupported, match="Line 2 needs the class mul"):
        drywarp.schedule("nop\nmul a0,a0,a0", own)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("issue.width = 0", "issue.width"),
        ("issue.widht = 2", "issue.width"),
        ('classes.mul.units = ["multiplyer"]', "Did you mean multiplier"),
        ("classes.mull.latency = 2", "no instruction class 'mull'"),
        ('classes.mul.latency = "slow"', "classes.mul.latency"),
        ("classes.mul.interval = [1, 2]", "one for each of its units"),
        ('classes.mul.units = ["multiplier", "multiplier"]', "twice"),
        ("units.spare.count = 1", "No class uses units.spare"),
        ('forwarding.a = { from = ["alu"], cycles = 1 }', "lacks forwarding.a.to"),
        ('forwarding.a = { from = ["alu"], to = ["alu.rd"], cycles = 1 }', "operand 'rd'"),
        ("l2.bytes = 4096", "l2.bytes"),
    ],
)
def test_a_wrong_core_is_refused(core, lines, words):
    with pytest.raises(drywarp.Error, match=words):
        drywarp.schedule("nop", core(lines))


def test_a_core_is_no_gpu():
    with pytest.raises(drywarp.Error, match="CPU core"):
        drywarp.occupancy("rocket", threads=32, registers=32)


@pytest.mark.skipif(missing(TBLGEN) != [] or not INCLUDE.is_dir(), reason="needs llvm-19-dev")
@pytest.mark.parametrize("name", ["simple-core", "rocket", "sifive-u74", WIDE])
def test_llvm_builds_the_same_tables_from_the_export(name):
    model = find_model(name)
    command = [TBLGEN, "-gen-subtarget", "-I", INCLUDE]
    tables = subprocess.check_output(command, input=tablegen(model, stub=True), text=True)
    assert re.search(rf"\b{model.width}, // IssueWidth", tables)
    latencies = re.search(r"WriteLatencyTable\[\] = \{(.*?)\};", tables, re.DOTALL)[1]
    found = {int(it) for it in re.findall(r"\{\s*(\d+),", latencies)}
    assert found - {0} == {timing.latency for timing in model.classes.values()}
    for unit, count in model.units.items():
        assert re.search(rf'Unit{unit.replace("_", "")}",\s+{count},', tables, re.IGNORECASE)
