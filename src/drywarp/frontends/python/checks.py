"""Checks of the options that several public functions share."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real
from os import PathLike
from pathlib import Path

from drywarp.errors import Error
from drywarp.machine.schema import Machine

PathOrName = str | PathLike[str]
MAX_TIMELINE = 1_000_000


def one_of(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise Error(f"{name} is {value!r}. Choose from {', '.join(choices)}.")


def check_extras(what_if: object, timeline: object) -> None:
    one_of("what_if", what_if, ("none", "top", "all"))
    if not isinstance(timeline, Integral) or not 0 <= int(timeline) <= MAX_TIMELINE:
        raise Error(f"timeline is from 0 to {MAX_TIMELINE:,} instructions, not {timeline!r:.40}.")


def gpu_name(gpu: object) -> str | Path:
    if not isinstance(gpu, str | PathLike):
        raise Error(f'The GPU must be a name such as "h100", or a path, not {gpu!r}.')
    return gpu if isinstance(gpu, str) else Path(gpu)


def clock_mhz(machine: Machine, clock: object) -> float | None:
    if clock is None or clock == "boost":
        return None
    if clock == "base":
        return machine.base_clock_mhz
    if not isinstance(clock, Real) or not 10 <= float(clock) <= 100_000:
        raise Error(f'The clock is in MHz, from 10 to 100000, or "base" or "boost"; not {clock!r}.')
    return float(clock)


def seed(value: object) -> int | None:
    if value is not None and not (isinstance(value, Integral) and 0 <= int(value) < 1 << 64):
        raise Error(f"The seed is a whole number from 0 to 2**64 - 1, not {value!r:.40}.")
    return None if value is None else int(value)
