"""Predicts how long a launch takes, by timing all of its blocks or a sample."""
