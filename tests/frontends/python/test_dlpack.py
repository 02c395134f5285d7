"""DLPack's narrow floats. The codes are those of `DLDataTypeCode` in dlpack.h."""

import ctypes

import numpy as np
import pytest

from drywarp import Error
from drywarp.frontends.python.tensors import view_tensor

FP8 = "e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"
FP6_E2M3, FP6_E3M2, FP4_E2M1 = 15, 16, 17
SUBBYTE_PADDED = 4


class Producer:
    """Exports bytes as another type."""

    def __init__(self, code, bits, lanes=1, flags=0, step=1):
        self.array = np.arange(16, dtype=np.uint8)[::step]
        self.dtype, self.flags = bytes([code, bits, lanes, 0]), flags

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **keywords):
        capsule = self.array.__dlpack__(**keywords)
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        managed = pointer(capsule, b"dltensor_versioned")
        ctypes.c_uint64.from_address(managed + 24).value = self.flags
        ctypes.memmove(managed + 52, self.dtype, 4)
        return capsule


@pytest.mark.parametrize(("code", "name"), list(enumerate(FP8, 7)))
def test_every_kind_of_fp8(code, name):
    view = view_tensor("x", Producer(code, 8))
    assert (view.dtype.name, view.tobytes()) == (f"float8_{name}", bytes(range(16)))


@pytest.mark.parametrize(
    ("producer", "name", "size"),
    [
        (Producer(FP4_E2M1, 4), "uint8", 8),
        (Producer(FP4_E2M1, 4, lanes=2), "uint8", 16),
        (Producer(FP6_E2M3, 6), "uint8", 12),
        (Producer(FP4_E2M1, 4, flags=SUBBYTE_PADDED), "float4_e2m1fn", 16),
        (Producer(FP6_E2M3, 6, flags=SUBBYTE_PADDED), "float6_e2m3fn", 16),
        (Producer(FP6_E3M2, 6, flags=SUBBYTE_PADDED), "float6_e3m2fn", 16),
    ],
)
def test_floats_of_under_a_byte(producer, name, size):
    view = view_tensor("x", producer)
    assert (view.dtype.name, view.tobytes()) == (name, bytes(range(size)))


@pytest.mark.parametrize(
    ("producer", "words"),
    [
        (Producer(FP4_E2M1, 8), "cannot hold"),
        (Producer(18, 8), "cannot hold"),
        (Producer(FP4_E2M1, 4, step=2), "contiguous"),
    ],
)
def test_other_types_are_refused(producer, words):
    with pytest.raises(Error, match=words):
        view_tensor("x", producer)
