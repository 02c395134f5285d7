"""Validates the arguments that users give to collectives and steps."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

from drywarp.errors import Error, suggest
from drywarp.machine.system import System

Name = TypeVar("Name", bound=str)


def parse_name(noun: str, value: object, known: Sequence[Name]) -> Name:
    """Returns the known name that `value` spells, ignoring case and separators."""
    for name in known:
        if isinstance(value, str) and re.sub(r"[\s_-]", "", value.lower()) == name.replace("-", ""):
            return name
    raise Error(f"There is no {noun} {value!r:.40}. {suggest(str(value)[:40].lower(), known)}")


def size_in_bytes(nbytes: Any, system: System) -> int:
    if isinstance(nbytes, bool) or not isinstance(nbytes, Real):
        raise Error(f"A size is a number of bytes, such as 1 << 30, not {nbytes!r:.40}.")
    number: Any = nbytes
    if number > (most := system.gpu.dram.bytes):
        raise Error(
            f"A size of {min(number, 1e30) / 2**30:,.6g} GiB does not fit in the {most / 2**30:g} "
            f"GiB of the {system.gpu.title}. Cut it into pieces."
        )
    if not number >= 1 or number % 1:
        raise Error(f"A size is a whole number of bytes from 1 up, not {max(number, -1e30):.15g}.")
    return int(number)


def gpu_count(gpus: object, system: System) -> int:
    if gpus is None:
        return system.gpus
    if isinstance(gpus, bool) or not isinstance(gpus, Integral) or int(gpus) < 1:
        raise Error(f"The number of GPUs is a whole number from 1 up, not {gpus!r:.40}.")
    if int(gpus) > system.gpus:
        raise Error(
            f"{system.name} has only {system.gpus} GPUs, not {gpus!s:.20}. Ask for fewer, or name "
            "a larger system from `drywarp machines`."
        )
    return int(gpus)


def gpu_numbers(on: object, count: int) -> tuple[int, ...]:
    """Returns the GPUs that `on` names: one number, several, or None for all `count` of them."""
    if on is None:
        return tuple(range(count))
    numbers: dict[int, None] = {}
    for gpu in on if isinstance(on, Iterable) and not isinstance(on, str) else [on]:
        if isinstance(gpu, bool) or not isinstance(gpu, Integral) or not 0 <= int(gpu) < count:
            raise Error(f"There is no GPU {gpu!r:.40}. The step's are numbered 0 to {count - 1}.")
        if int(gpu) in numbers:
            raise Error(f"GPU {gpu} is named twice.")
        numbers[int(gpu)] = None
    if not numbers:
        raise Error("`on` names no GPU. Leave it out to use them all.")
    return tuple(numbers)
