"""All arithmetic that the compiler emits is lifted, and what it never emits is refused by name."""

from pathlib import Path

import pytest
from isa.sass.cases import GPUS
from msgspec import structs
from support import unless_all

from drywarp.isa.sass import build_program
from drywarp.loader import load_code
from drywarp.loader.code_object import ListedInstruction

ORDINARY = Path(__file__).with_name("ordinary.cu")
BUILDS = [
    *((target, []) for target in unless_all([90], GPUS)),
    (120, ["--use_fast_math"]),
    (75, ["-G"]),
]


@pytest.mark.parametrize(("target", "flags"), BUILDS, ids=str)
def test_ordinary_cuda_is_lifted(target, flags):
    program = build_program(load_code(ORDINARY, f"sm_{target}", flags=flags))
    assert len(program.instructions) > 1000
    assert {(i.text, i.refusal) for i in program.instructions if i.refusal} == set()


@pytest.fixture(scope="module")
def lift():
    code = load_code(ORDINARY, "sm_90")

    def lift_one(text):
        listing = (ListedInstruction(0, text, bytes(16)),)
        return build_program(structs.replace(code, listing=listing)).instructions[0]

    return lift_one


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        ("FFMA.FMZ R0, R1, R2, R3", "FMZ"),
        ("IADD3.NEW R0, R1, R2, R3", "NEW"),
        ("FADD R0, R1.H1, R2", "H1"),
        ("FADD R0, ~R1, R2", "R1"),
        ("LOP3.LUT R0, -R1, R2, R3, 0xc0, !PT", "R1"),
        ("HADD2 R0, R1.H1_H0_H1, R2", "H1_H0_H1"),
        ("IMAD R0, R1, R2", "3 operands"),
        ("DADD R254, R2, R4", "R255"),
    ],
)
def test_an_unknown_form_is_refused(lift, text, culprit):
    assert culprit in lift(text).refusal


def test_only_approximate_functions_state_an_assumption(lift):
    assert "MUFU" in lift("MUFU.EX2 R0, R1").assumption
    assert lift("FFMA R0, R1, R2, R3").assumption is None
