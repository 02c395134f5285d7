"""Scores replay on Nsight Compute reports, and prints the tables of docs/internals/accuracy.md.

    python benchmarks/accuracy.py REPORTS fits.json [--write]

Each launch is scored twice: with the shipped figures, and with those that `fit.py` found without
its source. `--write` renews the plot (it needs matplotlib) and the error ranges that reports state.
"""

from __future__ import annotations

import json
import math
import multiprocessing
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from corpus import Case, read_cases

from drywarp.machine.accuracy import FILE
from drywarp.machine.schema import Accuracy
from drywarp.tools.replay.agreement import total
from drywarp.tools.replay.result import Agreement, Rate

PLOT = Path(__file__).parents[1] / "docs" / "internals" / "accuracy.svg"
_SHORT_CYCLES, _WORST = 20_000, 12

cases: list[Case] = []  # global, so that forked workers have them
fits: dict[str, dict[str, float]] = {}


class Scored(NamedTuple):
    """A launch's scores with the shipped figures, and with its source left out of the fit."""

    case: Case
    shipped: Agreement
    left_out: Agreement


def _score(number: int) -> tuple[Agreement, Agreement]:
    case = cases[number]
    keys = (key.split() for key in fits[case.source])
    paths = [path for path, arch in keys if arch == case.machine.arch]
    values = {
        path: fits[case.source][f"{path} {case.machine.arch}"]
        for path in paths
        if case.machine.figures[path].grade == "fitted"
    }
    return case.agreement({}), case.agreement(values)


def kind(case: Case) -> str:
    """The launch's row in the table by kind, judged from what the hardware measured."""
    executed, metrics = case.recording.counts["executed"], case.measurement.metrics
    ran = (it for it, count in zip(case.program.instructions, executed, strict=True) if count)
    if any(instruction.timing_class.startswith("tensor") for instruction in ran):
        return "Tensor cores"
    if case.measurement.cycles < _SHORT_CYCLES:
        return f"Under {_SHORT_CYCLES:,} cycles"
    if metrics.get("gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", 0) > 60:
        return "DRAM over 60% busy"
    top = next(reason for reason in case.measurement.stalls if reason != "selected")
    return "Waiting for memory" if top in ("long_scoreboard", "drain") else "Bound in the SM"


def _share(rate: Rate) -> str:
    return f"{rate.right / rate.of:.0%}" if rate.of else "-"


def _row(name: str, group: list[Scored]) -> str:
    cells = [name, str(len(group))]
    ours, fair = total([it.shipped for it in group]), total([it.left_out for it in group])
    cells += [f"{it.median_error:.1%} / {it.mean_error:.1%}" for it in (ours, fair)]
    cells += [f"{_share(ours.top_stall)} ({_share(fair.top_stall)})"]
    cells += [f"{ours.median_stall_overlap:.2f} ({fair.median_stall_overlap:.2f})"]
    cells += [f"{_share(ours.hottest)} ({_share(fair.hottest)}) of {ours.hottest.of}"]
    return f"| {' | '.join(cells)} |"


def _groups(scored: list[Scored], key: Callable[[Case], str]) -> dict[str, list[Scored]]:
    groups: dict[str, list[Scored]] = {}
    for it in sorted(scored, key=lambda it: int(it.case.machine.arch.removeprefix("sm_"))):
        groups.setdefault(key(it.case), []).append(it)
    return groups


def _ratios(group: list[Scored]) -> list[float]:
    return [it.left_out.measured_cycles / it.left_out.cycles for it in group]


def _range(group: list[Scored], everything: list[Scored]) -> Accuracy:
    """A group's error range, widened to that of all launches since its own are few and alike."""
    samples = _ratios(group), _ratios(everything)
    least = min(np.percentile(ratios, 10, method="lower") for ratios in samples)
    most = max(np.percentile(ratios, 90, method="higher") for ratios in samples)
    least, most = math.floor(least * 100) / 100, math.ceil(most * 100) / 100
    return Accuracy(
        least=least,
        most=most,
        held=sum(least <= ratio <= most for ratio in samples[0]),
        launches=len(group),
        gpus=tuple(sorted({it.case.machine.name for it in group})),
    )


def _plot(by_arch: dict[str, list[Scored]]) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "drywarp"}
    figure, (both, errors) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
    both.axline((1e3, 1e3), (1e4, 1e4), color="0.6", linewidth=0.8)
    errors.axhspan(-10, 10, color="0.92")
    for (arch, group), marker in zip(by_arch.items(), "osv^DPX*", strict=False):
        measured = np.array([it.left_out.measured_cycles for it in group])
        predicted = np.array([it.left_out.cycles for it in group])
        both.scatter(measured, predicted, s=16, marker=marker, label=arch, alpha=0.8)
        errors.scatter(measured, 100 * (predicted / measured - 1), s=16, marker=marker, alpha=0.8)
    both.set(xscale="log", yscale="log", xlabel="Measured cycles", ylabel="Predicted cycles")
    errors.set(xscale="log", xlabel="Measured cycles", ylabel="Error, % (the band is ±10)")
    both.legend(frameon=False)
    figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


def main(folder: str, fits_file: str, write: str = "") -> None:
    cases.extend(read_cases(Path(folder)))
    fits.update(json.loads(Path(fits_file).read_text()))
    with multiprocessing.get_context("fork").Pool() as pool:
        scores = pool.map(_score, range(len(cases)), chunksize=1)
    scored = [Scored(case, *pair) for case, pair in zip(cases, scores, strict=True)]
    by_arch = _groups(scored, lambda case: case.machine.arch)
    for name, group in ({"All": scored} | by_arch | _groups(scored, kind)).items():
        print(_row(name, group))
    for it in sorted(scored, key=lambda it: -abs(it.shipped.error))[:_WORST]:
        print(f"{it.shipped.error:+.0%} {it.case.source} {it.case.name} {it.case.machine.title}")
    ranges = {arch: _range(group, scored) for arch, group in by_arch.items()}
    print(*(f"{arch}: {it.least} to {it.most}, {it.held}" for arch, it in ranges.items()), sep="\n")
    if write == "--write":
        FILE.write_bytes(msgspec.json.format(msgspec.json.encode(ranges), indent=1) + b"\n")
        _plot(by_arch)


if __name__ == "__main__":
    main(*sys.argv[1:])
