"""A GPU profiler that needs no GPU."""
