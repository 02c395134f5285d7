"""Variables, wrapped structs and stray keywords, through the Python interface."""

import numpy as np
import pytest
from support import load_text

import drywarp

SOURCE = """
__device__ float totals[4];
struct Pair { struct Inner { float a, b; } inner; };
__global__ void add(float* out, Pair pair) {
    if (pair.inner.a) totals[threadIdx.x] += pair.inner.a;
    out[threadIdx.x] = pair.inner.b;
}
"""


def launch(method, totals, out=None, pair=(1, 2), **keywords):
    out = np.zeros(4, np.float32) if out is None else out
    call = getattr(load_text(SOURCE), method)
    call(out, pair, grid=1, block=4, symbols={"totals": totals}, **keywords)
    return totals.tolist()


def test_only_run_changes_a_variables_array():
    assert launch("run", np.arange(4, dtype=np.float32)) == [1, 2, 3, 4]
    assert launch("profile", np.arange(4, dtype=np.float32)) == [0, 1, 2, 3]


def test_a_short_view_changes_and_a_read_only_array_does_not():
    whole = np.zeros(4, np.float32)
    launch("run", whole[::2])
    assert whole.tolist() == [1, 0, 1, 0]
    assert launch("run", np.frombuffer(bytes(16), np.float32)) == [0] * 4


def test_an_unchanged_variable_does_not_overwrite_an_output():
    both = np.zeros(4, np.float32)
    assert launch("run", both, out=both, pair=(0, 5)) == [5] * 4


@pytest.mark.parametrize("method", ["run", "profile"])
def test_arguments_go_by_position(method):
    with pytest.raises(drywarp.Error, match=r"no keyword 'n'.*by position"):
        launch(method, np.zeros(4, np.float32), n=64)
