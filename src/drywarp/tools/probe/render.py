"""Renders the results of probes for the terminal and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from drywarp.machine.schema import Multiprocessor
from drywarp.render.columns import columns
from drywarp.text import plural, printable
from drywarp.tools.probe.result import ProbeResult
from drywarp.tools.probe.spec import Probe, single_class_probes
from drywarp.tools.probe.timing import InstructionTimes, Timed

DIAGRAM_CYCLES = 76
LEGEND = "I issue, - waiting in a buffer or queue, = on its unit, . result to come, # port held"


def _figure(value: float) -> str:
    return f"{value:.3g}" if value < 10 else f"{value:.1f}".removesuffix(".0")


def _busiest(timed: Timed) -> str:
    busy = [it for it in timed.use.items() if it[1] >= 0.02]
    return ", ".join(f"{name} {share:.0%}" for name, share in busy[:4])


def one_machine(result: ProbeResult, machine: Multiprocessor) -> Iterator[str]:
    """Yields the table of classes, and then the table of the other probes."""
    if result.classes:
        rows: list[Sequence[object]] = [
            ("Class", "Latency", "Interval", "Throughput", "Lanes", "Port held"),
            ("", "cycles", "cycles", "warps/cycle", "a cycle", "cycles"),
        ]
        for it in result.classes:
            figures = it.latency, it.interval, it.throughput, it.throughput * machine.issue.lanes
            port = f"{_figure(it.port_cycles)} of {it.port}" if it.port else "none"
            rows.append((it.name, *map(_figure, figures), port))
        yield from ("", *columns(rows, "<>>>><"))
        yield "Latency and interval are those of one warp; throughput is the SM's, with 16 warps."
    shown = {probe for it in result.classes for probe in single_class_probes(it.name)}
    rows = [
        (probe, _figure(it.cycles), _figure(it.instructions_per_cycle), _busiest(it))
        for probe, timed in result.probes.items()
        for it in timed.values()
        if probe not in shown
    ]
    if rows:
        head = ("Probe", "Cycles a pass", "Instructions a cycle", "Busiest")
        yield from ("", *columns([head, *rows], "<>><"))


def diagram(
    probe: Probe, steps: Sequence[InstructionTimes], machine: Multiprocessor
) -> Iterator[str]:
    """Yields a pipeline diagram, with a row for each instruction and port; see `LEGEND`."""
    rows = []
    ports: dict[str, str] = {}
    for step in steps:
        if step.issued >= DIAGRAM_CYCLES:
            break
        timing = machine.classes[step.timing_class]
        ends = [
            machine.unit_delay(timing, number) + machine.unit_cycles(timing, choice)
            for number, choice in enumerate(timing.units)
        ]
        line = (" " * step.issued).ljust(step.started, "-")
        line = line.ljust(step.started + (ends[-1] if ends else 0), "=").ljust(step.done, ".")
        line = f"{line[: step.issued]}I{line[step.issued + 1 :]}"
        rows.append((f"warp {step.warp}  {step.timing_class}", line))
        if timing.port:
            held = ports.setdefault(timing.port, "").ljust(step.dispatched)
            ports[timing.port] = held + "#" * machine.port_cycles(timing)
    rows += ports.items()
    length = min(DIAGRAM_CYCLES, max(len(line) for _, line in rows))
    rows.insert(0, ("cycle", "".join(f"{n:<5}" for n in range(0, length, 5))))
    width = max(len(label) for label, _ in rows)
    yield from ("", f"The start of {probe}, in the first scheduler of {printable(machine.name)}:")
    for label, line in rows:
        cut = line[: DIAGRAM_CYCLES - 1] + ">" if len(line.rstrip()) > DIAGRAM_CYCLES else line
        yield f"  {label:{width}}  {cut}".rstrip()


def verdicts(result: ProbeResult, noise: float) -> Iterator[str]:
    rows: list[Sequence[object]] = [
        ("Hypothesis", "Verdict", "Worst probe", "Measured", "Predicted", "Error")
    ]
    for it in result.verdicts:
        verdict = "survives" if it.survives else "ruled out"
        figures = _figure(it.worst.cycles), _figure(it.predicted), f"{it.error:+.1%}"
        rows.append((it.name, verdict, it.worst.probe, *figures))
    yield from ("", *columns(rows, "<<<>>>"), "")
    yield f"With {noise * 100:g}% noise, an error over {result.tolerance:.1%} rules one out."
    survivors = [printable(it.name) for it in result.verdicts if it.survives]
    if not survivors:
        yield "None survives: the machine is none of these, or the noise is larger."
    elif len(survivors) == 1:
        yield f"{survivors[0]} survives. That does not prove it: others, not tried, may fit too."
    else:
        yield f"{', '.join(survivors)} survive. These measurements do not tell them apart."


def separations(result: ProbeResult, names: Sequence[str], noise: float) -> Iterator[str]:
    if result.probes:
        rows = [
            (probe, *(_figure(timed[name].cycles) for name in names))
            for probe, timed in result.probes.items()
        ]
        yield from ("", *columns([("Cycles a pass", *names), *rows], "<" + ">" * len(names)))
    if result.separations:
        yield ""
        yield f"With {noise * 100:g}% noise, of the {plural(result.tried, 'probe')} tried:"
    for it in result.separations:
        pair = printable(" from ".join(it.pair))
        if it.separates:
            yield f"  {it.probe} separates {pair}."
        elif it.gap < 0.0005:
            yield f"  None separates {pair}: they take the same time on all."
        else:
            yield f"  None separates {pair}: {it.probe} comes nearest, {2 * it.gap:.1%} apart."


def caveats(result: ProbeResult, as_compiled: bool, can_compile: bool) -> Iterator[str]:
    """Yields notes on how a real GPU or its compiler may depart from the result."""
    if as_compiled:
        yield "Stall counts set the latency of compiled arithmetic, whatever a machine file states."
        return
    advice = "--compiled times its order." if can_compile else "Look at the order in the SASS."
    if doubtful := [printable(it.name) for it in result.verdicts if it.rests_on_order]:
        yield (
            f"Only probes whose order a compiler may change rule out {', '.join(doubtful)}. Unless "
            f"the order was kept, that proves nothing. {advice}"
        )
    elif result.verdicts:
        yield "These are ideal chains. A GPU also waits for the compiler's stall counts."
    reorderable = dict.fromkeys(
        it.probe for it in result.separations if it.separates and it.probe.can_be_reordered
    )
    if reorderable:
        names = ", ".join(map(str, reorderable))
        yield f"A compiler may reorder {names}, which may then separate nothing. {advice}"


def checks(result: ProbeResult, arch: str) -> Iterator[str]:
    kept = [it for it in result.checks.values() if it.state == "kept"]
    yield from ("", f"In the SASS for {arch}, {len(kept)} of {len(result.checks)} are as written.")
    rows = [
        (probe, it.state, it.detail) for probe, it in result.checks.items() if it.state != "kept"
    ]
    yield from columns(rows, "<<<", "  ") if rows else ()


def as_json(result: ProbeResult) -> dict[str, Any]:
    def check(probe: Probe) -> dict[str, str] | None:
        it = result.checks.get(probe)
        return {"state": it.state, "detail": it.detail} if it else None

    return {
        "classes": [it._asdict() for it in result.classes],
        "probes": [
            {
                "probe": str(probe),
                "machines": {name: vars(it) for name, it in timed.items()},
                "sass": check(probe),
            }
            for probe, timed in result.probes.items()
        ],
        "tolerance": result.tolerance,
        "verdicts": [
            {
                "machine": it.name,
                "survives": it.survives,
                "worst_probe": str(it.worst.probe),
                "measured": it.worst.cycles,
                "predicted": it.predicted,
                "rests_on_order": it.rests_on_order,
            }
            for it in result.verdicts
        ],
        "tried": result.tried,
        "separations": [
            {"machines": it.pair, "probe": str(it.probe) if it.separates else None}
            for it in result.separations
        ],
    }
