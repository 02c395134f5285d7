"""Matrices of small whole numbers, and their places in registers as the PTX manual gives them."""

import ml_dtypes
import numpy as np

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
    "s32": np.int32,
}
PACKED = {"s4": 4, "u4": 4, "b1": 1}
RANGES = {"s8": (-128, 128), "u8": (0, 256), "s4": (-8, 8), "u4": (0, 16), "b1": (0, 2)}


def bits(kind):
    return PACKED.get(kind) or 8 * np.dtype(TYPES[kind]).itemsize


def matrix(rng, kind, *shape):
    return rng.integers(*RANGES.get(kind, (-4, 5)), shape)


def as_bytes(values, kind):
    """Along the last axis."""
    if kind not in PACKED:
        return np.ascontiguousarray(values.astype(TYPES[kind])).view(np.uint8)
    shifts = np.arange(0, 8, PACKED[kind])
    parts = values.reshape(*values.shape[:-1], -1, len(shifts)) % (1 << PACKED[kind])
    return (parts << shifts).sum(axis=-1).astype(np.uint8)


def by_thread(values, width):
    """Four lanes share a row, `width` values each. Registers go down by 8 rows, and then across."""
    rows, columns = values.shape
    warps = max(rows // 16, 1)
    cut = values.reshape(warps, rows // warps // 8, 8, columns // (4 * width), 4, width)
    return cut.transpose(0, 2, 4, 3, 1, 5).reshape(32 * warps, -1)


def operand(values, kind):
    """Each thread's bytes of A, or of B transposed."""
    return as_bytes(by_thread(values, max(32 // bits(kind), 1)), kind)


def sums(values, kind):
    return as_bytes(by_thread(values, 2), kind)


def registers(name, count, kind, offset):
    """PTX that declares registers and loads them from `[%0 + offset]`; their list; their store."""
    size, word = (8, "f64") if kind == "f64" else (4, "b32")
    each = [(f"{name}{i}", size * i) for i in range(count // size)]
    loads = "".join(f"ld.global.{word} {it}, [%0+{offset + at}];" for it, at in each)
    stores = "".join(f"st.global.{word} [%0+{offset + at}], {it};" for it, at in each)
    listed = ",".join(it for it, _ in each)
    return f".reg .{word} {listed}; {loads}", f"{{{listed}}}", stores
