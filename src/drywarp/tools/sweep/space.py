"""A tuning space: the values of each parameter, and the combinations that are allowed."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from drywarp.errors import Error
from drywarp.frontends.launch_spec import arithmetic
from drywarp.tools.sweep.expressions import Expression
from drywarp.tools.sweep.result import BLOCK, Value

Configuration = dict[str, Value]

MAX_PARAMETERS = 200
MAX_VARIANTS = 200_000
MAX_COMBINATIONS = 10_000_000  # before the constraints

_RANGE = re.compile(r"(-?\d\w*)\.\.(-?\d\w*)(?::([x*]?)(\d\w*))?", re.IGNORECASE)
_BLOCK_NAMES = ("block.x", "block.y", "block.z")


def as_value(value: Any) -> Value:
    """Converts a value to a number, unless that would change its spelling (`1.0f`, `007`)."""
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    if not isinstance(value, str):
        raise Error(f"A parameter's value is a finite number or text, not {value!r:.60}.")
    if re.fullmatch(r"0|-?[1-9][0-9]{0,30}", value):
        return int(value)
    is_float = re.fullmatch(r"-?[0-9]+\.[0-9]+", value) and repr(float(value)) == value
    return float(value) if is_float else value


def parse_values(text: str) -> list[Value]:
    """Parses `16,32`, `1..4`, `32..256:32` or `32..1024:x2`. A comma in brackets does not split."""
    items, depth = [""], 0
    for token in re.findall(r"<<|.", text, re.DOTALL):
        depth = max(0, depth + (token in "(<[{") - (token in ")>]}"))
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    if len(items) > 1 and not all(map(str.strip, items)):
        raise Error(f"{text!r:.80} has an empty value. Write a list as 16,32, with no spaces.")
    values = (value for item in items for value in _expand_range(item.strip()))
    return bounded_list(values, text)


def parse_blocks(text: str) -> list[str]:
    """Parses one block, such as `32,8`, or several if an extent is a range."""
    extents = [bounded_list(_expand_range(it.strip()), text) for it in arithmetic.dimensions(text)]
    return bounded_list((_block_name(block) for block in itertools.product(*extents)), text)


def _block_name(extents: Sequence[Value]) -> str:
    return ("x" if all(isinstance(it, int) for it in extents) else ",").join(map(str, extents))


def bounded_list(values: Iterable[Any], text: str) -> list[Any]:
    if len(found := list(itertools.islice(values, MAX_VARIANTS + 1))) > MAX_VARIANTS:
        raise Error(f"{text!r:.80} has more than {MAX_VARIANTS:,} values, the limit of a sweep.")
    return found


def _expand_range(item: str) -> Iterator[Value]:
    found = _RANGE.fullmatch(item)
    if not found and not re.match(r"-?[\d.]+\.\.", item):
        yield as_value(item)
        return
    if found:
        value, last, step = (
            arithmetic.evaluate_integer(it) for it in (found[1], found[2], found[4] or "1")
        )
        if value <= last and (value > 0 and step > 1 if found[3] else step > 0):
            while value <= last:
                yield value
                value = value * step if found[3] else value + step
            return
    raise Error(f"{item!r:.80} is no rising range of whole numbers: 1..4, 32..256:32, 32..1024:x2.")


class Space:
    """The combinations of the `axes`' values that meet the constraints.

    Constraints may also use the `fixed` names, and the extents of `block` if that is not swept.
    """

    def __init__(
        self,
        axes: Mapping[str, Sequence[Value]],
        constraints: Sequence[Expression],
        fixed: Mapping[str, Value],
        block: str | None = None,
    ) -> None:
        if len(axes) > MAX_PARAMETERS:
            raise Error(f"A sweep may have {MAX_PARAMETERS} parameters, not {len(axes):,}.")
        self.axes = {name: list(dict.fromkeys(values)) for name, values in axes.items()}
        for name in (name for name, values in self.axes.items() if not values):
            raise Error(f"The parameter {name} has no values.")
        self.fixed, self._block = dict(fixed), block
        self.size = math.prod(map(len, self.axes.values()))
        known = {*axes, *fixed, *(_BLOCK_NAMES if block or BLOCK in axes else ())}
        # Each constraint is tested as soon as its names have values.
        order = {name: depth for depth, name in enumerate(axes, 1)}
        order |= dict.fromkeys(_BLOCK_NAMES, len(axes))
        self._constraints_at_depth: list[list[Expression]] = [[] for _ in range(len(axes) + 1)]
        for constraint in constraints:
            constraint.check_names(known)
            depth = max((order.get(name, 0) for name in constraint.names), default=0)
            self._constraints_at_depth[depth].append(constraint)
        self._constraints = list(constraints)
        self._needs_block = any(it.names & set(_BLOCK_NAMES) for it in constraints)

    def all(self) -> list[Configuration]:
        self._check_size()
        return _variant_list(self._enumerate(dict(self.fixed), 0))

    def sample(self, count: int) -> list[Configuration]:
        """Draws variants with a fixed seed, so a larger sample contains a smaller one."""
        self._check_size()
        shuffled = map(self._configuration_at, np.random.default_rng(0).permutation(self.size))
        return _variant_list(itertools.islice(filter(self._allows, shuffled), count))

    def among(self, candidates: Iterable[Configuration]) -> list[Configuration]:
        return _variant_list(filter(self._allows, candidates))

    def _check_size(self) -> None:
        if self.size > MAX_COMBINATIONS:
            raise Error(
                f"The space has more than {MAX_COMBINATIONS:,} combinations before its "
                "constraints, which is the limit. Give some parameters fewer values."
            )

    def _configuration_at(self, index: int) -> Configuration:
        chosen = {}
        for name, values in self.axes.items():
            index, place = divmod(int(index), len(values))
            chosen[name] = values[place]
        return chosen

    def _allows(self, configuration: Configuration) -> bool:
        names = self.fixed | configuration
        self._add_block_extents(names)
        return all(constraint(names) for constraint in self._constraints)

    def _enumerate(self, names: dict[str, Value], depth: int) -> Iterator[Configuration]:
        """Assigns the axes from `depth` on, and prunes a branch as soon as a constraint fails."""
        if depth == len(self.axes):
            self._add_block_extents(names)
        try:
            if not all(test(names) for test in self._constraints_at_depth[depth]):
                return
        except Error:
            # A constraint that is written earlier but tested deeper may guard against this error,
            # such as a division by zero. So the rest is tested in the written order.
            rest = dict(list(self.axes.items())[depth:])
            for values in itertools.product(*rest.values()):
                names.update(zip(rest, values, strict=True))
                if self._allows(chosen := {name: names[name] for name in self.axes}):
                    yield chosen
            return
        if depth == len(self.axes):
            yield {name: names[name] for name in self.axes}
            return
        name = list(self.axes)[depth]
        for value in self.axes[name]:
            names[name] = value
            yield from self._enumerate(names, depth + 1)

    def _add_block_extents(self, names: dict[str, Value]) -> None:
        def lookup(name: str) -> arithmetic.Number:
            if isinstance(value := names.get(name), int | float):
                return value
            raise Error(f"The block needs {name}, which is not a number.")

        if self._needs_block:
            extents = [*arithmetic.dimensions(str(names.get(BLOCK, self._block))), "1", "1"]
            for name, extent in zip(_BLOCK_NAMES, extents, strict=False):
                names[name] = arithmetic.evaluate_count(extent, lookup)


def _variant_list(configurations: Iterable[Configuration]) -> list[Configuration]:
    found = list(itertools.islice(configurations, MAX_VARIANTS + 1))
    if len(found) > MAX_VARIANTS:
        raise Error(
            f"The space has more than {MAX_VARIANTS:,} variants, which is the limit. Give fewer "
            "values, add a constraint with --where, or take a --sample."
        )
    if not found:
        raise Error("No variant meets all the constraints.")
    return found
