"""The two builds of the engine, wide warps, and what the bindings refuse."""

import os
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from support import KERNELS

import drywarp
from drywarp.device.launch import Options
from drywarp.engine.native import native
from drywarp.engine.records import Geometry
from drywarp.execute.run import run
from drywarp.frontends.python.arguments import make_launch
from drywarp.isa.sass import build_program
from drywarp.timing.profile import profile

DIGEST = """
import hashlib, numpy as np, drywarp
from cases import CASES
from support import KERNELS
from drywarp.engine.native import native
print(native.__name__)
for case in CASES:
    if case.name in ("ieee_div", "quantize", "softmax", "hash64", "jacobi", "sgemm_regtile"):
        kernel = drywarp.load(KERNELS / case.source, "h100", case.kernel)
        args = case.make_args(np.random.default_rng(2))
        launch = dict(grid=case.grid, block=case.block, shared=case.shared)
        cycles = kernel.profile(*args, **launch).cycles
        kernel.run(*args, **launch)
        print(case.name, cycles, hashlib.sha256(b"".join(a.tobytes() for a in args)).hexdigest())
"""


def test_the_portable_build_gives_the_same_bits_and_cycles():
    def digest(portable):
        environment = {**os.environ, "DRYWARP_PORTABLE": portable}
        command = [sys.executable, "-c", DIGEST]
        return subprocess.check_output(command, cwd=KERNELS.parent, env=environment, text=True)

    plain, native_build = digest("1").splitlines(), digest("").splitlines()
    assert plain[0].endswith("_portable")
    assert len(plain) == 7
    assert plain[1:] == native_build[1:]


def test_the_width_of_a_warp_is_data():
    kernel = drywarp.load(KERNELS / "saxpy.cu", "a100")
    issue = msgspec.structs.replace(kernel.machine.issue, lanes=64)
    wide, program = msgspec.structs.replace(kernel.machine, issue=issue), build_program(kernel.code)
    x, y = np.arange(1000, dtype=np.float32), np.ones(1000, np.float32)
    launch = make_launch(kernel.code, wide, (1000, 2.0, x, y), grid=4, block=256, writable=True)
    counters = profile(program, wide, launch, Options())[0].counters
    assert counters["executed"][0] == 16
    assert counters["global_requests"].sum() == 3 * 16
    assert counters["global_sectors"].sum() == 3 * 125
    run(program, wide, launch, Options())
    assert np.array_equal(y, 2 * x + 1)


@pytest.mark.parametrize(
    ("op", "complaint"),
    [
        (("move", [4], [0], 0), "slot is out of range"),
        (("move", [0], [0, 0], 0), "no micro-op move"),
        (("invented", [], [], 0), "no micro-op invented"),
        (("branch", [], [0], 2), "leaves the program"),
    ],
)
def test_a_malformed_program_is_refused_before_it_runs(op, complaint):
    def instruction(op):
        return SimpleNamespace(
            ops=[op], guard=None, guard_negated=False, uniform=False, unmasked=True
        )

    program = SimpleNamespace(
        instructions=[instruction(op), instruction(("refuse", [], [], 0))],
        entry=instruction(("refuse", [], [], 0)),
        offsets=[0, 16],
        pool=[],
        warp_slots=1,
        temporary_slots=0,
        polls_global_memory=False,
    )
    with pytest.raises(ValueError, match=complaint):
        native.Execution(program, Geometry((1, 1, 1), (32, 1, 1), 32, 0, 0, 0), native.Memory(), [])
