"""Compiling a source file to one kernel, whichever vendor's compiler does it."""
