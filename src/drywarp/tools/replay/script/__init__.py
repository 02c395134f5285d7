"""Turns a report's counts into a script for the issue loop: a path and traffic for each warp."""
