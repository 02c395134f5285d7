"""Forms that only NVIDIA's own kernels have, and what the report says of unexercised ones.

The compiler emits none of these, so the code is written here, and does not count as exercising.
"""

import numpy as np
import pytest
from exercising import unwitnessed
from msgspec import structs
from support import KERNELS, ONE_GPU_PER_FAMILY, code_of, line

import drywarp
from drywarp.isa import exercised
from drywarp.isa.amdgpu.lifting import lifter_of
from drywarp.isa.sass.lifting import LIFTERS
from drywarp.loader.code_object import Parameter

LINES = [
    line("S2R R0, SR_TID.X"),
    "MOV R1, 0x4",
    "IMAD.WIDE R2, R0, R1, c[0x0][0x160]",
    "IMAD.WIDE R6, R0, R1, c[0x0][0x168]",
    "ISETP.LT.AND P0, PT, R0, 0x7, PT",
    "MOV R4, 0x63",
    "LEPC R8",
    "CALL.REL `(read)",
    "IADD3 R4, R4, 0x64, RZ",
    "STG.E [R6.64], R4",
    "EXIT",
    "@!PT FMUL.M8 R0, R0, R0",
    "LDG.E R4, [R2.64+0x4], P0",
    "RET.ABS R8 0x20",
]


@pytest.fixture(scope="module")
def kernel():
    code = code_of(LINES, {"read": 12})
    return drywarp.Kernel(
        structs.replace(code, parameters=(Parameter(0, 8), Parameter(8, 8))), "a100"
    )


def test_a_load_whose_predicate_is_false_gives_zero_and_makes_no_access(kernel):
    out = np.zeros(32, np.uint32)
    kernel.run(np.arange(8, dtype=np.uint32), out, grid=1, block=32)
    assert out.tolist() == [*range(101, 108), *[100] * 25]


def coverage_notes(report):
    return [note for note in report.method["assumptions"] if note.startswith("No test exercises")]


def test_the_report_names_the_unexercised_forms_that_executed(kernel):
    arrays = np.zeros(8, np.uint32), np.zeros(32, np.uint32)
    report = kernel.profile(*arrays, grid=1, block=32, what_if="none")
    assert coverage_notes(report) == [
        "No test exercises LDG with a predicate.",
        "No test exercises RET with an offset.",
    ]


@pytest.mark.parametrize("gpu", ONE_GPU_PER_FAMILY)
def test_an_ordinary_kernel_has_no_such_note(gpu):
    x = np.ones(1000, np.float32)
    saxpy = drywarp.load(KERNELS / "saxpy.cu", gpu)
    assert coverage_notes(saxpy.profile(1000, 2.0, x, x, grid=4, block=256, what_if="none")) == []


def test_all_that_is_listed_is_lifted():
    assert [
        name for name in exercised.read_list() if not (name in LIFTERS or lifter_of(name))
    ] == []


def test_what_lost_its_witness_is_found():
    listed = {"FADD": {"RZ", "FTZ"}, "NOP": set(), "MOV": set()}
    assert unwitnessed(listed, {"FADD": {"RZ", "SAT"}, "MOV": {"64"}}) == ["FADD FTZ", "NOP"]
