"""Speed, beside llvm-mca 19 and nvcc in the same run: python benchmarks/speed.py

Each figure is the best of a few runs by the wall clock, on one core unless it says otherwise.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import drywarp
from drywarp.loader.cuda import toolkit

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"
KERNELS = HERE.parent / "tests" / "kernels"
SGEMM = EXAMPLES / "sgemm.cu"  # its comment asks for 4096^3
DRYWARP = (sys.executable, "-m", "drywarp")
CORES = sorted(os.sched_getaffinity(0))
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


def row(work: str, figure: str, ratio: float | None = None, against: str = "") -> None:
    print(
        f"| {work:56} | {figure:>11} | {'' if ratio is None else f'{ratio:.1f} x {against}':24} |"
    )


def rates(label: str, kernel: drywarp.Kernel, args: list[object], base: float, **launch) -> None:
    count = kernel.run(*args, **launch).instructions
    untimed = best(lambda: kernel.run(*args, **launch))
    timed = best(lambda: kernel.profile(*args, **launch, exact=True, what_if="none"))
    for work, seconds in (("run", untimed), ("exact profile", timed)):
        rate = count / seconds
        row(f"{work}: {label}", f"{rate / 1e6:.1f} M/s", rate / base, "llvm-mca")


def kernels() -> None:
    base, rng, n = yardstick(), np.random.default_rng(0), 1024
    row("llvm-mca 19", f"{base / 1e6:.1f} M/s")
    a, b, c = rng.random((3, n, n), np.float32)
    sgemm, tiles = drywarp.load(SGEMM, "h100"), {"grid": (n // 64, n // 64), "block": 256}
    rates("SGEMM 1024^3", sgemm, [a, b, c, n, n], base, **tiles)
    rates(
        "the same on MI210, of 64 lanes",
        drywarp.load(SGEMM, "mi210"),
        [a, b, c, n, n],
        base,
        **tiles,
    )
    mma, halves = drywarp.load(KERNELS / "hgemm_mma.cu", "h100"), (a.astype("f2"), b.astype("f2"))
    rates("fp16 GEMM 1024^3", mma, [*halves, c, n, n], base, **tiles | {"block": 128})
    n = 1 << 23
    saxpy, (x, y) = drywarp.load(EXAMPLES / "saxpy.cu", "h100"), rng.random((2, n), np.float32)
    rates("saxpy 2^23", saxpy, [n, 2.0, x, y], base, grid=n // 256, block=256)
    collatz, starts = drywarp.load(KERNELS / "collatz.cu", "h100"), np.arange(1, 65537, dtype="u4")
    rates(
        "Collatz, divergent",
        collatz,
        [starts, np.zeros(65536, "i4"), np.zeros(65536, "u8"), 65536],
        base,
        grid=512,
        block=128,
    )


def two_cores() -> None:
    sgemm = drywarp.load(SGEMM, "h100")
    for n in (1024, 2048):
        arrays = np.random.default_rng(0).random((3, n, n), np.float32)
        run = partial(sgemm.run, *arrays, n, n, grid=(n // 64, n // 64), block=256)
        os.sched_setaffinity(0, CORES[:2])
        both = best(run)
        os.sched_setaffinity(0, CORES[:1])
        row(f"run: SGEMM {n}^3 on two cores", f"{both:.2f} s", best(run) / both, "as fast")


def commands() -> None:
    numpy = best(lambda: command(sys.executable, "-c", "import numpy"))
    row("import numpy", f"{numpy:.2f} s")
    for words in ("--help", "occupancy --gpu h100 --threads 256 --registers 64"):
        seconds = best(partial(command, *DRYWARP, *words.split()))
        row(f"drywarp {words.split()[0]}", f"{seconds:.2f} s", seconds / numpy, "import numpy")

    def profile(source: Path, words: str, cache: str | None = None) -> int:
        with tempfile.TemporaryDirectory() as empty:
            return command(*DRYWARP, "profile", source, *words.split(), cache=cache or empty)

    with tempfile.TemporaryDirectory() as folder:
        compile_ = (toolkit.find("bin/nvcc"), "-cubin", "-arch=sm_90", SGEMM, "-o", f"{folder}/k")
        nvcc = best(lambda: command(*compile_))
        row("nvcc -cubin", f"{nvcc:.2f} s")
        for label, words, cache in (
            ("from source", "--what-if none", None),
            ("cached", "--what-if none", folder),
            ("cached, with what-ifs", "", folder),
        ):
            seconds = best(partial(profile, SGEMM, words, cache))
            row(
                f"drywarp profile: SGEMM 4096^3, {label}",
                f"{seconds:.2f} s",
                seconds / nvcc,
                "nvcc",
            )
        row("its peak memory", f"{profile(SGEMM, '', folder) / 1e6:.0f} MB")
        saxpy = partial(profile, EXAMPLES / "saxpy.cu", cache=folder)
        small, large = (f"n={n} x=zeros:n y=zeros:n" for n in ("100M", "1000M"))
        before, after = best(partial(saxpy, small)), best(partial(saxpy, large))
        row(
            "drywarp profile: saxpy of 1000M elements",
            f"{after:.2f} s",
            after / before,
            "that of 100M",
        )
        row(
            "its peak memory with two arrays of 40 GB",
            f"{saxpy('n=1M x=zeros:1e10 y=zeros:1e10') / 1e6:.0f} MB",
        )


def large_launches() -> None:
    """Each is repeated, so its best time has no compiling in it."""
    n = 8192
    a, b, c = np.zeros((3, n, n), ml_dtypes.bfloat16)
    gemm = drywarp.load(EXAMPLES / "gemm" / "wgmma.cu", "h100", defines={"STAGES": 3, "CLUSTER": 2})
    maps = drywarp.TensorMap(a, (128, 64), 128), drywarp.TensorMap(b, (64, 64), 128)
    tiles = {"grid": (n // 128, n // 128), "block": 288, "shared": 97 << 10}
    sizes = {"D": 128, "BM": 128, "BN": 64, "num_warps": 8, "num_stages": 3}
    attention = drywarp.load(EXAMPLES / "attention.py", "h100", defines=sizes)
    heads = np.zeros((4, 32, n, 128), np.float16)
    for label, call in (
        ("bf16 GEMM 8192^3, TMA and WGMMA", partial(gemm.profile, *maps, c, n, n, **tiles)),
        ("causal attention, 32 x 8192 x 128", partial(attention.profile, *heads, n, grid=(64, 32))),
    ):
        plain, seconds = best(partial(call, what_if="none")), best(call)
        row(f"profile: {label}", f"{seconds:.2f} s", seconds / plain, "with no what-ifs")


def main() -> None:
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":  # which NumPy reads as it is imported
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        os.execve(sys.executable, [sys.executable, *sys.argv], environment)
    os.sched_setaffinity(0, CORES[:1])
    commands()  # first, since a child's peak memory starts from its parent's
    kernels()
    two_cores()
    large_launches()


if __name__ == "__main__":
    main()
