"""The Python side of the C++ engine: its type stubs, and its input and output tables."""
