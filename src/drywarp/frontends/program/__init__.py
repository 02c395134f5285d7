"""Runs an unchanged CUDA program on a simulated GPU, with drywarp as its parent process.

`link/` carries the program's calls to us, `api/` has a function for each call, and `gpu/` has the
state that they act on. `session.py` starts the program and serves it.
"""
