"""Prints predicted collectives in the table format of nccl-tests."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from drywarp.machine.system import System
from drywarp.render.columns import columns
from drywarp.text import percent, plural, printable
from drywarp.tools.system.collective import Collective

_HEADINGS = [
    ("size", "time", "algbw", "busbw", "algorithm", "protocol", "SMs", "bound", "busiest link", ""),
    ("(B)", "(us)", "(GB/s)", "(GB/s)", "", "", "", "", "", ""),
]


def print_collectives(system: System, results: Sequence[Collective], console: Console) -> None:
    first = results[0]
    title = (
        f"{first.op} on {plural(first.gpus, 'GPU')} of {system.name} ({system.title}), predicted"
    )
    rows = [
        (
            it.nbytes,
            f"{it.seconds * 1e6:.2f}",
            f"{it.algorithm_bandwidth / 1e9:.2f}",
            f"{it.bus_bandwidth / 1e9:.2f}",
            it.algorithm,
            it.protocol,
            it.channels,
            it.bound,
            it.link or "none",
            percent(it.link_use) if it.link else "",
        )
        for it in results
    ]
    table = columns([*_HEADINGS, *rows], ">>>><<><<>")
    lines = [Text(printable(title), "bold"), Text()]
    lines += [Text(row, "bold" if at < len(_HEADINGS) else "") for at, row in enumerate(table)]
    lines.append(Text())
    for name, spec in system.topology.specs.items():
        if any(it.link and it.link.endswith(f"({name})") for it in results):
            rate = spec.bytes_per_second / 1e9
            words = f"{name}: {rate:,g} GB/s each way, {2 * rate:,g} both ways added."
            lines.append(Text(printable(f"{words} Percentages are of the first.")))
    notes = {note: None for it in results for note in it.assumptions}
    lines += [Text(f"Assumed: {note}") for note in notes]
    console.print(Text("\n").join(lines), soft_wrap=True)
