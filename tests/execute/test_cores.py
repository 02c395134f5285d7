"""Several cores give what one does, whatever the blocks do to one another."""

import os

import numpy as np
import pytest
from support import load_text

import drywarp
from drywarp.execute import checking, parallel

SOURCE = """
__global__ void k(unsigned* x, unsigned char* bytes, int how) {
    const unsigned i = blockIdx.x * 32 + threadIdx.x;
    if (how == 0) x[i] = 3 * x[i] + 1;
    if (how == 1) x[i + 32] += x[i];
    if (how == 2) x[i % 999] = blockIdx.x % 2 ? i % 999 : 7;
    if (how == 3) bytes[threadIdx.x * 701 + blockIdx.x] = i;
    if (how == 4) x[blockIdx.x == 500 ? 1 << 20 : i] = 5;
    __shared__ unsigned tile[32];
    if (how == 6) {
        tile[threadIdx.x] = x[i];
        __syncthreads();
        x[i] = tile[31 - threadIdx.x];
    }
    if (how == 7) atomicAdd((float*)x + i % 50, 1.0f / (i + 1));
    if (how == 8) atomicAdd(x + 5, i), x[64 + i] = blockIdx.x == 600 ? x[5] : 0;
    if (how == 9) atomicMax(x + i % 7, i * 2654435761u), x[blockIdx.x == 600 ? 3 : 32 + i] = 1;
    if (how == 10) x[i] += x[i + 32];
    if (how == 5) x[i] = blockIdx.x == 650 ? x[i - 64] : i * i;
}"""


def outputs(how, cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    monkeypatch.setattr(parallel, "_PILOT_STEPS", 100)
    monkeypatch.setattr(parallel, "_PART_STEPS", 2000)
    monkeypatch.setattr(checking, "_BUDGET", 30)
    x, small = np.arange(703 * 32, dtype=np.uint32), np.zeros(701 * 32, np.uint8)
    try:
        ending = load_text(SOURCE).run(x, small, how, grid=700, block=32).instructions
    except drywarp.KernelFault as fault:
        ending = str(fault)
    return x.tobytes(), small.tobytes(), ending


@pytest.mark.parametrize("how", range(11))
def test_outputs_and_faults_are_those_of_one_core(how, monkeypatch):
    assert outputs(how, 3, monkeypatch) == outputs(how, 1, monkeypatch)


@pytest.mark.parametrize("how", [0, 6, 7])
def test_independent_blocks_do_run_side_by_side(how, monkeypatch):
    runner, starts = parallel._BlockRunner, []
    serially = runner.run_serially
    monkeypatch.setattr(runner, "run_serially", lambda *a: starts.append(a[0].done) or serially(*a))
    outputs(how, 3, monkeypatch)
    assert [it for it in starts if it > 100] == [700]
