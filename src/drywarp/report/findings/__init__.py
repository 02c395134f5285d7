"""Finds where a launch loses time, and what to change."""
