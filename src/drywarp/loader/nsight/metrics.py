"""The metrics of one launch by name, decoded when they are asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from drywarp.loader.tools import Damaged

Value = int | float | str


class Metrics:
    def __init__(self, stored: dict[str, Any]) -> None:
        self._stored = stored

    @classmethod
    def of(cls, launch: Any, names: Sequence[str]) -> Metrics:
        try:
            return cls({names[metric.name]: metric for metric in launch.metrics})
        except IndexError:
            raise Damaged("the names of its metrics are missing") from None

    def only(self, wanted: Callable[[str], object]) -> Metrics:
        return Metrics({name: it for name, it in self._stored.items() if wanted(name)})

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def value(self, name: str) -> Value | None:
        return _plain(self._stored[name].value) if name in self._stored else None

    def number(self, name: str) -> float | None:
        value = self.value(name)
        return None if value is None or isinstance(value, str) else float(value)

    def scalars(self) -> dict[str, Value]:
        return {name: value for name in self if (value := self.value(name)) is not None}

    def instances(self, name: str) -> dict[int, int | float]:
        """A metric's values by instance key. A per-instruction metric's keys are addresses."""
        found: dict[int, int | float] = {}
        stored = self._stored[name].instances if name in self._stored else ()
        for position, instance in enumerate(stored):
            key = _plain(instance.key) if instance.HasField("key") else position
            value = _plain(instance.value)
            if isinstance(key, int | float) and isinstance(value, int | float):
                if not 0 <= value < 1 << 64:
                    raise Damaged(f"{name:.80} has a value that cannot be a count")
                found[int(key)] = value
        return found


def _plain(stored: Any) -> Value | None:
    """The one field that a `Value` message sets. None if it is unset or NaN (not collected)."""
    for _, value in stored.ListFields():
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value if math.isfinite(value) else None
    return None
