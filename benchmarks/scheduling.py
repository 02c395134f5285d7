"""The figures of docs/internals/measurements.md#scheduling.

    python benchmarks/scheduling.py [mca] [quality] [speed]

It needs llvm-mca-19, clang-19 and riscv64-linux-gnu-gcc.
"""

import random
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import drywarp

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "tools" / "schedule"))
from toolchain import CPUS, compiled_blocks, mca, random_block

CORES = ("simple-core", *CPUS)


def against_mca() -> None:
    blocks = compiled_blocks()
    for core in CPUS:
        gaps: Counter[int] = Counter()
        for block in blocks:
            ours, (issued, total) = drywarp.schedule(block, core, "none"), mca(block, core)
            gaps[total - ours.cycles] += 1
            if abs(total - ours.cycles) > 1:
                print(block, ours.issue_cycles, issued, sep="\n")
        print(f"{core}: llvm-mca less ours, in {len(blocks)} blocks: {sorted(gaps.items())}")


def quality() -> None:
    rng = random.Random(1)
    sets = {
        "random blocks of 8": [random_block(rng, 8) for _ in range(500)],
        "compiled blocks": compiled_blocks(),
    }
    for label, blocks in sets.items():
        for core in CORES:
            listed = [drywarp.schedule(block, core) for block in blocks]
            best = [drywarp.schedule(block, core, "optimal", time_limit=5) for block in blocks]
            pairs = list(zip(listed, best, strict=True))
            print(
                f"{core}, {len(blocks)} {label}: {sum(it.proven for it in best)} proven; the list "
                f"meets the bound in {statistics.mean(a.cycles == b.bound for a, b in pairs):.1%}, "
                f"and is {statistics.mean(a.cycles / b.bound - 1 for a, b in pairs):.2%} above it; "
                f"as written {statistics.mean(b.written_cycles / b.bound - 1 for b in best):.1%}",
                flush=True,
            )


def speed() -> None:
    for core in CORES:
        for length in (1000, 10_000):
            block, seconds = random_block(random.Random(1), length, registers=27), []
            for _ in range(3):
                start = time.process_time()
                result = drywarp.schedule(block, core)
                seconds.append(time.process_time() - start)
            print(
                f"{core}, {length:,} instructions: {min(seconds):.2f} s, "
                f"from {result.written_cycles:,} cycles to {result.cycles:,}"
            )


if __name__ == "__main__":
    parts = {"mca": against_mca, "quality": quality, "speed": speed}
    for name in sys.argv[1:] or parts:
        parts[name]()
