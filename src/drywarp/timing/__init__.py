"""Predicts how long a launch takes, by timing all of its blocks or a sample.

`profile` is the entry point. It gives all blocks, or those that `sampling` picks, to the engine's
cycle-level model (`issue_loop`), and `estimate` scales the result to the whole launch.
"""
