"""The result of `drywarp.schedule`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Schedule:
    """Scheduled assembly and its cycles, with each block run once, after the one before it."""

    text: str = field(repr=False)
    issue_cycles: list[int]  # one for each instruction of `text`, counted from 1
    cycles: int
    proven: bool  # no order is faster
    bound: int  # a lower bound on the cycles of any order
    written_cycles: int  # the cycles of the original order
    notes: tuple[str, ...] = ()
