"""Reorders RISC-V basic blocks for an in-order core, and compares SASS with its lower bounds."""
