"""A prediction beside a measurement. Attributes are JSON keys; docs/reference/json.md has them."""

from __future__ import annotations

from msgspec import Struct

LEAST_SAMPLES = 1000  # with fewer PC samples, the hottest instruction counts as unknown


class Measured(Struct, frozen=True, kw_only=True):
    """What a profiler measured, in the terms of a report."""

    gpu: str
    cycles: float | None
    seconds: float | None
    stalls: dict[str, float]
    metrics: dict[str, int | float]  # those that the prediction has too
    samples: list[dict[str, int]]  # for each of the report's instructions, by reason


class Agreement(Struct, frozen=True, kw_only=True):
    """The scores of one launch. One is None if what it needs was not measured."""

    cycles: int
    measured_cycles: float | None
    error: float | None  # predicted over measured cycles, less 1
    top_stall: str | None  # with `selected` left out
    measured_top_stall: str | None
    stall_overlap: float | None  # the sum over all reasons of the smaller share
    hottest_found: bool | None  # the most sampled instruction is among the three predicted hottest

    @property
    def top_stall_right(self) -> bool | None:
        return self.top_stall == self.measured_top_stall if self.measured_top_stall else None


class Rate(Struct, frozen=True):
    """How many launches were predicted right, out of those that could be scored."""

    right: int
    of: int


class Totals(Struct, frozen=True, kw_only=True):
    """The scores of several launches together."""

    launches: int
    median_error: float | None  # of the absolute errors
    mean_error: float | None
    top_stall: Rate
    median_stall_overlap: float | None
    hottest: Rate


class Row(Struct, frozen=True, kw_only=True):
    """One launch in the error table."""

    file: str
    index: int
    kernel: str
    gpu: str
    arch: str
    agreement: Agreement


class Skipped(Struct, frozen=True, kw_only=True):
    """The launches of one file that could not be replayed for one reason."""

    file: str
    indices: list[int]  # empty if the whole file cannot be read
    reason: str


class ErrorTable(Struct, frozen=True, kw_only=True):
    """The result of replaying many launches."""

    format: int = 1
    launches: list[Row]
    repeats: int  # launches left out because their kernel has a row already
    skipped: list[Skipped]
    totals: Totals
    by_arch: dict[str, Totals]
