"""The report that Python users get: the stored data, and the views that a notebook wants."""

from __future__ import annotations

import os

from msgspec import structs

from drywarp.files import save_text
from drywarp.report.schema import LaunchReport


class Report(LaunchReport, frozen=True, kw_only=True):
    """What a launch would take on a GPU, and why."""

    @classmethod
    def of(cls, report: LaunchReport) -> Report:
        return cls(**structs.asdict(report))

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes the page, one file that opens offline. It needs the `html` extra."""
        from drywarp.render.page import page

        save_text(path, page(self))

    def _repr_html_(self) -> str:
        from drywarp.render.page import notebook_cell

        return notebook_cell(self)
