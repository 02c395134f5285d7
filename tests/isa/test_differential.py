"""Random functions give the same bits on the simulated GPU as compiled for the host.

To run more of them than the suite does, from `tests/`: `python -m isa.test_differential 2000`.
"""

import argparse
import ctypes
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from isa import random_programs
from isa.cases import GPUS, inputs
from isa.random_programs import ARGUMENTS

import drywarp

BLOCKS, THREADS = 4, 64  # for each function
BATCH = 20  # functions to a compilation

HOST = """
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
using namespace std;
#define DEVICE static inline
#define CALLED static
{functions}
extern "C" void run(const uint64_t* all, uint64_t* out, int which) {{
    for (int block = 0; block < {blocks}; ++block)
        for (int thread = 0; thread < {threads}; ++thread) {{ {dispatch} }}
}}
"""

DEVICE = """
#include <cuda/std/cstdint>
using namespace cuda::std;
#define DEVICE __device__ __forceinline__
#define CALLED __device__ __noinline__
{functions}
__constant__ uint64_t common[] = {{{common}}};
extern "C" __global__ void run(const uint64_t* all, uint64_t* out) {{
    const int which = blockIdx.y, block = blockIdx.x, thread = threadIdx.x;
    {dispatch}
}}
"""


def dispatch(seeds, common):
    """Some arguments are the same throughout a block, which invites the uniform datapath."""
    lines = ["switch (which) {"]
    for which, seed in enumerate(seeds):
        rng = random.Random(seed)
        share = rng.choice([0, 0.5, 0.8, 1])
        arguments = ", ".join(
            f"{common}[block * {ARGUMENTS} + {n}]"
            if rng.random() < share
            else f"all[(block * {THREADS} + thread) * {ARGUMENTS} + {n}]"
            for n in range(ARGUMENTS)
        )
        place = f"({which * BLOCKS} + block) * {THREADS} + thread"
        lines.append(f"case {which}: out[{place}] = f{seed}({arguments}); break;")
    return "\n".join([*lines, "}"])


def sources(seeds):
    """The inputs, the host's program and the GPU's."""
    rng = random.Random(seeds[0])
    pool = [x for kind in ("u64", "u64", "f32", "f64") for x in inputs(kind, 0)]
    values = rng.choices(pool, k=BLOCKS * THREADS * ARGUMENTS)
    functions = "\n".join([random_programs.PRELUDE, *map(random_programs.function, seeds)])
    common = ", ".join(f"{x}ull" for x in values[: BLOCKS * ARGUMENTS])
    return (
        np.array(values, np.uint64),
        HOST.format(
            functions=functions, dispatch=dispatch(seeds, "all"), blocks=BLOCKS, threads=THREADS
        ),
        DEVICE.format(functions=functions, dispatch=dispatch(seeds, "common"), common=common),
    )


def failing_seeds(seeds, target, folder):
    values, host, device = sources(seeds)
    library, kernel = folder / f"host{seeds[0]}.so", folder / f"device{seeds[0]}.cu"
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-ffp-contract=off", "-w"]
    command = [*compiler, "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
    subprocess.run(command, input=host, text=True, check=True)
    expected = np.zeros((len(seeds), BLOCKS * THREADS), np.uint64)
    run_on_host = ctypes.CDLL(library).run
    for which in range(len(seeds)):
        run_on_host(values.ctypes, expected.ctypes, which)

    kernel.write_text(device)
    results = np.zeros_like(expected)
    loaded = drywarp.load(kernel, GPUS[target], "run", flags=["--fmad=false"])
    loaded.run(values, results, grid=(BLOCKS, len(seeds)), block=THREADS)
    return [seeds[which] for which in np.flatnonzero((results != expected).any(axis=1))]


@pytest.mark.parametrize(("batch", "target"), list(enumerate(GPUS)))
def test_random_functions_agree_with_the_host(batch, target, tmp_path):
    assert failing_seeds(range(batch * BATCH, batch * BATCH + BATCH // 2), target, tmp_path) == []


def main():
    parser = argparse.ArgumentParser(description="Batches of functions take the targets in turn.")
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    end, failures = options.first + options.count, 0
    with tempfile.TemporaryDirectory() as folder:
        for first in range(options.first, end, BATCH):
            seeds, target = (
                range(first, min(first + BATCH, end)),
                list(GPUS)[first // BATCH % len(GPUS)],
            )
            failed = failing_seeds(seeds, target, Path(folder))
            failures += len(failed)
            print(f"seeds {first} to {seeds[-1]} on sm_{target}: {failed or 'agree'}", flush=True)
    print(f"{options.count - failures} of {options.count} functions agree")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
