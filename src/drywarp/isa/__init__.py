"""Instruction sets: each is parsed, decoded and lifted to the shared `Instruction`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from drywarp.isa.instruction import Program
    from drywarp.loader.code_object import CodeObject


def build_program(code: CodeObject) -> Program:
    """Decodes and lifts a kernel. Only its own vendor's lifters are imported."""
    program: Program = import_module(f"drywarp.isa.{code.vendor.isa}").build_program(code)
    return program
