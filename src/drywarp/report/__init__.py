"""Turns a simulation's counts into a report: its schema, metrics, summary and findings."""
