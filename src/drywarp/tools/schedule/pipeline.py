"""An in-order pipeline's hazards: issue width, functional units and write-back order."""

from __future__ import annotations

from typing import NamedTuple

from drywarp.machine.core import Core, Timing

UnitGroup = tuple[int, ...]  # indices into `Pipeline.units`; any one of these units will do


class Cost(NamedTuple):
    """A class's `Timing`, with its units as indices."""

    latency: int
    micro_ops: int
    uses: tuple[tuple[UnitGroup, int], ...]  # each group that it needs, and for how many cycles


class State(NamedTuple):
    """The pipeline after an instruction has issued."""

    cycle: int  # in which its last micro-op issued
    used: int  # the issue slots taken in that cycle
    end: int  # the cycle after the last result so far
    free: tuple[int, ...]  # for each unit, the first cycle in which it is free
    movable: tuple[tuple[int, UnitGroup], ...]  # units taken in this cycle, and their alternatives


class Pipeline:
    """A core's issue rules. It holds no state, so that a search can branch from any `State`."""

    def __init__(self, core: Core) -> None:
        self.width, self.in_order = core.width, core.in_order_write_back
        self.units = [name for name, count in core.units.items() for _ in range(count)]
        self.start = State(1, 0, 1, (1,) * len(self.units), ())

    def cost(self, timing: Timing) -> Cost:
        def group(names: tuple[str, ...]) -> UnitGroup:
            return tuple(n for name in names for n, unit in enumerate(self.units) if unit == name)

        uses = tuple((group(use.units), use.cycles) for use in timing.uses)
        return Cost(timing.latency, timing.micro_ops, uses)

    def slot_cycle(self, state: State, cost: Cost) -> int:
        """The first cycle with enough issue slots. One wider than the core needs an empty one."""
        return state.cycle + (state.used + min(cost.micro_ops, self.width) > self.width)

    def write_back_cycle(self, state: State, cost: Cost) -> int:
        return state.end - cost.latency if self.in_order else 0

    def earliest(self, state: State, cost: Cost, ready: int) -> int:
        """The first cycle in which an instruction can issue, if its operands arrive in `ready`."""
        cycle = unit_cycle = max(
            ready, self.slot_cycle(state, cost), self.write_back_cycle(state, cost)
        )
        for group, _ in cost.uses:
            free = min(map(state.free.__getitem__, group))
            unit_cycle = free if free > unit_cycle else unit_cycle
        can_steer = state.movable and cycle == state.cycle < unit_cycle
        if can_steer and _take_units(list(state.free), dict(state.movable), cost, cycle):
            return cycle
        return unit_cycle

    def issue(self, state: State, cost: Cost, cycle: int) -> State:
        """Returns the state after an instruction issues in `cycle`, as given by `earliest`."""
        same_cycle = cycle == state.cycle
        free, movable = list(state.free), dict(state.movable) if same_cycle else {}
        has_units = _take_units(free, movable, cost, cycle)
        assert has_units  # since no class names a unit twice
        overflow, used = divmod(cost.micro_ops - 1 + (state.used if same_cycle else 0), self.width)
        end = max(state.end, cycle + cost.latency)
        still_movable = () if overflow else tuple(movable.items())
        return State(cycle + overflow, used + 1, end, tuple(free), still_movable)


def _take_units(free: list[int], movable: dict[int, UnitGroup], cost: Cost, cycle: int) -> bool:
    """Takes a unit of each group, updating `free` and `movable`. Returns whether it could."""
    return all(_take_unit(free, movable, group, cycle, cycle + n, set()) for group, n in cost.uses)


def _take_unit(
    free: list[int],
    movable: dict[int, UnitGroup],
    group: UnitGroup,
    now: int,
    end: int,
    seen: set[int],
) -> bool:
    """Takes a unit of `group`, if need be by steering this cycle's instructions to other units."""
    for unit in group:
        if free[unit] <= now:
            break
    else:
        for unit in group:
            if unit in movable and unit not in seen:
                seen.add(unit)
                if _take_unit(free, movable, movable[unit], now, free[unit], seen):
                    del movable[unit]
                    break
        else:
            return False
    free[unit] = end
    if len(group) > 1:
        movable[unit] = group
    return True
