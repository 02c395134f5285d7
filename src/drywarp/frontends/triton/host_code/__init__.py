"""Runs the Python code around a Triton kernel in a file, to get the kernel without a GPU."""
