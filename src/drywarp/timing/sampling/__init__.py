"""Estimates a launch that is too large to time whole. `docs/sampling.md` gives the method.

1. `launch_work` finds each block's work by untimed runs, and whether the blocks are alike.
2. `l2_estimate` finds each instruction's hit rates in L2, which a few SMs alone would not show.
3. `regular` times like blocks, as a few waves on a few SMs. `irregular` handles unequal blocks, by
   fitting a coarse model of all blocks to a few timed SMs. `from_start` is the last resort.

A *wave* is as many blocks as the GPU holds at once. Budgets for untimed runs are in *steps*: one
step executes a warp instruction, or a run of them that computes nothing. Budgets for timing are in
warp instructions, or are a *cost* in host seconds (`issue_loop.timing_cost`).
"""
