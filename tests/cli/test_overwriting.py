"""No output replaces a file that its command read."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

KERNEL = "// drywarp: --grid 1 --block 1\n__global__ void k(float* x) { x[0] = Z; }\n"
FILES = {
    "k.cu": f'#include "outer.h"\n{KERNEL}',
    "computed.cu": f'#define HEADER "outer.h"\n#include HEADER\n{KERNEL}',
    "outer.h": '#include "sub dir/z.h"\n',
    "sub dir/z.h": "#define Z 1\n",
    "child.toml": 'format = 1\ninherit = "parent.toml"\n',
    "parent.toml": 'format = 1\ninherit = "h100"\n',
    "system.toml": 'format = 1\ninherit = "hgx-h100-8"\ngpu = "child.toml"\n',
    "times.csv": "A,time_ms\n1,1\n2,2\n",
    "cycles.csv": "probe,cycles\ndep:fp32,4\n",
    "empty.h": "",
}


@pytest.fixture
def refused(drywarp):
    """Checks that a command line, ending with an output option, refuses to write `name`."""
    Path("sub dir").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    np.save("x.npy", np.zeros(1, np.float32))
    shutil.copy(ROOT / "tests/report/format_1.json", "r.json")

    def check(line, name):
        before = Path(name).read_bytes()
        result = drywarp(f"{line} '{name}'")
        assert result.status == 2 and f"{name} is an input" in result.err
        assert Path(name).read_bytes() == before

    return check


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("profile k.cu --json", "sub dir/z.h"),
        ("profile k.cu --html", "outer.h"),
        ("profile k.cu --gpu mi300x --trace", "sub dir/z.h"),
        ("profile k.cu --flag=-include=empty.h --json", "empty.h"),
        ("profile k.cu --gpu child.toml --json", "parent.toml"),
        ("run k.cu x=@x.npy --save", "x.npy"),
        ("occupancy k.cu --json", "outer.h"),
        ("schedule k.cu --dot", "outer.h"),
        ("diff r.json k.cu --json", "outer.h"),
        ("diff r.json k.cu --json", "r.json"),
        ("sweep k.cu -D A=1,2 --csv", "outer.h"),
        ("sweep k.cu -D A=1,2 --flag=-include=empty.h --store", "empty.h"),
        ("sweep k.cu -D A=1,2 --measured times.csv --t4", "times.csv"),
        ("sweep computed.cu -D A=1,2 -j 1 --csv", "sub dir/z.h"),  # which only a worker finds
        ("probe --measured cycles.csv --json", "cycles.csv"),
        ("machines child.toml --json", "parent.toml"),
        ("collective all-reduce 1M --system system.toml --json", "parent.toml"),
    ],
)
def test_an_input_is_not_an_output(refused, line, name):
    refused(line, name)


@pytest.mark.parametrize(("source", "gpu"), [("k.cu", "h100"), ("computed.cu", "mi300x")])
def test_a_cached_kernel_still_guards_its_headers(drywarp, refused, source, gpu):
    Path("old.json").write_text("old")
    assert drywarp(f"occupancy {source} --gpu {gpu} --json old.json").status == 0
    refused(f"occupancy {source} --gpu {gpu} --json", "sub dir/z.h")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_to_an_input_is_that_input(refused, link):
    link("outer.h", "link.json")
    refused("profile k.cu --json", "link.json")
