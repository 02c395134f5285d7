"""Comparing two reports: their figures, their lines, the verdict and its gates."""
