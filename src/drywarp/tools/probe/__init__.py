"""Microbenchmarks that show how an SM issues instructions, and tests of hypotheses about it."""
