"""Occupancy, with the arithmetic of each resource, in its vendor's words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from drywarp.machine.demands import Demand
from drywarp.machine.occupancy import Occupancy
from drywarp.machine.schema import Multiprocessor
from drywarp.render.columns import columns
from drywarp.text import percent, plural, printable

_BAR = 20  # characters


class _Words(NamedTuple):
    warp: str
    block: str
    sm: str
    an_sm: str
    registers: str
    shared: str

    def resource(self, name: str) -> str:
        slots = {"warps": f"{self.warp} slots", "blocks": f"{self.block} slots"}
        own = {"registers": self.registers, "shared": self.shared, "sgprs": "SGPRs"}
        return (own | slots).get(name, name)

    def need(self, name: str) -> str:
        """What follows a number."""
        return {
            "threads": f"threads a {self.block}",
            "registers": f"{self.registers} a thread",
            "agprs": "AGPRs a thread",
            "sgprs": f"SGPRs a {self.warp}",
            "shared": f"B of {self.shared} a {self.block}",
        }[name]


def _words(machine: Multiprocessor) -> _Words:
    vendor = machine.vendor
    warp, block, sm, an_sm = map(vendor.translate, ("warp", "block", "SM", "an SM"))
    return _Words(warp, block, sm, an_sm, vendor.registers_word, vendor.translate("shared memory"))


def _line(console: Console, text: str = "", style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def print_occupancy(
    machine: Multiprocessor,
    kernel: str | None,
    launch: Mapping[str, Any],
    result: Occupancy,
    cuts: Mapping[str, int],
    console: Console,
) -> None:
    """`launch` holds the keywords that gave `result`, and `cuts` what would fit another block."""
    words = _words(machine)
    _line(console, f"{kernel} on {machine.title}" if kernel else machine.title, "bold")
    needs = (key for key in ("threads", "registers", "agprs", "sgprs", "shared") if key in launch)
    _line(console, ", ".join(f"{launch[key]:,} {words.need(key)}" for key in needs), "dim")
    _line(console)
    if result.reason:
        _line(console, f"Occupancy 0%: the launch cannot run. {result.reason}", "bold red")
        return
    _line(
        console,
        f"Occupancy {percent(result.warps / result.max_warps)}: "
        f"{plural(result.blocks, words.block)} and {result.warps} of {result.max_warps} "
        f"{words.warp}s {words.an_sm}, "
        f"limited by {' and '.join(map(words.resource, result.limiters))}",
        "bold cyan",
    )
    _line(console)
    counts = (f"{it.title()}s" for it in (words.warp, words.block))
    rows = [("Resource", "For each", "Asked", "Rounded", "Out of", *counts)]
    rows += [_arithmetic(words, name, demand) for name, demand in result.demands.items()]
    head, *body = columns(rows, "<<>>>>>")
    _line(console, f"  {head}", "dim")
    for name, row in zip(result.demands, body, strict=True):
        limiting = name in result.limiters
        _line(console, f"  {row}" + "  <- limit" * limiting, "bold" * limiting)
    _line(console)
    held = f"{plural(result.blocks * machine.sms, words.block)} on {plural(machine.sms, words.sm)}"
    carveout = f"The shared-memory carve-out is {result.carveout / 1024:g} KiB."
    has_carveout = machine.vendor.has_carveout
    _line(console, f"A wave is {held}. {carveout}" if has_carveout else f"The GPU holds {held}.")
    if cuts:
        most = " and ".join(
            f"{amount:,} {words.need(name)} ({launch[name] - amount:,} fewer)"
            for name, amount in cuts.items()
        )
        _line(console, f"More {words.block}s would fit with at most {most}.")


def _arithmetic(words: _Words, name: str, demand: Demand) -> tuple[str, ...]:
    return (
        words.resource(name),
        words.block if demand.warps is None else words.warp,
        f"{demand.asked:,}",
        f"{demand.granted:,}",
        f"{demand.pools} x " * (demand.pools > 1) + f"{demand.supply:,}",
        "" if demand.warps is None else f"{demand.warps:,}",
        f"{demand.blocks:,}",
    )


def print_steps(
    machine: Multiprocessor,
    launch: Mapping[str, Any],
    steps: Mapping[str, Mapping[int, int]],
    console: Console,
) -> None:
    """`steps` has, for each need, the resident warps at up to each amount."""
    words, full = _words(machine), "#" if console.options.ascii_only else "█"
    for name, warps in steps.items():
        _line(console)
        _line(
            console,
            f"{words.warp.title()}s {words.an_sm}, with up to so many {words.need(name)}",
            "bold",
        )
        now = next((most for most in warps if most >= launch.get(name, 0)), None)
        for most, count in warps.items():
            bar = full * round(_BAR * count / machine.limits.warps)
            mark = "  <- now" * (most == now)
            _line(console, f"  {most:>9,}  {count:>3}  {bar:<{_BAR}}{mark}".rstrip())
