"""Atomics in every space, with operations whose result does not depend on their order."""

import ml_dtypes
import numpy as np
import pytest
from execute.topics import INPUT, builds, check, kernel_of

build = builds("t4", "h100", "rtx5090")
SPACES = ["global", "shared", "generic_global", "generic_shared"]
X, WIDE = INPUT[64:128], INPUT.view(np.uint64)[64:128]
SMALL = X % 4


def words(*arrays):
    return np.frombuffer(b"".join(array.tobytes() for array in arrays), np.uint32)


def fold(array, at, operation, values):
    array[at] = operation.reduce(values.view(array.dtype), initial=array[at], dtype=array.dtype)


def integer_results():
    w = INPUT[:64].copy()
    bit, wide_bit = np.uint32(1) << X % 19, np.uint64(1) << X % 41
    for at, operation, values in [
        (0, np.add, X),
        (1, np.subtract, X),
        (2, np.minimum, X),
        (3, np.maximum, X),
        (6, np.bitwise_and, ~bit),
        (7, np.bitwise_or, bit),
        (8, np.bitwise_xor, X),
        (12, np.multiply, X | 1),
        (13, np.bitwise_xor, np.append(X, w[14])),
    ]:
        fold(w, at, operation, values)
    fold(w.view(np.int32), 4, np.minimum, X)
    fold(w.view(np.int32), 5, np.maximum, X)
    w[[9, 10, 14]] = 63 % 10, 9 - 63 % 10, 0  # the first step wraps the large first value
    w[[11, 15, 16]] += np.array([64, 11, 11], np.uint32)

    d = w[18:40].view(np.uint64)
    for at, operation, values in [
        (0, np.add, WIDE),
        (1, np.minimum, WIDE),
        (2, np.maximum, WIDE),
        (5, np.bitwise_and, ~wide_bit),
        (6, np.bitwise_or, wide_bit),
        (7, np.bitwise_xor, WIDE),
        (8, np.multiply, WIDE | 1),
        (9, np.bitwise_xor, np.append(WIDE, d[10])),
    ]:
        fold(d, at, operation, values)
    fold(d.view(np.int64), 3, np.minimum, WIDE)
    fold(d.view(np.int64), 4, np.maximum, WIDE)
    d[10] = 0
    for half in (0, 1):
        fold(w.view(np.uint16), 80 + half, np.add, X[half::2].astype(np.uint16))
    return w


@pytest.mark.parametrize("space", SPACES)
def test_integers(space, build):
    check("atomics", f"integers_{space}", build, integer_results(), shared=256, waits=True)


@pytest.mark.parametrize("space", SPACES)
def test_floats(space, build):
    total = float(SMALL.sum())
    halves = np.array([total, -total, SMALL[::2].sum(), SMALL[1::2].sum()])
    expected = words(
        np.float32([total, 0]),
        np.float64(total),
        halves.astype(np.float16),
        halves.astype(ml_dtypes.bfloat16),
        np.int32(63),
        np.float32(64),
        np.int32([63, 0]),
        np.float64(64),
    )
    check("atomics", f"floats_{space}", build, expected, shared=256, waits=True)


def test_each_thread_gets_its_own_ticket(build):
    first, second = (np.count_nonzero(INPUT[:64] & bit) for bit in (1, 2))
    check("atomics", "tickets", build, [first, *(np.arange(99) < first), *[1] * second])


def test_only_global_fp32_atomics_flush_subnormals(build):
    check("atomics", "subnormal_sums", build, [0, 64, 128 << 16 | 64], waits=True)


@pytest.fixture
def hopper_or_later(build):
    if build[0] in ("t4", "a100", "rtx3090", "rtx4090"):
        pytest.skip(f"{kernel_of('atomics', *build).code.arch} has no such atomics")
    return build


def test_128_bits(hopper_or_later):
    expected = words(np.uint64([INPUT[:64].sum(), 64] * 2))
    check("atomics", "wide_words", hopper_or_later, expected, waits=True)


def test_vectors(hopper_or_later):
    total = float(SMALL.sum())
    expected = words(
        np.float32([total, 2 * total, 3 * total, 4 * total, total, 64]),
        np.int32([63, 0]),
        np.float16([total, -total] * 4 + [3, 0] * 2),
        np.array([0, -3] * 2, ml_dtypes.bfloat16),
    )
    check("atomics", "vectors", hopper_or_later, expected)
