"""Loads and stores, variables and special registers."""

import numpy as np
import pytest
from execute.topics import INPUT, builds, check, kernel_of

build = builds("a100", "h100", "b200", debug=("rtx5090",), relocatable=("t4",))
X, T = INPUT[:64].astype(np.int64), np.arange(64)
PRIMES, SMALL = np.array([2, 3, 5, 7, 11, 13, 17, 19]), np.array([-1, 2, -3, 4, -5])


def narrow(dtype, start):
    return INPUT.view(dtype)[start : start + 64].astype(np.int64)


def copied():
    data, extra = np.zeros(512, np.uint8), 4 * (X[0] % 8)
    data[1 : 100 + extra] = INPUT.view(np.uint8)[2 : 101 + extra]
    data[256 : 260 + extra] = 0x5A
    return data.view(np.uint32)


ANSWERS = {
    "sign_extension": [
        narrow("i1", 0) + narrow("u2", 64),
        narrow("i1", 0) + narrow("i2", 64),
        narrow("u1", 0) + narrow("i2", 64),
    ],
    "cache_modifiers": INPUT[: 15 * 64],
    "loads_under_a_condition": np.where(X & 1, INPUT[64:128], 7) + (X >> 1 & 1) * INPUT[128:192],
    "constant_memory": [
        PRIMES[T % 8] + SMALL[T % 5] + 2 * (T % 4) + 1 + np.where(T % 2, 40, 4),
        [PRIMES[X[0] % 8] + SMALL[X[0] % 5] - 3] * 64,
    ],
    "large_constants": [11 * (T % 4 + 1) + 10 * (X[0] % 4 + 1) + 50, 11 * (T + 1) * (T < 4)],
    "some_words_of_256_bits": INPUT[:512].reshape(64, 8) @ [1, 0, 0, 3, 0, 0, 5, 0],
    "heap": [1001] * 64,
    "variables": [4, 1, 7, 41, 0, ord("w"), 20, 164],
    "generic_pointers": np.choose(
        T % 4,
        [
            X * 16 + 1,
            (T + 300) * 16 + 2,
            (T + 100 + T // 4 % 2 * 100) * 16 + 4,
            PRIMES[T % 8] * 16 + 8,
        ],
    ),
    "address_conversions": X + 2 * T + PRIMES[T % 8] + X[1],
    "copies_and_fills": copied(),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_answers(name, build):
    check("memory", name, build, ANSWERS[name])


@pytest.mark.parametrize("width", [1, 2, 4, 8, 16, 32])
def test_each_width_through_global_shared_and_local_memory(width, build):
    items = INPUT.view(np.uint8)[: 64 * width].reshape(64, width)
    check("memory", f"width_{width}", build, items[T ^ 1].ravel().view(np.uint32), shared=2048)


def test_special_registers(build):
    machine = kernel_of("memory", *build).machine
    warp, lane = divmod(4 + 7 * (1 + 3 * 2), 32)
    own = 1 << lane
    expected = [4, 1, 2, 7, 3, 5, 1, 2, 3, 2, 3, 4, lane, warp]
    expected += [own, own - 1, 2 * own - 1, -2 * own, -own, 200, machine.sms, machine.limits.warps]
    expected += [1, 1, 1, 2, 4, 1, 0, 1]
    check(
        "memory", "special_registers", build, expected, grid=(2, 3, 4), block=(7, 3, 5), shared=200
    )
