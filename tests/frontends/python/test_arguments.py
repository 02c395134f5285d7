import ctypes
import functools
import struct

import ml_dtypes
import numpy as np
import pytest
from msgspec.structs import replace
from support import KERNELS

from drywarp.errors import Error
from drywarp.frontends.python.arguments import bind_call
from drywarp.frontends.python.placing import Unspecified
from drywarp.loader import load_code
from drywarp.loader.code_object import Parameter
from drywarp.machine import find_machine

TYPES = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
struct Pair { float weight; int index; };
struct View { const float* data; int shape[2]; union { int i; float f; }; };
struct Nothing {};
__global__ void pointers(float* f, int* i, float4* f4, __half2* h2, unsigned short* bits, void* any,
                         char* bytes, Pair* pairs, __nv_bfloat16* bf, uint4* wide, float2* f2) {
  wide->x = pairs->index;  // the compiler describes only the types that are used
}
__global__ void scalars(bool b, char c, unsigned short s, int i, long long l, float f, double d,
                        __half h, __nv_bfloat16 bf) {}
__global__ void structs(Nothing nothing, View view, float3 point) {}
"""
POINTERS = ["f", "i", "f4", "h2", "bits", "any", "bytes", "pairs", "bf", "wide", "f2"]
PAIR = np.dtype([("weight", "f4"), ("index", "i4")])
STEP = np.dtype([("dt", "f4"), ("wells", "u1"), ("softening", "f8"), ("n", "i4")], align=True)
X = np.zeros(8, np.float32)


@functools.cache
def sample(name):
    return load_code(KERNELS / f"{name}.cu", "sm_90")


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    path = tmp_path_factory.mktemp("types") / "types.cu"
    path.write_text(TYPES)
    return functools.cache(lambda name: load_code(path, "sm_90", name))


def launch(code, *args, **keywords):
    keywords = {"grid": 1, "block": 32, "writable": True} | keywords
    return bind_call(code, find_machine("h100"), args, **keywords)


def saxpy(*args, **keywords):
    return launch(sample("saxpy"), *(args or (8, 2.5, X, X)), **keywords)


def untyped(code):
    return replace(code, parameters=tuple(Parameter(p.offset, p.size) for p in code.parameters))


def test_scalars_and_pointers_lie_where_c_puts_them():
    y = np.ones(8, np.float32)
    made = saxpy(np.int64(8), 2.5, X, y, grid=(2, 3), block=np.int32(64))
    assert made.launch.parameters == struct.pack("ifPP", 8, 2.5, 0, 0)
    assert [(p.name, p.offset) for p in made.pointers] == [("x", 8), ("y", 16)]
    assert made.pointers[1].array is y
    assert (made.launch.grid, made.launch.block) == ((2, 3, 1), (64, 1, 1))


def test_every_kind_of_scalar(typed):
    made = launch(typed("scalars"), True, 65, 65535, -1, -(2**63), 1, np.float32(0.5), 1.5, -2.0)
    expected = struct.pack("?bHiqfdeH", True, 65, 65535, -1, -(2**63), 1, 0.5, 1.5, 0xC000)
    assert made.launch.parameters == expected


def test_null_and_unspecified():
    made = saxpy(8, 1.0, None, Unspecified(64))
    assert [(p.name, p.array) for p in made.pointers] == [("y", Unspecified(64))]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((8, 2.5, X), "takes 4 arguments, not 3"),
        ((2**31, 2.5, X, X), "n is 2147483648, but int32 holds"),
        ((10**5000, 2.5, X, X), "n is an integer of"),
        ((8.5, 2.5, X, X), "n must be an integer"),
        ((X, 2.5, X, X), "n must be an integer .* not an array"),
        ((8, "2.5", X, X), "a must be a number"),
        ((8, 1e39, X, X), "too large for float32"),
        ((8, 2.5, [1.0], X), "x is a pointer"),
        ((8, 2.5, 0, X), "x is a pointer"),
        ((8, 2.5, np.zeros(8), X), "x holds float64"),
        ((8, 2.5, X.astype(">f4"), X), "big-endian"),
        ((8, 2.5, X.astype(object), X), "Python objects"),
        ((8, 2.5, X[::2], X), "not contiguous"),
        ((8, 2.5, X[::-1], X), "not contiguous"),
        ((8, 2.5, np.broadcast_to(X, (2, 8)), X), "not contiguous"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_argument_is_named_beside_the_signature(args, message):
    with pytest.raises(Error, match=message) as caught:
        saxpy(*args)
    assert "saxpy(int n, float a, const float* x, float* y)" in str(caught.value)


def test_a_transposed_array_is_dense():
    cube = np.zeros((2, 3, 4), np.float32).transpose(1, 2, 0)
    assert saxpy(8, 1.0, cube, X).pointers[0].array is cube


def test_a_read_only_array_is_refused_only_where_it_may_be_written():
    frozen = np.frombuffer(bytes(32), np.float32)
    assert saxpy(8, 1.0, frozen, X).pointers[0].array is frozen
    assert saxpy(8, 1.0, X, frozen, writable=False).pointers[1].array is frozen
    with pytest.raises(Error, match="y is read-only"):
        saxpy(8, 1.0, X, frozen)


@pytest.mark.parametrize(
    ("name", "suitable", "unsuitable"),
    [
        ("f", ["f4", "c8", [("x", "f4"), ("y", "f4")]], ["f8", "i4", "f2", "u1", PAIR]),
        ("i", ["i4", "u4"], ["i8", "f4", "i2", "f2"]),
        ("f4", ["f4"], ["f8", "i4"]),
        ("h2", ["f2", "u2"], ["f4", ml_dtypes.bfloat16]),
        ("bits", ["u2", "i2", "f2", ml_dtypes.float8_e4m3fn], ["f4", "i8"]),
        ("any", ["f8", "u1", PAIR], [object]),
        ("bytes", ["f8", "?", "S4"], ["U4"]),
        ("pairs", [PAIR, "u1"], ["f8", [("a", "i4"), ("b", "f4")], [("a", "f4"), ("b", "i8")]]),
        ("bf", [ml_dtypes.bfloat16, "u2", "V2"], ["f2", "f4"]),
        ("wide", ["u4", "f2"], ["i8", "f8"]),
        ("f2", ["c8", "f4"], ["c16"]),
    ],
)
def test_which_arrays_suit_a_pointer(typed, name, suitable, unsuitable):
    def bind(dtype):
        args = [np.zeros(8, dtype) if name == each else None for each in POINTERS]
        return launch(typed("pointers"), *args)

    for dtype in suitable:
        assert [pointer.name for pointer in bind(dtype).pointers] == [name]
    for dtype in unsuitable:
        with pytest.raises(Error, match=f"^{name} holds"):
            bind(dtype)


def test_a_struct_in_each_of_its_forms():
    expected = struct.pack("fBdi", 0.125, 7, 0.25, 1500).ljust(24, b"\0")
    values = (0.125, 7, 0.25, 1500)
    record = np.frombuffer(expected, STEP)[0]
    for step in (record, values, dict(zip(STEP.names, values, strict=True)), expected):
        assert launch(sample("gravity"), step, X, X).launch.parameters[:24] == expected


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (np.zeros((), [(n, STEP[n]) for n in STEP.names])[()], "24 bytes.* 17.*align=True"),
        (np.zeros((), [("a", "f8"), ("b", "f8"), ("c", "i8")])[()], "reads it as Step"),
        ({"dt": 1, "wells": 1, "n": 1}, r"s\.softening \(double\) needs a value"),
        ({"wels": 1}, "Did you mean wells"),
        ((1, 2), "4 members, not 2"),
        (3, "structured NumPy scalar"),
    ],
)
def test_a_wrong_struct(step, message):
    with pytest.raises(Error, match=message):
        launch(sample("gravity"), step, X, X)


def test_a_struct_with_a_pointer_an_array_and_a_union(typed):
    view = {"data": X, "shape": [2, 4], "f": 1.5}
    made = launch(typed("structs"), {}, view, np.array([1, 2, 3], np.float32))
    assert made.launch.parameters == struct.pack("xP2if4x3f", 0, 2, 4, 1.5, 1, 2, 3)
    assert [(p.name, p.offset) for p in made.pointers] == [("view.data", 8)]


def test_without_types_sizes_are_checked():
    code = untyped(sample("saxpy"))
    for scalars in ((-8, 2.5), (np.int32(-8), np.float32(2.5))):
        made = launch(code, *scalars, X, np.uint64(7))
        assert made.launch.parameters == struct.pack("ifPP", -8, 2.5, 0, 7)
        assert made.pointers[0].name == "argument 3"
    with pytest.raises(Error, match="argument 1 has 4 bytes, but the value has 8"):
        launch(code, np.int64(8), 2.5, X, X)
    with pytest.raises(Error, match="argument 2 has 4 bytes, so it is no pointer"):
        launch(code, 8, X, X, X)


class Tensor:
    """Another library's tensor, which shows nothing but DLPack."""

    def __init__(self, array, device=1):
        self.array, self.device = array, device

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.device, 0


class OldTensor(Tensor):
    def __dlpack__(self):
        return self.array.__dlpack__()


class BrainFloatTensor(Tensor):
    def __dlpack__(self):
        capsule = self.array.view(np.uint16).__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        ctypes.c_uint8.from_address(pointer(capsule, b"dltensor") + 20).value = 4  # kDLBfloat
        return capsule


@pytest.mark.parametrize("kind", [Tensor, OldTensor])
def test_a_tensor_is_shared_not_copied(kind):
    y = np.arange(12, dtype=np.float32).reshape(4, 3)[1:].T
    view = saxpy(8, 1.0, X, kind(y)).pointers[1].array
    view[0, 1] = -1
    assert y[0, 1] == -1
    np.testing.assert_array_equal(view, y, strict=True)


def test_a_tensor_of_bfloat16(typed):
    values = np.array([1.5, -3], ml_dtypes.bfloat16)
    args = [BrainFloatTensor(values) if name == "bf" else None for name in POINTERS]
    view = launch(typed("pointers"), *args).pointers[0].array
    assert (view.dtype, view.tolist()) == (values.dtype, [1.5, -3])


def test_tensors_that_cannot_be_used():
    with pytest.raises(Error, match="y is not in CPU memory"):
        saxpy(8, 1.0, X, Tensor(X, device=2))
    with pytest.raises(Error, match="y is read-only"):
        saxpy(8, 1.0, X, Tensor(np.frombuffer(bytes(32), np.float32)))


def gravity_symbols(**symbols):
    return launch(sample("gravity"), (1, 1, 1, 1), X, X, symbols=symbols).symbols


def test_symbols():
    well = np.arange(32, dtype=np.float32).reshape(8, 4)
    made = gravity_symbols(well=well, wind=[1, 2, 3], drag=X[:2])
    assert {it.variable.name: it.data for it in made} == {
        "well": well.tobytes(),
        "wind": struct.pack("3f", 1, 2, 3),
        "drag": bytes(8),
    }


@pytest.mark.parametrize(
    ("symbols", "message"),
    [
        ({"wel": X}, "Did you mean well"),
        ({"wind": X}, "holds 12 bytes, but the array has 32"),
        ({"well": np.zeros(4)}, "holds float64"),
    ],
)
def test_a_wrong_symbol(symbols, message):
    with pytest.raises(Error, match=message):
        gravity_symbols(**symbols)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"grid": 0}, "at least 1"),
        ({"grid": 2.0}, "whole numbers"),
        ({"grid": "4"}, "whole numbers"),
        ({"grid": (1, 1, 1, 1)}, "one to three"),
        ({"grid": (1, 65536)}, r"grid\.y is 65536.* 65535"),
        ({"grid": 2**31}, r"grid\.x"),
        ({"block": None}, "whole numbers"),
        ({"block": (33, 32)}, "1056 threads.* 1024"),
        ({"block": (1, 1, 65)}, r"block\.z is 65.* 64"),
        ({"shared": -1}, "0 bytes or more"),
        ({"shared": 1.5}, "whole number"),
        ({"shared": 227 * 1024 + 1}, "shared memory.* 232,448"),
    ],
)
def test_an_impossible_launch_names_the_rule(keywords, message):
    with pytest.raises(Error, match=message):
        saxpy(**keywords)


def test_the_largest_launch_is_possible():
    made = saxpy(grid=(2**31 - 1, 65535, 65535), block=1024, shared=227 * 1024, cluster=(1, 1, 1))
    assert (made.launch.threads_per_block, made.launch.shared) == (1024, 232448)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_threads": 128}, "__launch_bounds__"),
        ({"required_block": (64, 1, 1)}, r"requires the block \(64, 1, 1\)"),
        ({"registers": 128}, "128 registers"),
    ],
)
def test_the_kernels_own_limits(change, message):
    with pytest.raises(Error, match=message):
        launch(replace(sample("saxpy"), **change), 8, 1.0, X, X, block=1024)


def test_a_cluster_is_the_one_that_the_kernel_requires():
    code = replace(sample("saxpy"), required_cluster=(2, 1, 1))
    assert launch(code, 8, 1.0, X, X, grid=4).launch.cluster == (2, 1, 1)
    with pytest.raises(Error, match="__cluster_dims__"):
        launch(code, 8, 1.0, X, X, grid=4, cluster=4)
