"""Plain-text tables, fast enough for thousands of rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from drywarp.text import printable

_MAX_WIDTH = 60  # of a column; a longer cell shifts only the rest of its own row


def columns(rows: Sequence[Sequence[object]], alignments: str, indent: str = "") -> Iterator[str]:
    """Yields the rows, padded into columns. `alignments` has `<` or `>` for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(_MAX_WIDTH, max(map(len, column))) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (f"{c:{a}{w}}" for c, a, w in zip(row, alignments, widths, strict=True))
        yield (indent + "  ".join(padded)).rstrip()
