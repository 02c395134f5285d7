"""Runs the Python around a Triton kernel, to get at the kernel and its launches."""
