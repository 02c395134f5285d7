"""Estimates a launch that is too large to time whole.

A `census` finds every block's work. If the blocks are alike, `regular` times a few waves on a few
SMs. If not, `irregular` fits a coarse model of all blocks to some timed SMs.
"""
