"""Executes a launch for its values, and explains its faults."""
