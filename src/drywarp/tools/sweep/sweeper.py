"""A sweep from its description to its ranking, for the command line and for Python alike."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from drywarp.device.launch import Progress
from drywarp.errors import Error
from drywarp.frontends.launch_spec import arithmetic
from drywarp.frontends.launch_spec.request import Request
from drywarp.tools.sweep import executors, scores, store
from drywarp.tools.sweep.expressions import Expression
from drywarp.tools.sweep.measured import Table
from drywarp.tools.sweep.plan import Plan, Variant
from drywarp.tools.sweep.result import BLOCK, GPU, Row, Sweep, Value
from drywarp.tools.sweep.running import Run
from drywarp.tools.sweep.space import Configuration, Space, as_value
from drywarp.tools.sweep.t1 import T1


@dataclass(frozen=True, kw_only=True)
class Description:
    request: Request  # what the variants share
    macros: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    gpus: Sequence[str] = ()
    blocks: Sequence[str] = ()
    where: Sequence[str] = ()
    t1: T1 | None = None
    own_options: frozenset[str] = frozenset()  # those of the request that win over the T1 file's
    measured: Path | None = None
    only_measured: bool = False
    sample: int | None = None


class Sweeper:
    """Making one reads and checks all its inputs, and compiles nothing."""

    def __init__(self, description: Description) -> None:
        it = self._description = description
        request = it.t1.apply(it.request) if it.t1 else it.request
        macros = {**(it.t1.axes if it.t1 else {}), **it.macros}
        for name in macros:
            if not re.fullmatch(r"[A-Za-z_]\w*", name) or name in (GPU, BLOCK):
                raise Error(f"{name!r:.60} cannot be the name of a swept macro. Choose another.")
        gpus, blocks = list(dict.fromkeys(it.gpus or [request.gpu])), list(dict.fromkeys(it.blocks))
        axes: dict[str, Sequence[Value]] = {GPU: gpus} if len(gpus) > 1 else {}
        axes |= macros
        if len(blocks) > 1:
            axes[BLOCK] = list(map(as_value, blocks))
        elif blocks:
            request = replace(request, options=request.options | {BLOCK: blocks[0]})
        self._macros, self.gpus = list(macros), gpus
        constraints = [
            *(it.t1.constraints if it.t1 else ()),
            *(Expression(w, True) for w in it.where),
        ]
        block = request.options.get(BLOCK) if blocks or not it.t1 else None
        fixed = {GPU: gpus[0]} | _constants(request, axes)
        self._space = space = Space(axes, constraints, fixed, block)
        self._table = Table(it.measured, space) if it.measured else None
        self.configurations = self._choose()
        self._variants = list(map(self._variant, self.configurations))
        self._plan = Plan(request, gpus, it.t1.files if it.t1 else ())

    def _choose(self) -> list[Configuration]:
        it = self._description
        if it.sample is not None and (it.sample < 1 or it.only_measured):
            raise Error("--sample takes a number from 1 up, and does not go with --only-measured.")
        if not it.only_measured:
            return self._space.sample(it.sample) if it.sample else self._space.all()
        if self._table is None:
            raise Error("--only-measured needs a table. Give one with --measured.")
        return self._space.among(self._table.configurations())

    def _variant(self, configuration: Configuration) -> Variant:
        it = self._description
        options: dict[str, str] = {}
        defines: dict[str, str] = {}
        if it.t1:
            options, defines = it.t1.launch(self._space.fixed | configuration)
            own = it.own_options | ({BLOCK} if it.blocks else set())
            options = {name: text for name, text in options.items() if name not in own}
        if BLOCK in configuration:
            options[BLOCK] = str(configuration[BLOCK])
        defines |= {name: str(configuration[name]) for name in self._macros}
        return Variant(str(configuration.get(GPU, self.gpus[0])), defines, options)

    def run(
        self,
        workers: int | None = None,
        scheduler: str | None = None,
        path: Path | None = None,
        fresh: bool = False,
        progress: Progress | None = None,
    ) -> Sweep:
        if workers is not None and (scheduler or not 1 <= workers <= executors.MAX_WORKERS):
            raise Error(
                f"Give from 1 to {executors.MAX_WORKERS} workers, or else a scheduler, which has "
                "its own."
            )
        plan, total = self._plan, len(self._variants)
        opened = store.opened(path, fresh) if path else store.in_cache(plan.request.source, fresh)

        def advance(done: int) -> None:
            if progress:
                progress(f"{done:,} of {total:,} variants", done / total)

        with opened as results:
            run = Run(plan, self._variants, results)
            if run.jobs:
                with (
                    executors.on_dask(plan, scheduler)
                    if scheduler
                    else executors.on_cores(plan, workers)
                ) as executor:
                    run.finish(executor, advance)
        rows = self._rows(run)
        agreement = None
        if table := self._table:
            matched = sum(row.measured_seconds is not None for row in rows)
            agreement = scores.agreement(rows, table.outside + len(table.seconds) - matched)
            if agreement is None:
                warnings.warn("No variant has both a predicted and a measured time.", stacklevel=2)
        return Sweep(
            source=str(self._description.request.source),
            rows=rows,
            simulated=run.simulated,
            resumed=run.resumed,
            agreement=agreement,
        )

    def _rows(self, run: Run) -> list[Row]:
        entries = [run.entries[index] for index in range(len(self._variants))]
        firsts = {it.identity: index for index, it in reversed(list(enumerate(entries)))}
        order = sorted(range(len(entries)), key=lambda at: entries[at].result.seconds or math.inf)
        rows = []
        for rank, index in enumerate(order, 1):
            entry, configuration = entries[index], self.configurations[index]
            first = firsts[entry.identity] if entry.identity else index
            rows.append(
                Row(
                    **msgspec.structs.asdict(entry.result),
                    index=index,
                    rank=rank if entry.result.status == "ok" else None,
                    configuration=configuration,
                    same_as=None if first == index else first,
                    measured_seconds=self._table.of(configuration) if self._table else None,
                )
            )
        return rows


def _constants(request: Request, swept: Mapping[str, object]) -> dict[str, Value]:
    """The macros and the scalar arguments that are the same for every variant."""
    texts = dict(request.defines)
    for word in (*request.comment_words, *request.words):
        name, equals, text = word.text.partition("=")
        if equals:
            texts[name] = text
    found = {name: as_value(text) for name, text in request.defines.items() if name not in swept}
    numbers: dict[str, arithmetic.Number] = {}
    for _ in range(3):  # one may be defined by a later one
        for name in texts.keys() - swept.keys() - numbers.keys():
            with suppress(Error, KeyError):
                numbers[name] = arithmetic.evaluate(texts[name], numbers.__getitem__, "down")
    return found | numbers
