"""Guesses which parameters of a Triton kernel take arrays, for a suggested command."""

from __future__ import annotations

import ast
import re
from collections import defaultdict

_TAKES_POINTER = re.compile(r"load|store|atomic_\w+|make_block_ptr|make_tensor_descriptor")
_POINTER_NAME = re.compile(r"(?i).*(ptr|desc).*")


def likely_descriptors(function: ast.AST) -> set[str]:
    """Finds the parameters whose own methods load or store, as `a` in `a.load([i, j])`."""
    found, assigned = set(), set()
    for node in ast.walk(function):
        match node:
            case ast.Attribute(ast.Name(name), "load" | "store"):
                found.add(name)
            case ast.Name(name, ast.Store()):
                assigned.add(name)
    return found - assigned


def likely_pointers(function: ast.AST) -> set[str]:
    """Finds the bases of addresses, as `x` in `tl.load(x + i)`, and names such as `x_ptr`."""
    assigned: dict[str, list[ast.expr]] = defaultdict(list)
    addresses: list[ast.expr] = []
    found = set()
    for node in ast.walk(function):
        match node:
            case ast.arg(name) if _POINTER_NAME.fullmatch(name):
                found.add(name)
            case ast.Assign([ast.Name(name)], value):
                assigned[name].append(value)
            case ast.Call(ast.Attribute(_, name), args, named) if _TAKES_POINTER.fullmatch(name):
                addresses += [*args, *(it.value for it in named)][:1]
    while addresses:
        match addresses.pop():
            case ast.BinOp(base, ast.Add() | ast.Sub()) | ast.Subscript(base):
                addresses.append(base)
            case ast.Name(name):
                found.add(name)
                addresses += assigned.pop(name, [])
    return found
