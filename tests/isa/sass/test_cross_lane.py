"""Shuffles, votes, matches and reductions against the PTX manual's definitions."""

import operator
from functools import reduce

import numpy as np
import pytest
from isa.sass.cases import GPUS, PRELUDE, signed

import drywarp

MASKS = [0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x0000FFFF, 0xA5A5F00E, 0x00000100, 0x80000001]


class Warp:
    """What one lane can see."""

    def __init__(self, values, mask, lane):
        self.values, self.mask, self.lane = values, mask, lane
        self.x = values[lane]
        self.members = [n for n in range(32) if mask >> n & 1]
        self.active = [values[n] for n in self.members]

    def value_of(self, lane, within=32):
        """A lane past this one's segment gives it its own value. An absent one is unspecified."""
        if not 0 <= lane - self.lane // within * within < within:
            return self.x
        return self.values[lane] if lane in self.members else None

    def ballot(self, test):
        return sum(1 << n for n in self.members if test(self.values[n]))


def shuffles(width):
    def start(w):
        return w.lane // width * width

    def butterfly(w):  # it may read an earlier segment, but not a later one
        return w.value_of(w.lane ^ 9) if w.lane ^ 9 < start(w) + width else w.x

    return {
        f"__shfl_sync(mask, x, x, {width})": lambda w: w.value_of(start(w) + w.x % width),
        f"__shfl_up_sync(mask, x, 3, {width})": lambda w: w.value_of(w.lane - 3, width),
        f"__shfl_down_sync(mask, x, x & 7, {width})": lambda w: w.value_of(w.lane + w.x % 8, width),
        f"__shfl_xor_sync(mask, x, 9, {width})": butterfly,
    }


EVERYWHERE = {
    **shuffles(32),
    **shuffles(8),
    "shuffle_was_in_range(mask, x)": lambda w: w.lane % 16 >= 5,
    "__ballot_sync(mask, x & 1)": lambda w: w.ballot(lambda x: x & 1),
    "__any_sync(mask, x > 2)": lambda w: any(x > 2 for x in w.active),
    "__all_sync(mask, x < 4)": lambda w: all(x < 4 for x in w.active),
    "__uni_sync(mask, x & 2)": lambda w: len({x & 2 for x in w.active}) == 1,
    "__match_any_sync(mask, x & 3)": lambda w: w.ballot(lambda x: x & 3 == w.x & 3),
    "__match_any_sync(mask, uint64_t(x & 1) << 40 | x & 2)": lambda w: w.ballot(
        lambda x: x & 3 == w.x & 3
    ),
    "__match_all_sync(mask, x, &flag)": lambda w: w.mask * (len(set(w.active)) == 1),
    "(__match_all_sync(mask, uint64_t(x) << 32, &flag), flag)": lambda w: len(set(w.active)) == 1,
}
SINCE_80 = {
    "__reduce_add_sync(mask, x)": lambda w: sum(w.active),
    "__reduce_min_sync(mask, x)": lambda w: min(w.active),
    "__reduce_max_sync(mask, x)": lambda w: max(w.active),
    "__reduce_min_sync(mask, int(x))": lambda w: min(map(signed, w.active)),
    "__reduce_max_sync(mask, int(x))": lambda w: max(map(signed, w.active)),
    "__reduce_and_sync(mask, x)": lambda w: reduce(operator.and_, w.active),
    "__reduce_or_sync(mask, x)": lambda w: reduce(operator.or_, w.active),
    "__reduce_xor_sync(mask, x)": lambda w: reduce(operator.xor, w.active),
}
SINCE_90 = {
    "elected(mask, false)": lambda w: w.lane == w.members[0],
    "elected(mask, true)": lambda w: w.members[0],
}
# Clearing bit 30 makes any word a finite float.
ON_100 = {
    "largest_magnitude(mask, x & ~0x40000000)": lambda w: max(x & 0x3FFFFFFF for x in w.active),
    "least_float(mask, x & ~0x40000000)": lambda w: min(
        (x & 0xBFFFFFFF for x in w.active), key=lambda x: -1 - x if x >> 31 else x
    ),
}

KERNEL = """
__device__ unsigned shuffle_was_in_range(unsigned mask, unsigned x) {
    asm volatile("{.reg .pred p; shfl.sync.up.b32 %0|p, %0, 5, 0x1000, %1; selp.b32 %0, 1, 0, p;}"
                 : "+r"(x) : "r"(mask));
    return x;
}
__device__ __forceinline__ unsigned elected(unsigned mask, bool who) {
    unsigned leader, chosen;
    asm volatile("{.reg .pred p; elect.sync %0|p, %2; selp.b32 %1, 1, 0, p;}"
                 : "=r"(leader), "=r"(chosen) : "r"(mask));
    return who ? leader : chosen;
}
__device__ __forceinline__ unsigned largest_magnitude(unsigned mask, unsigned x) {
    asm volatile("redux.sync.max.abs.NaN.f32 %0, %0, %1;" : "+r"(x) : "r"(mask));
    return x;
}
__device__ __forceinline__ unsigned least_float(unsigned mask, unsigned x) {
    asm volatile("redux.sync.min.f32 %0, %0, %1;" : "+r"(x) : "r"(mask));
    return x;
}
extern "C" __global__ void exchange(const unsigned* in, const unsigned* masks, unsigned* out) {
    const unsigned i = blockIdx.x * 32 + threadIdx.x, x = in[i], mask = masks[blockIdx.x];
    int flag;
    if (mask >> threadIdx.x & 1) { BODY }
}
"""


@pytest.mark.parametrize(
    ("target", "flags"), [*((target, []) for target in GPUS), (86, ["-G"]), (120, ["-G"])], ids=str
)
def test_cross_lane_instructions(target, flags, tmp_path):
    cases = EVERYWHERE | (SINCE_80 if target >= 80 else {}) | (SINCE_90 if target >= 90 else {})
    cases |= ON_100 if target == 100 else {}
    body = "".join(f"out[i * {len(cases)} + {n}] = {code};\n" for n, code in enumerate(cases))
    path = tmp_path / "exchange.cu"
    path.write_text(PRELUDE + KERNEL.replace("BODY", body))
    masks = np.array(MASKS * 3, np.uint32)
    limits = np.repeat([1, 5, 2**32], len(MASKS))[:, None]
    values = np.random.default_rng(0).integers(0, limits, (len(masks), 32)).astype(np.uint32)
    results = np.zeros((len(masks), 32, len(cases)), np.uint32)

    kernel = drywarp.load(path, GPUS[target], "exchange", flags=flags)
    kernel.run(values, masks, results, grid=len(masks), block=32)

    for row, mask, answers in zip(values.tolist(), masks.tolist(), results.tolist(), strict=True):
        for lane, got in enumerate(answers):
            for (code, expect), answer in zip(cases.items(), got, strict=True):
                expected = expect(Warp(row, mask, lane)) if mask >> lane & 1 else 0
                assert expected is None or answer == expected % 2**32, (code, hex(mask), lane)
