"""Speed on one core, beside llvm-mca 19 and nvcc in the same run: python benchmarks/speed.py

Each figure is the best of a few runs, by the wall clock.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import drywarp
from drywarp.loader import toolkit

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"
SGEMM = EXAMPLES / "sgemm.cu"  # its comment asks for 4096^3
RUNS, ITERATIONS = 3, 100_000


def best(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(RUNS))


def command(*words: object, cache: str | None = None) -> int:
    """Runs it, and gives its peak memory in bytes."""
    environment = {**os.environ, "DRYWARP_CACHE_DIR": cache} if cache else None
    child = subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{words[0]} failed")
    return usage.ru_maxrss * 1024


def yardstick() -> float:
    """The instructions that llvm-mca simulates in a second."""
    mca = shutil.which("llvm-mca-19") or sys.exit("Install LLVM 19 (Debian: llvm-19).")
    block = HERE / "yardstick.s"
    length = sum(not line.startswith("#") for line in block.read_text().splitlines())
    target = ("-mtriple=riscv64", "-mcpu=rocket-rv64", "-mattr=+m")
    return (
        length
        * ITERATIONS
        / best(lambda: command(mca, *target, f"-iterations={ITERATIONS}", block))
    )


def rates(
    label: str, file: Path, args: list[object], grid: object, block: int, base: float
) -> None:
    kernel = drywarp.load(file, "h100")
    count = kernel.run(*args, grid=grid, block=block).instructions
    for work, call in (
        ("run", lambda: kernel.run(*args, grid=grid, block=block)),
        ("profile, exact", lambda: kernel.profile(*args, grid=grid, block=block, exact=True)),
    ):
        rate = count / best(call)
        print(f"{f'{work}: {label}':46} {rate / 1e6:6.1f} M/s {rate / base:6.1f} x llvm-mca")


def whole_command() -> None:
    profile = (sys.executable, "-m", "drywarp", "profile", SGEMM)
    peaks = []

    def cold() -> None:
        with tempfile.TemporaryDirectory() as cache:
            peaks.append(command(*profile, cache=cache))

    with tempfile.TemporaryDirectory() as folder:
        compile_ = (toolkit.find("bin/nvcc"), "-cubin", "-arch=sm_90", SGEMM, "-o", f"{folder}/k")
        nvcc = best(lambda: command(*compile_))
        print(f"{'nvcc -cubin':46} {nvcc:6.2f} s")
        for label, call in (("cold", cold), ("warm", lambda: command(*profile, cache=folder))):
            seconds = best(call)
            title = f"drywarp profile, 4096^3 SGEMM, {label} cache"
            print(f"{title:46} {seconds:6.2f} s   {seconds / nvcc:6.1f} x nvcc")
    print(f"{'its peak memory':46} {max(peaks) / 1e6:6.0f} MB")


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    whole_command()  # first, since a child's peak memory starts from its parent's
    base = yardstick()
    print(f"{'llvm-mca 19':46} {base / 1e6:6.1f} M/s")
    rng, n = np.random.default_rng(0), 1024
    matrices = [rng.random((n, n), np.float32) for _ in range(3)]
    rates("sgemm_regtile 1024^3", SGEMM, [*matrices, n, n], (n // 64, n // 64), 256, base)
    n = 1 << 23
    vectors = [rng.random(n, np.float32) for _ in range(2)]
    rates("saxpy 2^23", EXAMPLES / "saxpy.cu", [n, 2.0, *vectors], n // 256, 256, base)


if __name__ == "__main__":
    main()
