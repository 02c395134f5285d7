"""Each micro-op's declared effect decides what a slice does with it."""

from dataclasses import replace

import pytest
from support import code_of

from drywarp.engine import native
from drywarp.engine.native import Effect, MemoryMode, MmaShape, NumberFormat, Space
from drywarp.isa.builder import Builder
from drywarp.isa.dataflow.slicing import mark_steering, sliced
from drywarp.isa.instruction import Immediate, MicroOp, Register
from drywarp.isa.sass import build_program

OPERATIONS = native.operations()
ACCESSES = (Effect.LOAD, Effect.STORE, Effect.ATOMIC, Effect.COPY)
R0, R2 = Register("R", 0), Register("R", 2)
MOVE = MicroOp("move", (R2,), (Immediate(1),))


def named(*effects):
    return [name for name, operation in OPERATIONS.items() if operation.effect in effects]


def program_of(*ops):
    """A program with one instruction for each micro-op."""
    program = build_program(code_of(["NOP"] * len(ops)))
    pairs = zip(program.instructions, ops, strict=True)
    return replace(program, instructions=tuple(replace(it, ops=(op,)) for it, op in pairs))


def slice_of(*ops):
    return [op for it in sliced(program_of(*ops), True) for op in it.ops]


@pytest.mark.parametrize("name", named(Effect.CONTROL, Effect.LOAD_CONSTANT))
def test_control_is_kept_with_what_it_reads(name):
    op = MicroOp(name, (R0,), (R2,), OPERATIONS[name].default_mode)
    assert slice_of(MOVE, op) == [MOVE, op]
    builder = Builder()
    builder.op(name)
    assert len(builder.finish()) == 1


@pytest.mark.parametrize("name", named(*ACCESSES))
def test_an_access_keeps_its_addresses(name):
    assert OPERATIONS[name].default_mode == MemoryMode()
    operation = OPERATIONS[name]
    addresses = (R2,) * (3 if operation.effect == Effect.COPY else operation.address_sources)
    move, access = slice_of(MOVE, MicroOp(name, (), (*addresses, R0), MemoryMode()))
    assert (move, access.name, access.mode.skips_data) == (MOVE, name, True)
    assert (R0 in access.sources) == (access.effect == Effect.COPY)


def test_a_warpgroup_product_keeps_its_descriptors():
    shape = MmaShape(16, 8, 16, *[NumberFormat.F16] * 3)
    kept = MicroOp("wgmma", (), (R2,) * 4, shape.replace(skips_data=True))
    assert slice_of(MOVE, MicroOp("wgmma", (R0,), (*[R2] * 4, R0), shape)) == [MOVE, kept]


def test_a_value_that_nothing_needs_is_dropped():
    names = named(Effect.PURE, Effect.READS_STATE, Effect.READS_SCHEDULE)
    assert slice_of(MOVE, *(MicroOp(name, (R0,), (R2, R2, R2)) for name in names)) == []


def test_the_declared_effects():
    assert {"branch", "barrier", "mbarrier_test", "set_mask"} < {*named(Effect.CONTROL)}
    assert named(Effect.READS_SCHEDULE) == ["clock", "sm_index"]
    addressed = [name for name, it in OPERATIONS.items() if isinstance(it.default_mode, MemoryMode)]
    whole_control = ["claim_cluster", "clear_shared"]  # a slice keeps their writes
    assert addressed == sorted(named(*ACCESSES, Effect.LOAD_CONSTANT) + whole_control)


@pytest.mark.parametrize(("name", "matrices"), [("load", 0), ("atomic", 0), ("load_matrices", 1)])
def test_loads_and_atomics_steer_but_loads_of_matrices_do_not(name, matrices):
    read = MicroOp(name, (R0,), (R2,) * 3, MemoryMode(space=Space.SHARED, matrices=matrices))
    marked = mark_steering(program_of(read, MicroOp("exit", (), (R0,))))
    assert marked[0].ops[0].mode.steers == (not matrices)
