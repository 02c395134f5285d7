"""Input past a limit is refused before it is read, and large zeros are never read."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import KERNELS

from drywarp.cli import results
from drywarp.frontends.launch_spec import sparse

SAXPY = (KERNELS / "saxpy.cu").read_text()
HUGE = 9 << 30


@pytest.fixture
def capped():
    """Half a GiB more of addresses, so that reading a huge file fails."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    now = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (now + (512 << 20), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize(
    ("command", "name", "text", "size", "message"),
    [
        ("profile", "k.cu", SAXPY * 50, HUGE, "limit of 64 MiB"),
        ("profile --gpu mi300x", "k.hip", SAXPY * 50, HUGE, "limit of 64 MiB"),
        ("profile", "k.ptx", ".version 8\n" * 500, HUGE, "limit of 256 MiB"),
        ("profile", "k.cu", "// drywarp: " + "a" * 20_000, 0, "10,000 characters"),
        ("machines", "m.toml", "", HUGE, "256 KiB"),
        ("machines", "m.toml", "a." * 100_000 + "a = 1", 0, "200 dots"),
        ("machines", "m.toml", "a = " + "[" * 100_000, 0, "nested too deeply"),
        ("show", "r.json", "{", HUGE, "256 MiB"),
        ("show", "r.json", "[" * 100_000, 0, "damaged"),
        ("schedule", "b.s", "nop\n", HUGE, "32 MiB"),
        ("schedule", "b.s", "nop;" * 5_000_000, 0, "200,000 instructions"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_refusals_under_a_cap_on_memory(drywarp, capped, command, name, text, size, message):
    Path(name).write_text(text)
    os.truncate(name, size or len(text))
    result = drywarp(f"{command} {name}")
    assert result.status == 2 and message in result.err


@pytest.mark.parametrize("verb", ["run", "profile --what-if none"])
def test_forty_gigabytes_of_zeros_take_no_memory(verb):
    words = [KERNELS / "saxpy.cu", "64", "3", "ones:64", "zeros:10e9", "--grid=2", "--block=32"]
    script = (
        "import atexit; from drywarp.cli import main;"
        "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, *verb.split(), *words])
    assert int(printed.partition(b"VmHWM:")[2].split()[0]) < 300_000  # kB
    assert verb != "run" or b"y: float32[10000000000], from 0.0 to 3.0" in printed


def test_a_change_anywhere_in_large_zeros_is_seen():
    array = sparse.zeros([5, 4 << 20], np.dtype(np.float32))
    before = results.checksum(array)
    assert array[2, 5] == 0 and results.checksum(array) == before
    array[4, -1], array[1, 7] = -2, np.nan
    assert results.checksum(array) != before
    assert "from -2.0 to 0.0, 1 NaN" in results.describe("a", array)
