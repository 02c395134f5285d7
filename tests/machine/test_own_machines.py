"""Users' machine files and overrides."""

import math
import re

import numpy as np
import pytest
from support import ROOT

from drywarp.errors import Error
from drywarp.machine import find_machine

HEAD = 'format = 1\ninherit = "h100"\n'
MANUAL = ROOT / "docs" / "reference" / "machine-files.md"


@pytest.fixture
def machine_of(tmp_path):
    def load(text):
        path = tmp_path / "mine.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return find_machine(path)

    return load


def test_the_manuals_example(machine_of):
    machine = machine_of(re.search(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    assert (machine.name, machine.sms, machine.l2.bytes) == ("mine", 78, 60 << 20)
    assert machine.classes == find_machine("h100").classes
    grades = [machine.figures[path].grade for path in ("sms", "l2.latency", "l1.bytes")]
    assert grades == ["assumed", "measured", "official"]


def test_a_file_as_windows_saves_it(machine_of):
    text = HEAD + "[l2]\nlatency = 300\n"
    assert machine_of(text.replace("\n", "\r\n").encode("utf-8-sig")) == machine_of(text)


def test_a_file_inherits_from_one_beside_it(tmp_path, machine_of):
    (tmp_path / "base.toml").write_text(HEAD + "sms = 10\ngpcs = 2")
    machine = machine_of('format = 1\ninherit = "base.toml"\nsms = 12')
    assert (machine.sms, machine.gpcs, machine.tpcs) == (12, 2, 66)


def test_an_architecture_needs_only_a_products_figures(machine_of):
    text = 'format = 1\ninherit = "SM 86"\ngpcs = 1\ntpcs = 2\nsms = 4\nclock_mhz = 1000\n'
    with pytest.raises(Error, match=r"lacks base_clock_mhz, l2\.bytes"):
        machine_of(text)
    text += 'base_clock_mhz = 900\nl2 = { bytes = "1M", slices = 8 }\n'
    machine = machine_of(text + 'dram = { bytes = "4 GiB", bytes_per_second = 1e11 }')
    assert (machine.arch, machine.limits.warps) == ("sm_86", 48)


def test_a_port_can_be_dropped(machine_of):
    machine = machine_of(HEAD + 'drop = ["units.alu_port", "classes.alu.port"]')
    assert machine.classes["alu"].port is None
    assert "alu_port" not in machine.units


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "begins with `format = 1`"),
        ("format = 2", "format 1, not 2"),
        ("format = 1", "lacks arch, gpcs"),
        ("sms: 3", "TOML in UTF-8.*line 1"),
        (b"\xff\xfef\x00", "TOML in UTF-8"),
        ("#" * 300_000, "at most 256 KiB"),
        ("a = " + "[" * 5000, "nested too deeply"),
        (HEAD + "a." * 500 + "a = 1", "200 dots"),
        ('format = 1\ninherit = "mine.toml"', "in a circle"),
        ('format = 1\ninherit = "h101"', "cannot inherit.*Did you mean h100"),
        ("format = 1\ninherit = 100", "text in quotes"),
        (HEAD + "smss = 3", "Did you mean sms"),
        (HEAD + 'drop = ["units.tensr"]', "drops 'units.tensr'"),
        (HEAD + 'drop = ["classes.xu"]', "lacks classes.xu.latency"),
        (HEAD + 'drop = ["constant_caches"]', "1 to 4 levels"),
        (HEAD + 'drop = ["constant_caches.0"]', "numbered from 0"),
        (HEAD + "[figures]\nsms = 3", r"\[\[figures\]\]"),
        (HEAD + '[[figures]]\ngrade = "sure"\nsource = "me"', "official, engineer"),
        (HEAD + 'sms = 3\n[[figures]]\ngrade = "fitted"\nsource = "me"\nsms = 4', "stated twice"),
        (HEAD + "sms = 3\nSMS = 4", "stated twice"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_wrong_files(machine_of, text, words):
    with pytest.raises(Error, match=words) as refusal:
        machine_of(text)
    assert "mine.toml" in str(refusal.value)


def test_overrides_change_one_machine_only():
    before = find_machine("h100")
    changes = {"l2.bytes": "25 MiB", "instruction_caches.0.miss_cycles": "9", "units.xu.lanes": 8}
    machine = find_machine("h100", changes)
    assert machine.l2.bytes == 25 << 20
    assert (machine.instruction_caches[0].miss_cycles, machine.units["xu"].lanes) == (9, 8)
    assert machine.figures["l2.bytes"].grade == "assumed"
    assert find_machine("h100") == before


def test_overrides_may_be_numpy_numbers():
    machine = find_machine("h100", {"sms": np.int64(66), "clock_mhz": np.float32(1500)})
    assert (machine.sms, machine.clock_mhz) == (66, 1500)


@pytest.mark.parametrize("absurd", [-1, 10**30, math.nan, math.inf, True, None, "fast", [1]])
def test_no_number_can_be_absurd(absurd):
    for path, figure in find_machine("b200").figures.items():
        if type(figure.value) in (int, float):
            with pytest.raises(Error, match=re.escape(f"{path} must be")):
                find_machine("b200", {path: absurd})


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("sms", 0, "from 1 to 1,024"),
        ("sms", 1.5, "whole number"),
        ("l2.size", 1, "Did you mean.*l2.bytes"),
        ("l2", 1, "no figure"),
        ("l2.bytes", "50 MB", "50 MiB"),
        ("l2.latency", 10, "at least classes.global.latency"),
        ("l1.banks", 24, "power of two"),
        ("l2.slice_interleave", 3, "power of two"),
        ("l1.write_allocate", "perhaps", "true or false"),
        ("l1.bytes", "128K", "exceed limits.shared_bytes"),
        ("l1.sector_bytes", 256, "1 to 8 sectors"),
        ("arch", "sm_61", "one of sm_70"),
        ("issue.lanes", 128, "from 1 to 64"),
        ("issue.lanes", 64, "must be 32"),
        ("issue.scoreboards", 4, "at least the 6"),
        ("issue.schedulers", 3, "multiple of issue.schedulers"),
        ("issue.policy", "random", "one of least-recent"),
        ("limits.carveouts", [], "must rise"),
        ("limits.shared_bytes_per_block", "228K", "together must fit"),
        ("limits.block_dims", [1024, 0, 64], "three whole numbers"),
        ("constant_caches.0.bytes", 100, "multiple of its line_bytes"),
        ("classes.fp32.units", ["fmaheavy|fmalight"], "unknown unit 'fmalight'. Did you mean fmal"),
        ("classes.fp32.units", ["alu|xu|adu"], "at most 2 units"),
        ("classes.fp32.units", "alu", "list of names"),
        ("classes.fp32.port", "", "unknown unit"),
        ("classes.xu.queue", "io", "unknown queue"),
        ("classes.xu.stall", "bored", "one of barrier"),
        ("classes.fp23.latency", 4, "no timing class 'fp23'.*fp32"),
        ("classes.*.latency", 4, "no timing class"),
        ("units.fp46.lanes", 4, "No class uses units.fp46.*fp64"),
    ],
)
def test_wrong_overrides(path, value, words):
    with pytest.raises(Error, match=words):
        find_machine("h100", {path: value})
