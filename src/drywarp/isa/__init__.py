"""Instruction sets: each is parsed, decoded and lifted to the shared `Instruction`."""
