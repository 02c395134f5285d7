"""Asynchronous copies: by each thread, in bulk, and through tensor maps."""

import re

import ml_dtypes
import numpy as np
import pytest
from isa.tensor.launching import execute, kernel

import drywarp
from drywarp import TensorMap

ONE_BLOCK = {"grid": 1, "block": 64, "shared": 16384}
BOXES = [
    (np.float32, (100,), (32,), (80,), 0),
    (np.float16, (20, 72), (16, 64), (9, 16), 128),
    (np.uint8, (5, 9, 48), (2, 8, 64), (1, 3, 0), 64),
    (np.float64, (3, 4, 5, 6), (2, 2, 4, 4), (2, 1, 2, 4), 32),
    (np.int32, (2, 3, 3, 4, 12), (2, 1, 2, 3, 8), (1, 2, 0, 2, 8), 0),
]


def numbers(dtype, shape, seed=0):
    return np.random.default_rng(seed).integers(1, 100, shape).astype(dtype)


def swizzled(box, swizzle):
    """Bits 4 and up of an offset take those from 7 up, for as many as the swizzle spans."""
    data = np.ascontiguousarray(box).view(np.uint8).ravel()
    at = np.arange(data.size)
    return data[at ^ (at >> 7) % max(swizzle // 16, 1) << 4]


def window(array, box, corner):
    """The array with zeros all round, and the box in that."""
    padded = np.pad(array, [(extent, extent) for extent in box])
    return padded, tuple(slice(c + b, c + 2 * b) for c, b in zip(corner, box, strict=True))


def coordinates(corner):
    return np.array(corner[::-1], np.int32)


@pytest.mark.parametrize("gpu", ["h100", "rtx5090"])
@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize(("dtype", "shape", "box", "corner", "swizzle"), BOXES)
def test_loads_fill_with_zeros(dtype, shape, box, corner, swizzle, before, gpu):
    array = numbers(dtype, shape)
    corner = [-(extent // 2) for extent in box] if before else corner
    padded, inside = window(array, box, corner)
    want = swizzled(padded[inside], swizzle)
    out = np.full_like(want, 7)
    args = TensorMap(array, box, swizzle), len(box), coordinates(corner), out.size, out
    execute(kernel("copies", "load_box", gpu), *args, **ONE_BLOCK)
    assert want.any()
    np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize(("dtype", "shape", "box", "corner", "swizzle"), BOXES)
def test_stores_are_clipped(dtype, shape, box, corner, swizzle):
    array, new = numbers(dtype, shape), numbers(dtype, box, 1)
    padded, inside = window(array, box, corner)
    padded[inside] = new
    args = TensorMap(array, box, swizzle), len(box), coordinates(corner), new.nbytes
    execute(kernel("copies", "store_box"), *args, swizzled(new, swizzle), **ONE_BLOCK)
    np.testing.assert_array_equal(array, padded[tuple(slice(it, -it) for it in box)])


REDUCTIONS = [np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor]


@pytest.mark.parametrize(
    ("change", "dtype"),
    [
        *((change, np.int32) for change in REDUCTIONS),
        *((np.add, it) for it in (np.float32, np.float16, ml_dtypes.bfloat16, np.uint64)),
        (np.maximum, np.float16),
    ],
)
def test_reductions_take_the_type_of_the_map(change, dtype):
    array, new = ((numbers(int, (4, 16), seed) - 50).astype(dtype) for seed in range(2))
    want = change(array, new)
    args = TensorMap(array, (4, 16)), 6 + REDUCTIONS.index(change), coordinates((0, 0)), new.nbytes
    execute(kernel("copies", "store_box"), *args, new.view(np.uint8), **ONE_BLOCK)
    np.testing.assert_array_equal(array, want)


def test_bulk_copies_and_their_traffic():
    data = numbers(np.float32, (3, 1024))
    copy, total = np.zeros_like(data), np.zeros(1024, np.float32)
    report = execute(kernel("copies", "bulk"), data, copy, total, 4096, **ONE_BLOCK | {"grid": 3})
    np.testing.assert_array_equal(copy, data)
    np.testing.assert_array_equal(total, data.sum(axis=0))
    assert report.metrics["lts__t_sectors_op_read.sum"] == data.nbytes // 32
    assert report.metrics["l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"] == 0


@pytest.mark.parametrize("method", ["run", "profile"])
def test_more_bytes_than_the_barrier_expects(method):
    tile = TensorMap(np.zeros((16, 64), ml_dtypes.bfloat16), (16, 64))
    args = tile, 2, coordinates((0, 0)), 1024, np.zeros(1024, np.uint8)
    with pytest.raises(drywarp.KernelFault) as fault:
        getattr(kernel("copies", "load_box"), method)(*args, **ONE_BLOCK)
    assert all(word in str(fault.value) for word in ("mbarrier at", "1,024", "2,048"))


@pytest.mark.parametrize(
    ("name", "rank", "corner", "rule"),
    [
        ("load_box", 3, (0, 0, 0), "as many coordinates"),
        ("load_box", 2, (0, 1), "multiple of 16 bytes"),
        ("store_box", 2, (-1, 0), "negative"),
    ],
)
def test_a_copy_that_breaks_a_rule(name, rank, corner, rule):
    args = TensorMap(np.zeros((8, 8), np.float32), (8, 8)), rank, coordinates(corner), 256
    with pytest.raises(drywarp.KernelFault, match=rule):
        kernel("copies", name).run(*args, np.zeros(256, np.uint8), **ONE_BLOCK)


@pytest.mark.parametrize(
    ("array", "box", "swizzle", "rule"),
    [
        (np.zeros((8, 7), np.float32), (8, 4), 0, "strides must be multiples of 16"),
        (np.zeros((8, 8), np.float32).T, (8, 8), 0, "must be contiguous"),
        (np.zeros((300, 8), np.float32), (300, 8), 0, "at most 256"),
        (np.zeros((8, 8), np.float32), (8, 3), 0, "multiple of 16 bytes"),
        (np.zeros((8, 64), np.float32), (8, 64), 128, "at most 128 bytes"),
        (np.zeros((8, 8), np.float32), (8,), 0, "each of the array's 2 dimensions"),
        (np.zeros((8, 8), np.float32), (8, 8), 16, "0, 32, 64 or 128"),
        (np.zeros((4,) * 6, np.float32), (4,) * 6, 0, "1 to 5 dimensions"),
    ],
)
def test_a_bad_map_is_told_its_rule(array, box, swizzle, rule):
    rest = 2, coordinates((0, 0)), 256, np.zeros(256, np.uint8)
    with pytest.raises(drywarp.Error, match=re.escape(rule)):
        kernel("copies", "load_box").run(TensorMap(array, box, swizzle), *rest, **ONE_BLOCK)


@pytest.mark.parametrize("gpu", ["a100", "h100", "rtx5090"])
def test_threads_fill_what_they_do_not_read_with_zeros(gpu):
    data, out = numbers(np.uint8, (64, 16)), np.zeros((3, 64, 16), np.uint8)
    execute(kernel("ampere", "with_zeros", gpu), data.view("u4"), out.view("u4"), grid=1, block=64)
    thread, byte = np.indices(data.shape)
    for got, size in zip(out, (16, 8, 4), strict=True):
        want = np.where(byte < thread % (size + 1), data, np.where(byte < size, 0, 255))
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("gpu", ["a100", "h100"])
def test_copies_of_threads_arrive_at_a_barrier(gpu):
    data, out = numbers(np.int32, 64), np.zeros(64, np.int32)
    loaded = kernel("libraries", "at_a_barrier", gpu)
    report = execute(loaded, data, out, grid=1, block=64)
    np.testing.assert_array_equal(out, data[::-1])
    assert report.cycles > loaded.machine.launch_cycles(1400) + loaded.machine.dram_latency(1400)


@pytest.mark.parametrize(("pitch", "swizzle", "sectors"), [(8, 0, 32), (8, 1, 32), (9, 0, 48)])
def test_padding_splits_sectors_and_a_swizzle_does_not(pitch, swizzle, sectors):
    data = numbers(np.uint32, 256)
    args = data, np.zeros_like(data), pitch, swizzle
    report = execute(kernel("ampere", "rows", "a100"), *args, grid=1, block=64)
    assert report.metrics["lts__t_sectors_op_read.sum"] == sectors


def test_a_box_that_overflows_its_tile_is_a_write():
    args = TensorMap(np.zeros((64, 64), np.float32), (64, 64)), 2, coordinates((0, 0)), 16384
    with pytest.raises(drywarp.KernelFault, match="write of 16,384 bytes"):
        kernel("copies", "load_box").run(*args, None, **ONE_BLOCK | {"shared": 1024})
