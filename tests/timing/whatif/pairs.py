"""Defects and their real fixes. In `tests/`, `python -m timing.whatif.pairs` prints the table."""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import drywarp

SOURCE = Path(__file__).with_name("pairs.cu")


class Pair(NamedTuple):
    kernel: str
    gpu: str
    kind: str
    n: int
    grid: int
    block: int = 256
    fixed_launch: tuple[int, int] | None = None  # n and the grid

    def load(self, fixed):
        return drywarp.load(SOURCE, self.gpu, f"{self.kernel}<{str(fixed).lower()}>")

    def profile(self, fixed, kernel=None, **options):
        n, grid = (fixed and self.fixed_launch) or (self.n, self.grid)
        arrays = np.zeros((2, 1 << 26), np.float32)
        kernel = kernel or self.load(fixed)
        return kernel.profile(*arrays, n, grid=grid, block=self.block, **options)

    @property
    def line(self):
        lines = enumerate(SOURCE.read_text().splitlines(), 1)
        return next((n for n, text in lines if text.endswith(f"DEFECT {self.kernel}")), None)


PAIRS = [
    Pair("transpose", "h100", "bank-conflict", 4096, 16384),
    Pair("transpose", "mi300x", "bank-conflict", 4096, 16384),
    Pair("row_sums", "a100", "bank-conflict", 32, 4096),
    Pair("row_sums", "mi210", "bank-conflict", 32, 4096),
    Pair("columns", "a100", "uncoalesced", 2048, 16384),
    Pair("columns", "mi210", "uncoalesced", 2048, 16384),
    Pair("one_field", "h100", "uncoalesced", 1, 16384),
    Pair("one_field", "mi100", "uncoalesced", 1, 16384),
    Pair("particles", "h100", "uncoalesced", 1 << 22, 16384),
    Pair("matrix_vector", "h100", "uncoalesced", 64, 2048),
    Pair("odd_and_even", "h100", "divergence", 128, 4096),
    Pair("odd_and_even", "mi210", "divergence", 128, 4096),
    Pair("trip_counts", "a100", "divergence", 8, 4096),
    Pair("trip_counts", "mi300x", "divergence", 8, 8192),
    Pair("spills", "a100", "spill", 8, 2048),
    Pair("window", "h100", "local-memory", 3, 4096),
    Pair("large_tile", "rtx2080ti", "occupancy", 1, 8192, 512),
    Pair("large_tile", "mi210", "occupancy", 1, 4096, 1024),
    Pair("literals", "rtx4090", "fp64", 32, 4096),
    Pair("total", "a100", "atomics", 1, 4096),
    Pair("last_wave", "a100", "tail", 1000, 120, 1024, (555, 216)),
]


def main():
    print("| Kernel | GPU | Top finding | At its line | Gain | Real | Gone | Time |")
    for pair in PAIRS:
        kernel, seconds = pair.load(False), {}
        for what_if in ("none", "none", "top"):  # the first also lifts the code
            start = time.process_time()
            report = pair.profile(False, kernel, what_if=what_if)
            seconds[what_if] = time.process_time() - start
        top, fixed = report.findings[0], pair.profile(True)
        is_gone = pair.kind not in [finding.kind for finding in fixed.findings]
        print(
            f"| {pair.kernel} | {pair.gpu} | {top.kind} | {top.line == pair.line} | {top.gain:.0%} "
            f"| {1 - fixed.seconds / report.seconds:.0%} | {is_gone} "
            f"| {seconds['top'] / seconds['none']:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
