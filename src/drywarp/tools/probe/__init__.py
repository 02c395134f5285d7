"""Chains of instructions that show how an SM issues, and what measuring them can prove."""
