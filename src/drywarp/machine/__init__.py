"""Machines as graded data: the schema, the shipped GPUs, users' own files, and occupancy."""

from drywarp.machine.catalog import find_machine, machine_names
from drywarp.machine.schema import Machine

__all__ = ["Machine", "find_machine", "machine_names"]
