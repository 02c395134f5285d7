"""Importing this registers every lifter."""

from drywarp.isa.amdgpu.lifters import control, cross_lane, matrix, memory, packed, scalar, vector

__all__ = ["control", "cross_lane", "matrix", "memory", "packed", "scalar", "vector"]
