"""The source line that each instruction is shown at."""

from __future__ import annotations

from collections.abc import Iterator

from drywarp.loader.code_object import CodeObject, Location


def user_lines(code: CodeObject) -> Iterator[Location | None]:
    """Each instruction's line in a file of the user's.

    A debug build does not say where it inlined a header's code, so that code takes the line before.
    """
    functions = {offset for name, offset in code.labels.items() if not name.startswith(".")}
    last = None
    for listed in code.listing:
        own = (location for location in listed.locations if location.file in code.user_files)
        last = next(own, None if listed.offset in functions else last)
        yield last if listed.locations else None
