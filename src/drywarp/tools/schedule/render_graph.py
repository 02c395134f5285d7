"""Draws dependence graphs as Mermaid and as DOT, with the critical path in bold."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from drywarp.text import printable
from drywarp.tools.schedule.dependence_graph import Graph


class Drawing(NamedTuple):
    """One block's graph, with its number, its title and a label for each instruction."""

    number: int
    title: str
    labels: Sequence[str]
    graph: Graph


class _Arrow(NamedTuple):
    """An edge as it is drawn."""

    tail: str
    head: str
    label: str
    is_critical: bool
    is_raw: bool  # read after write: a value flows along it


def _arrows(drawing: Drawing) -> Iterator[_Arrow]:
    critical = set(pairwise(drawing.graph.critical_path()))
    for later, edges in enumerate(drawing.graph.predecessors):
        for earlier, (latency, kind, on) in sorted(edges.items()):
            name = kind if kind == "order" else kind.upper()
            yield _Arrow(
                _node(drawing, earlier),
                _node(drawing, later),
                " ".join(filter(None, (name, on, str(latency)))),
                (earlier, later) in critical,
                kind == "raw",
            )


def _node(drawing: Drawing, index: int) -> str:
    return f"b{drawing.number}i{index + 1}"


def mermaid(drawings: Sequence[Drawing]) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r"[^\w ,.()+-]", lambda it: f"#{ord(it[0])};", printable(text)) + '"'

    lines = ["flowchart TD"]
    for drawing in drawings:
        lines.append(f"  subgraph b{drawing.number}[{quoted(drawing.title)}]")
        lines += [f"    {_node(drawing, n)}[{quoted(it)}]" for n, it in enumerate(drawing.labels)]
        for arrow in _arrows(drawing):
            shaft = "==>" if arrow.is_critical else "-->" if arrow.is_raw else "-.->"
            lines.append(f"    {arrow.tail} {shaft}|{quoted(arrow.label)}| {arrow.head}")
        lines.append("  end")
    return "\n".join([*lines, ""])


def dot(drawings: Sequence[Drawing]) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", printable(text)).replace("&", "&amp;") + '"'

    lines = ["digraph dependences {", '  node [shape=box, fontname="monospace"];']
    for drawing in drawings:
        lines += [f"  subgraph cluster_{drawing.number} {{", f"    label={quoted(drawing.title)};"]
        lines += [
            f"    {_node(drawing, n)} [label={quoted(it)}];" for n, it in enumerate(drawing.labels)
        ]
        for arrow in _arrows(drawing):
            style = ", penwidth=3" if arrow.is_critical else ""
            style += "" if arrow.is_raw else ", style=dashed"
            lines.append(f"    {arrow.tail} -> {arrow.head} [label={quoted(arrow.label)}{style}];")
        lines.append("  }")
    return "\n".join([*lines, "}", ""])
