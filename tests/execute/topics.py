"""Runs the small programs of `kernels/`.

Each `CASE(name)` of a file is a device function of `in`, `out` and the thread's number `t`. One
kernel picks among them, so that a file is compiled once for all its cases.
"""

import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import ONE_GPU_PER_TARGET, line_of, load_text

import drywarp

FOLDER = Path(__file__).parent / "kernels"
WORDS = 4096
INPUT = np.random.default_rng(7).integers(0, 1 << 32, WORDS, np.uint32)
INPUT.flags.writeable = False
FLAGS = {"optimised": (), "debug": ("-G",), "relocatable": ("-rdc=true",)}


def builds(*gpus, debug=(), relocatable=(), oldest="t4"):
    """A fixture that gives a GPU and a kind of build. `oldest` is the first that has the topic."""
    if os.environ.get("DRYWARP_TEST_ALL_TARGETS"):
        gpus = debug = relocatable = ONE_GPU_PER_TARGET[ONE_GPU_PER_TARGET.index(oldest) :]
    kinds = {"optimised": gpus, "debug": debug, "relocatable": relocatable}
    pairs = [(gpu, kind) for kind, each in kinds.items() for gpu in each]
    return pytest.fixture(scope="module", params=pairs, ids="-".join)(lambda request: request.param)


def text_of(topic):
    return (FOLDER / f"{topic}.cu").read_text()


def cases_of(topic):
    return re.findall(r"^CASE\((\w+)\)", text_of(topic), re.MULTILINE)


def dispatch(topic):
    """The file, and a statement that calls the case whose number is `which`."""
    calls = (f"case {n}: case_{name}(in, out, t); break;" for n, name in enumerate(cases_of(topic)))
    return f'#include "{FOLDER / topic}.cu"\n', f"switch (which) {{ {' '.join(calls)} }}"


@cache
def kernel_of(topic, gpu, kind="optimised"):
    head, switch = dispatch(topic)
    source = f"""{head}
    __global__ void cases(int which, const u32* in, u32* out) {{
        const u32 t = blockIdx.x * blockDim.x + threadIdx.x;
        {switch}
    }}"""
    return load_text(source, gpu, "cases", flags=FLAGS[kind])


def launch(topic, name, build, method="run", out=None, *, grid=1, block=64, **options):
    kernel = kernel_of(topic, *build)
    out = np.zeros(WORDS, np.uint32) if out is None else out
    which = cases_of(topic).index(name)
    return getattr(kernel, method)(which, INPUT, out, grid=grid, block=block, **options)


def outputs(topic, name, build, *, waits=False, **options):
    """What a case writes. Its profile must count the same instructions, unless it `waits`."""
    out = np.zeros(WORDS, np.uint32)
    options.setdefault("max_instructions", 50_000_000)
    executed = launch(topic, name, build, "run", out, **options).instructions
    report = launch(topic, name, build, "profile", what_if="none", **options)
    counted = report.metrics["smsp__inst_executed.sum"]
    assert counted > 0 if waits else counted == executed
    return out


def check(topic, name, build, expected, **options):
    """`expected` is the start of `out`, modulo 2**32. The rest must stay zero."""
    wanted = np.zeros(WORDS, np.uint32)
    flat = np.ravel(expected)
    wanted[: flat.size] = flat.astype(np.uint32)
    np.testing.assert_array_equal(outputs(topic, name, build, **options), wanted)


def fault(topic, name, build, kind, *, at_its_line=True, **options):
    """The fault of a case, which `run` and `profile` must both place where a comment names it."""
    errors = []
    options.setdefault("max_instructions", 50_000_000)
    for method in ("profile", "run"):
        with pytest.raises(drywarp.KernelFault) as error:
            launch(topic, name, build, method, **options)
        errors.append(error.value)
        assert error.value.kind == kind
        if at_its_line:
            assert error.value.line == line_of(text_of(topic), f"// {name}")
    return errors[-1]
