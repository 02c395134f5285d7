"""Compares collectives and copies with public measurements, fits their figures, and times them.

    python benchmarks/collectives.py TIMINGS         # the errors of the shipped figures
    python benchmarks/collectives.py TIMINGS --fit   # fits again, and leaves each system out; SciPy
    python benchmarks/collectives.py --speed

TIMINGS is a folder of nccl-*.csv (op, gpus, bytes, time_us) and nvbandwidth_azure.csv.
docs/internals/accuracy.md says where they come from.
"""

import argparse
import csv
import random
import statistics
import time
from functools import cache
from pathlib import Path

import numpy as np

import drywarp
from drywarp.machine.catalog import find_system
from drywarp.tools.system.collective import predict
from drywarp.tools.system.traffic import Communicator

TABLES = {
    "hgx-a100-8": "nccl-a100_sxm.csv",
    "hgx-h100-8": "nccl-h100_sxm.csv",
    "hgx-b200-8": "nccl-b200_sxm.csv",
    "gb200-nvl72": "nccl-gb200_nvl72.csv",
    "pcie5-8": "nccl-rtx_pro_6000_server.csv",
}
COPIES = {
    "ND A100 v4": "hgx-a100-8",
    "ND H100 v5": "hgx-h100-8",
    "ND H200 v5": "hgx-h200-8",
    "ND GB200 v6": "gb200-nvl72",
}
HOPPER, BLACKWELL = ("hgx-h100-8", "pcie5-8"), ("hgx-b200-8", "gb200-nvl72")
SHARED = (
    "nccl.ll128_step",
    "nccl.overlap",
    "nccl.channel_speed",
    "nccl.ll_share",
    "nccl.exchange_efficiency",
    "nccl.exchange_ll_us",
    "nccl.exchange_simple_us",
    "nccl.fill_bytes",
    "nccl.exchange_share",
    "nccl.switch_step",
    "nccl.switch_loss",
)
OWN = ("launch_us", "nvlink_ll_us", "nvlink_simple_us")
# Each free figure, and the systems that take it. The first of them states it.
FREE = [
    *((path, tuple(TABLES)) for path in SHARED),
    *((f"nccl.{name}", heirs) for heirs in (("hgx-a100-8",), HOPPER, BLACKWELL) for name in OWN),
    *(("links.nvlink.nccl_efficiency", it) for it in (("hgx-a100-8",), HOPPER[:1], BLACKWELL)),
    *((f"nccl.pcie_{name}_us", ("pcie5-8",)) for name in ("ll", "simple")),
    *((f"links.{name}.nccl_efficiency", ("pcie5-8",)) for name in ("host", "uplink")),
]


@cache
def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def ratios(name: str, table: Path, overrides: dict[str, float] | None = None) -> np.ndarray:
    """Predicted over measured time, for each row."""
    system, rows = find_system(name, overrides), rows_of(table)
    groups = {
        it: Communicator(system, tuple(range(int(it)))) for it in {row["gpus"] for row in rows}
    }
    predicted = [predict(groups[it["gpus"]], it["op"], int(it["bytes"])).seconds for it in rows]
    return np.array(predicted) * 1e6 / [float(row["time_us"]) for row in rows]


def show(label: str, found: np.ndarray) -> None:
    median, ninetieth, worst = np.percentile(abs(found - 1), [50, 90, 100])
    print(f"{label:40} {len(found):4} rows  {median:6.1%} median", end="")
    print(f" {ninetieth:6.1%} 90th {worst:5.0%} worst")


def compare(folder: Path) -> None:
    for name, table in TABLES.items():
        show(name, ratios(name, folder / table))
    for algorithm, measured in (("ring", 10.2), ("nvls", 7.8)):  # NVIDIA/nccl-tests issue 212
        ours = drywarp.collective("all-reduce", 2 << 30, "hgx-h100-8", 8, algorithm).seconds * 1e3
        print(f"2 GiB on 8 H100, {algorithm}: {ours:.2f} ms, {ours / measured - 1:+.1%}")
    kinds = {
        "host_to_device_gbs": [("host", 0)],
        "device_to_host_gbs": [(0, "host")],
        "device_to_device_read_gbs": [(0, 1), (1, 0)],
    }
    for row in rows_of(folder / "nvbandwidth_azure.csv"):
        for column, copies in kinds.items():
            step = drywarp.Step(COPIES[row["system"]])
            for number, ends in enumerate(copies):
                step.copy(512 << 20, *ends, stream=str(number))
            ours = len(copies) * (512 << 20) / step.predict().seconds / 1e9
            print(
                f"{row['system']:12} {column:26} {ours:7.1f} {ours / float(row[column]) - 1:+.1%}"
            )


def overrides_of(name: str, values: np.ndarray) -> dict[str, float]:
    return {path: it for (path, heirs), it in zip(FREE, values, strict=True) if name in heirs}


def fit(folder: Path, names: list[str], start: np.ndarray) -> np.ndarray:
    """The figures that minimise a robust sum of log errors. Those of other systems stay."""
    from scipy.optimize import least_squares

    @cache
    def errors(name: str, figures: tuple[tuple[str, float], ...]) -> np.ndarray:
        return np.log(ratios(name, folder / TABLES[name], dict(figures)))

    def residuals(logs: np.ndarray) -> np.ndarray:
        values = start * np.exp(logs)
        return np.concatenate([errors(it, tuple(overrides_of(it, values).items())) for it in names])

    most = [
        1 if path.endswith(("efficiency", "share")) else 3 * it
        for (path, _), it in zip(FREE, start, strict=True)
    ]
    least = [
        1 if path == "nccl.overlap" else it / 3 for (path, _), it in zip(FREE, start, strict=True)
    ]
    bounds = np.log(least / start) + 1e-9, np.log(most / start) - 1e-9
    found = least_squares(
        residuals, np.zeros(len(FREE)), bounds=bounds, loss="soft_l1", f_scale=0.05, ftol=1e-4
    )
    return start * np.exp(found.x)


def fit_and_leave_out(folder: Path) -> None:
    shipped = np.array([find_system(heirs[0]).figures[path].value for path, heirs in FREE])
    values = fit(folder, list(TABLES), shipped)
    for (path, heirs), value in zip(FREE, values, strict=True):
        print(f"{'all' if len(heirs) == len(TABLES) else heirs[0]:12} {path} = {value:.3g}")
    for name, table in TABLES.items():
        show(f"{name}, fitted", ratios(name, folder / table, overrides_of(name, values)))
    for name in ("hgx-a100-8", "hgx-h100-8", "hgx-b200-8", "gb200-nvl72"):
        leave_out(folder, name, values)


def leave_out(folder: Path, name: str, start: np.ndarray) -> None:
    """Fits without a system. For its own figures it takes the other generations' geometric mean."""
    table, values = folder / TABLES[name], fit(folder, [it for it in TABLES if it != name], start)
    figures = overrides_of(name, values)
    for path in [path for path, heirs in FREE if heirs[0] == name and path not in SHARED]:
        pairs = zip(FREE, values, strict=True)
        theirs = [it for (other, heirs), it in pairs if other == path and name not in heirs]
        figures[path] = statistics.geometric_mean(theirs)
    if name == "gb200-nvl72":  # no other table tells it from nothing
        figures["nccl.switch_loss"] = 0
    found, rows = ratios(name, table, figures), rows_of(table)
    show(f"{name}, left out", found)
    show("  from 64 MiB", found[[int(row["bytes"]) >= 64 << 20 for row in rows]])
    smallest = [it for it in rows if (it["op"], it["bytes"]) == ("all_reduce", "512")]
    # Calibrate as docs/reference/machine-files.md advises.
    if us := {it["gpus"]: float(it["time_us"]) for it in smallest}:
        step = (us["8"] - us["2"]) / 12
        figures |= {"nccl.nvlink_ll_us": step, "nccl.launch_us": us["2"] - 2 * step}
        show("  given two small all-reduces", ratios(name, table, figures))


def step_of(system: str, count: int, streams: int, apart: bool) -> drywarp.Step:
    """Copies, kernels and collectives of many sizes, on all GPUs or each on a random pair."""
    step, rng, last = drywarp.Step(system), random.Random(0), None
    for number in range(count):
        nbytes, stream = rng.randrange(1 << 16, 1 << 26), str(number % streams)
        on = rng.sample(range(step.gpus), 2) if apart else None
        if number % 3 == 0:
            last = step.copy(nbytes, "host", on, stream=stream)
        elif number % 3 == 1:
            last = step.kernel(nbytes * 1e-11, on=on, stream=stream, after=last)
        else:
            step.collective("all-reduce", nbytes, on=on, stream=stream, after=last)
    return step


def speed() -> None:
    for op in ("all-reduce", "all-to-all"):  # each reads the system and finds its routes
        began = time.process_time()
        predict(Communicator(find_system("gb200-nvl72"), tuple(range(72))), op, 1 << 30)
        print(f"{op} on 72 GPUs, nothing cached: {time.process_time() - began:.3f} s")
    for system, streams, apart in (
        ("hgx-h100-8", 3, False),
        ("gb200-nvl72", 3, False),
        ("hgx-h100-8", 10**6, False),
        ("gb200-nvl72", 3, True),
        ("gb200-nvl72", 10**6, True),
    ):
        times = []
        for count in (5_000, 10_000, 20_000):
            began = time.process_time()
            step_of(system, count, streams, apart).predict()
            times.append(f"{count:,} in {time.process_time() - began:.2f} s")
        shape = "three streams" if streams == 3 else "a stream each"
        print(f"{system}, {shape}{', on random pairs' * apart}: {', '.join(times)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("timings", type=Path, nargs="?")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    if arguments.speed:
        speed()
    elif arguments.timings is None or not (arguments.timings / TABLES["hgx-h100-8"]).exists():
        parser.error("Name the folder that holds the nccl-*.csv tables.")
    else:
        (fit_and_leave_out if arguments.fit else compare)(arguments.timings)


if __name__ == "__main__":
    main()
