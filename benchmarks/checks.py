"""What the checks cost beside `run`: python benchmarks/checks.py [SCALE [WORKLOAD ...]]

Each time is the best of three by the wall clock, through the Python interface. "Cheap" is the share
of `run` that its own checks take. Memory is what the process's peak grows by under `check`.
"""

import copy
import sys
import timeit
import warnings
from pathlib import Path
from statistics import geometric_mean
from unittest import mock

import numpy as np
from workloads import WORKLOADS

import drywarp
from drywarp.execute.checking import LaunchChecks


def seconds(method, args, options) -> float:
    copies = [copy.deepcopy(args) for _ in range(3)]
    return min(timeit.repeat(lambda: method(*copies.pop(), **options), number=1, repeat=3))


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(it.split()[1]) << 10 for it in lines if it.startswith(field))


def added_bytes(kernel, args, options) -> int:
    args = copy.deepcopy(args)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_bytes("VmRSS")
    kernel.check(*args, **options)
    return resident_bytes("VmHWM") - before


def main() -> None:
    warnings.simplefilter("ignore")
    scale, names = float(sys.argv[1]) if sys.argv[1:] else 1, sys.argv[2:] or list(WORKLOADS)
    print(f"{'':24}{'run, s':>8}{'cheap':>7}{'check':>7}{'data, MB':>10}{'added':>7}")
    ratios = []
    for name in names:
        workload = WORKLOADS[name]
        for gpu in workload.gpus:
            kernel, (args, options) = drywarp.load(workload.source, gpu), workload.launch(scale)
            with mock.patch.object(LaunchChecks, "start", return_value=None):
                bare = seconds(kernel.run, args, options)
            run, added = seconds(kernel.run, args, options), added_bytes(kernel, args, options)
            ratios.append(seconds(kernel.check, args, options) / run)
            arrays = (getattr(it, "array", it) for it in args)
            data = sum(it.nbytes for it in arrays if isinstance(it, np.ndarray))
            print(
                f"{name:16}{gpu:8}{run:8.3f}{1 - bare / run:7.0%}{ratios[-1]:6.1f}x"
                f"{data / 1e6:10.0f}{added / 1e6:7.0f}"
            )
    print(f"check over run: {geometric_mean(ratios):.1f}x, at most {max(ratios):.1f}x")


if __name__ == "__main__":
    main()
