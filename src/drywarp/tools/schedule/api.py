"""The public function `drywarp.schedule`."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Literal

from drywarp.errors import Error
from drywarp.frontends.python.checks import PathOrName, one_of
from drywarp.machine import find_model, find_nvidia
from drywarp.machine.core import Core

if TYPE_CHECKING:
    from drywarp.tools.schedule.result import Schedule


def schedule(
    text: str,
    machine: PathOrName = "simple-core",
    method: Literal["none", "list", "optimal"] = "list",
    *,
    time_limit: float = 30,
    keep_memory_order: bool = False,
) -> Schedule:
    """Reorders RISC-V assembly for an in-order core. For a GPU, it times SASS and moves nothing.

    `time_limit` is how many seconds the method `optimal` may search, over all blocks.
    """
    if not isinstance(text, str):
        raise Error(f"schedule() takes the assembly as text, not a {type(text).__name__}.")
    one_of("method", method, ("none", "list", "optimal"))
    if not isinstance(time_limit, Real) or not time_limit >= 0:
        raise Error(f"The time limit is a number of seconds, not {time_limit!r:.40}.")
    if isinstance(model := find_model(machine), Core):
        from drywarp.tools.schedule.riscv import schedule_assembly

        return schedule_assembly(text, model, method, time_limit, keep_memory_order).schedule
    from drywarp.tools.schedule.sass import analyse_pasted

    return analyse_pasted(text, find_nvidia(machine, "schedule"))[0]
