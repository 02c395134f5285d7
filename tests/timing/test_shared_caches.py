"""Neighbouring CUs have one scalar cache and one instruction cache between them."""

import numpy as np
import pytest
from support import load_text

from drywarp.machine import find_machine

pytest.importorskip("ziglang")

# Each workgroup reads a table of 12 KiB again and again, by scalar loads.
TABLES = """
__global__ void k(const int* __restrict__ tables, int* __restrict__ out, int stride, int n) {
    const int* table = tables + blockIdx.x * stride;
    int at = 0;
    for (int i = 0; i < n; ++i) at = table[at];
    out[blockIdx.x] = at;
}"""
WORDS = 3072


@pytest.mark.parametrize(("gpu", "cus"), [("mi100", 3), ("mi210", 2), ("mi300x", 2), ("h100", 1)])
def test_the_figures_are_those_of_rocms_specifications(gpu, cus):
    machine = find_machine(gpu)
    assert [machine.instruction_caches[0].shared_by, machine.constant_caches[0].shared_by] == [
        cus
    ] * 2


def test_neighbours_compete_for_the_scalar_cache():
    tables = np.tile((np.arange(WORDS, dtype=np.int32) + 16) % WORDS, 3)

    def cycles(blocks, stride):
        arguments = tables, np.zeros(3, np.int32), stride, 4000
        kernel = load_text(TABLES, "mi100")
        return kernel.profile(*arguments, grid=blocks, block=64, exact=True, what_if="none").cycles

    alone = cycles(1, 0)
    assert cycles(3, 0) == pytest.approx(alone, rel=0.02)
    assert cycles(3, WORDS) > 2 * alone
