"""Branches, calls and stacks, against the same code built for the host."""

import ctypes
import subprocess

import numpy as np
import pytest
from execute.topics import INPUT, builds, cases_of, check, dispatch

build = builds("t4", "h100", "rtx5090", debug=("a100",), relocatable=("h100",))
THREADS = 80


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    head, switch = dispatch("control")
    (folder / "host.cpp").write_text(
        f"""#include <alloca.h>
        #define __device__
        #define __noinline__
        #define __forceinline__ inline
        {head}
        extern "C" void run(int which, const u32* in, u32* out) {{
            for (u32 t = 0; t < {THREADS}; ++t) {switch}
        }}"""
    )
    subprocess.run(["c++", "-shared", "-fPIC", "host.cpp", "-o", "host.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "host.so"))


@pytest.mark.parametrize("name", cases_of("control"))
def test_against_the_host(name, build, host):
    expected = np.zeros(THREADS, np.uint32)
    host.run(cases_of("control").index(name), INPUT.ctypes, expected.ctypes)
    check("control", name, build, expected, block=THREADS)
