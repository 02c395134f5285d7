"""Compares sampled profiles with `exact` ones: python benchmarks/sampling.py [GPU [NAME...]]"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import drywarp

KERNELS = Path(__file__).parents[1] / "tests" / "kernels"
SHAPES = "launch_shapes.cu"


class Case(NamedTuple):
    label: str
    regular: bool
    file: str
    kernel: str
    args: list[Any]
    grid: Any
    block: Any
    shared: int = 0


def zeros(count: int, dtype: Any = np.float32) -> Any:
    return np.zeros(count, dtype)


def spmv(rng: np.random.Generator, rows: int, exponent: float, longest: int) -> Case:
    start = np.concatenate([[0], np.cumsum(np.minimum(rng.zipf(exponent, rows), longest))])
    columns = rng.integers(0, rows, start[-1], np.int32)
    args = [rows, start.astype(np.int32), columns, zeros(start[-1]), zeros(rows), zeros(rows)]
    label = f"SpMV, power law {exponent}, rows to {longest}"
    return Case(label, False, "spmv_csr.cu", "spmv_csr", args, rows // 128, 128)


def regular_cases(rng: np.random.Generator) -> Iterator[Case]:
    for n in (5_000_000, 1 << 25):
        args = [n, 2.0, zeros(n), zeros(n)]
        yield Case(f"saxpy {n:,}", True, "saxpy.cu", "saxpy", args, -(-n // 256), 256)
    n = 1 << 23
    yield Case("fill", True, SHAPES, "fill", [zeros(4 * n)], 4 * n // 1024, 1024)
    args = [zeros(n), zeros(8 * n), 8, 0]
    yield Case("copy, stride 8", True, "strided_copy.cu", "strided_copy", args, n // 256, 256)
    args = [zeros(8 * n), zeros(8 * n), 2 * n]
    yield Case("grid-stride copy", True, SHAPES, "grid_stride", args, 1000, 256)
    args = [zeros(1), zeros(8 * n), 8 * n]
    yield Case("reduction", True, "reduce_sum.cu", "reduce_sum", args, 4096, 256)
    for pad in (0, 1):
        args, kernel = [zeros(2 * n), zeros(2 * n), 4096, 4096], f"transpose<{pad}>"
        yield Case(kernel, True, "transpose.cu", kernel, args, (128, 128), (32, 8))
    grids = [rng.random(n // 2) for _ in range(3)]
    args = [*grids, 0.3, 2048, 2048]
    yield Case("Jacobi, fp64", True, "jacobi.cu", "jacobi", args, (64, 256), (32, 8))
    args = [zeros(n // 2), rng.random(n // 2, np.float32), 1024]
    yield Case("softmax", True, "softmax.cu", "softmax", args, 4096, 128, 4 * (1024 + 128))
    args = [zeros(256, np.uint32), rng.integers(0, 256, 4 * n, np.uint8), 4 * n]
    yield Case("histogram", True, "histogram.cu", "histogram", args, 2048, 256)
    args = [zeros(n), zeros(4 * n), rng.integers(0, 4 * n, n, np.int32)]
    yield Case("random gather", True, SHAPES, "gather", args, n // 256, 256)
    for bins in (64, 1 << 20):
        args = [zeros(bins), rng.integers(0, bins, n, np.int32)]
        yield Case(f"atomics on {bins:,} bins", True, SHAPES, "scatter_add", args, n // 256, 256)
    args = [zeros(4 * 65536), rng.random(4 * 512, np.float32), 512]
    yield Case("n-body", True, SHAPES, "bodies", args, 256, 256)
    for file, kernel, size, depth, tile, block in (
        (SHAPES, "sgemm_naive", 1024, 256, 16, (16, 16)),
        ("sgemm_tiled.cu", "sgemm_tiled", 1024, 512, 32, (32, 32)),
        ("sgemm_regtile.cu", "sgemm_regtile", 768, 512, 64, 256),
        ("sgemm_regtile.cu", "sgemm_regtile", 1024, 1024, 64, 256),
        ("sgemm_regtile.cu", "sgemm_regtile", 3072, 512, 64, 256),
    ):
        args = [zeros(size * depth), zeros(size * depth), zeros(size * size), size, depth]
        label = f"{kernel} {size}x{size}x{depth}"
        yield Case(label, True, file, kernel, args, (size // tile, size // tile), block)


def irregular_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield spmv(rng, 1 << 18, 1.7, 500)
    yield spmv(rng, 1 << 20, 2.0, 2000)
    yield spmv(rng, 1 << 20, 2.5, 20000)
    yield spmv(rng, 1 << 21, 2.2, 100)
    for n, block in ((16384, 128), (24576, 32)):
        args = [zeros(n), zeros(n), n]
        yield Case(f"triangular {n:,}", False, SHAPES, "triangular", args, n // block, block)
    for rows, backwards in ((3000, 0), (12000, 0), (12000, 1)):
        args = [zeros(rows * 256), zeros(8 * rows), backwards]
        label = f"causal, {rows:,} rows" + ", longest first" * backwards
        yield Case(label, False, SHAPES, "causal", args, rows, 256)
    n = 1 << 18
    args = [rng.integers(1, 1 << 20, n, np.uint32), zeros(n, np.int32), zeros(n, np.uint64), n]
    yield Case("Collatz", False, "collatz.cu", "collatz", args, n // 128, 128)


def main(gpu: str = "h100", *names: str) -> None:
    rng = np.random.default_rng(0)
    errors: dict[bool, list[float]] = {True: [], False: []}
    print(
        f"{'launch':40} {'exact cycles':>13} {'error':>7} {'stalls':>6} {'CPU s':>6} {'exact':>6}"
    )
    for cases in (regular_cases, irregular_cases):
        for case in cases(rng):
            if names and not any(name in case.label for name in names):
                continue
            kernel = drywarp.load(KERNELS / case.file, gpu, case.kernel)
            launch = {"grid": case.grid, "block": case.block, "shared": case.shared}
            start = time.process_time()
            sampled = kernel.profile(*case.args, **launch)
            middle = time.process_time()
            exact = kernel.profile(*case.args, **launch, exact=True)
            error = sampled.cycles / exact.cycles - 1
            overlap = sum(min(v, exact.stalls.get(k, 0)) for k, v in sampled.stalls.items())
            errors[case.regular].append(abs(error))
            print(
                f"{case.label:40} {exact.cycles:13,.0f} {error:+7.1%} {overlap:6.2f} "
                f"{middle - start:6.2f} {time.process_time() - middle:6.2f}",
                flush=True,
            )
    for regular, found in errors.items():
        if found:
            kind = "regular" if regular else "irregular"
            print(f"{kind}: median error {np.median(found):.1%}, worst {max(found):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
