"""The instruction set of AMD's CDNA, from LLVM's disassembly."""

from drywarp.isa.amdgpu.program import build_program

__all__ = ["build_program"]
