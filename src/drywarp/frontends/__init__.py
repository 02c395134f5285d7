"""The ways in which users describe a launch: Python values, command-line words and Triton."""
