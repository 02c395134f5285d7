"""NVIDIA's machine code, from Turing on."""

from drywarp.isa.sass.program import build_program

__all__ = ["build_program"]
