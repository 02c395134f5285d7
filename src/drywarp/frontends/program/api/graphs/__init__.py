"""The calls that capture, build, inspect and launch graphs."""

from drywarp.frontends.program.api.graphs import capture, executables, nodes, resources, structure

__all__ = ["capture", "executables", "nodes", "resources", "structure"]
