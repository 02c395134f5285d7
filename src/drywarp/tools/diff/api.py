"""`drywarp.diff`, the Python entry point."""

from __future__ import annotations

from os import PathLike

from drywarp.errors import Error
from drywarp.frontends.python.checks import PathOrName
from drywarp.frontends.python.report import Report
from drywarp.tools.diff.compare import compare
from drywarp.tools.diff.result import Diff


def diff(before: Report | PathOrName, after: Report | PathOrName) -> Diff:
    """Compares two reports. Either may be given as the path of a saved report."""
    for side in (before, after):
        if not isinstance(side, Report | str | PathLike):
            raise Error(f"diff() takes reports or their paths, not a {type(side).__name__}.")
    return compare(*(it if isinstance(it, Report) else Report.load(it) for it in (before, after)))
