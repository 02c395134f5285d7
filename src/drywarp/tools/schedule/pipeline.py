"""When an in-order pipeline can issue the next instruction."""

from __future__ import annotations

from typing import NamedTuple

from drywarp.machine.core import Core, Timing

Group = tuple[int, ...]  # the numbers of the units, any one of which will do


class Cost(NamedTuple):
    latency: int
    micro_ops: int
    uses: tuple[tuple[Group, int], ...]  # each with its cycles


class State(NamedTuple):
    cycle: int  # of the last issue
    used: int  # micro-ops in that cycle
    end: int  # the cycle after the last result so far
    free: tuple[int, ...]  # by unit, the first cycle in which it is
    movable: tuple[tuple[int, Group], ...]  # units taken in this cycle, with what else would do


class Pipeline:
    def __init__(self, core: Core) -> None:
        self.width, self.in_order = core.width, core.in_order_write_back
        self.units = [name for name, count in core.units.items() for _ in range(count)]
        self.start = State(1, 0, 1, (1,) * len(self.units), ())
        self._costs: dict[Timing, Cost] = {}

    def cost(self, timing: Timing) -> Cost:
        if timing not in self._costs:
            uses = tuple(
                (
                    tuple(n for name in use.units for n, it in enumerate(self.units) if it == name),
                    use.cycles,
                )
                for use in timing.uses
            )
            self._costs[timing] = Cost(timing.latency, timing.micro_ops, uses)
        return self._costs[timing]

    def slot_cycle(self, state: State, cost: Cost) -> int:
        """The first cycle with room. An instruction wider than the core needs a cycle to itself."""
        return state.cycle + (state.used + min(cost.micro_ops, self.width) > self.width)

    def write_back_cycle(self, state: State, cost: Cost) -> int:
        return state.end - cost.latency if self.in_order else 0

    def earliest(self, state: State, cost: Cost, ready: int) -> int:
        """The cycle in which an instruction issues whose operands are there from `ready` on."""
        cycle = unit_cycle = max(
            ready, self.slot_cycle(state, cost), self.write_back_cycle(state, cost)
        )
        for group, _ in cost.uses:
            free = min(map(state.free.__getitem__, group))
            unit_cycle = free if free > unit_cycle else unit_cycle
        can_steer = state.movable and cycle == state.cycle < unit_cycle
        return cycle if can_steer and _take(state.free, state.movable, cost, cycle) else unit_cycle

    def issue(self, state: State, cost: Cost, ready: int) -> tuple[int, State]:
        cycle = self.earliest(state, cost, ready)
        taken = _take(state.free, state.movable if cycle == state.cycle else (), cost, cycle)
        assert taken is not None  # a class names no unit twice
        beyond, used = divmod(cost.micro_ops - 1 + state.used * (cycle == state.cycle), self.width)
        end = max(state.end, cycle + cost.latency)
        return cycle, State(cycle + beyond, used + 1, end, taken[0], () if beyond else taken[1])


def _take(
    before: tuple[int, ...], movable: tuple[tuple[int, Group], ...], cost: Cost, cycle: int
) -> tuple[tuple[int, ...], tuple[tuple[int, Group], ...]] | None:
    """The instructions of one cycle are steered so that all get their units, if that can be."""
    free, holders = list(before), dict(movable)
    for group, cycles in cost.uses:
        if not _place(free, holders, group, cycle, cycle + cycles, set()):
            return None
    return tuple(free), tuple(holders.items())


def _place(
    free: list[int], holders: dict[int, Group], group: Group, now: int, until: int, seen: set[int]
) -> bool:
    for unit in group:
        if free[unit] <= now:
            break
    else:
        for unit in group:
            if unit in holders and unit not in seen:
                seen.add(unit)
                if _place(free, holders, holders[unit], now, free[unit], seen):
                    del holders[unit]
                    break
        else:
            return False
    free[unit] = until
    if len(group) > 1:
        holders[unit] = group
    return True
