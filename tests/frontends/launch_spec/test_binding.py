"""From words to values, without running a kernel."""

import functools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from msgspec.structs import replace
from support import KERNELS

from drywarp.errors import Error
from drywarp.frontends.launch_spec.binding import Binding
from drywarp.frontends.launch_spec.request import Request, Word
from drywarp.frontends.python.placing import Unspecified
from drywarp.loader import load_code
from drywarp.loader.code_object import Parameter
from drywarp.machine import find_machine

STEP = "s.dt=1/8 s.wells=7 s.softening=0.25 s.n=5"


@functools.cache
def code(name):
    if name == "binary":
        saxpy = code("saxpy")
        return replace(saxpy, parameters=[Parameter(p.offset, p.size) for p in saxpy.parameters])
    return load_code(KERNELS / f"{name}.cu", "sm_90")


def bind(name, words, comment="", symbols="", **options):
    request = Request(
        Path("k.cu"),
        ["run", "k.cu"],
        defines={"TILE": "16"},
        comment_words=[Word(word) for word in comment.split()],
        words=[Word(word) for word in words.split()],
        symbols=[Word(word) for word in symbols.split()],
        options={"grid": "1", "block": "32"} | options,
    )
    return Binding(code(name), find_machine("h100"), request)


def x(text):
    return bind("saxpy", f"n=6 a=1 x={text}").arrays["x"]


def same(got, want, dtype=np.float32):
    np.testing.assert_array_equal(got, np.array(want, dtype), strict=True)


def test_names_bind_in_any_order_and_take_the_kernels_types():
    n, a, xs, ys = bind("saxpy", "x=range:n a=1/n n=4e0").args
    same(n, 4, np.int32)
    same(a, 0.25)
    same(xs, [0, 1, 2, 3])
    assert isinstance(ys, Unspecified)


def test_kinds_of_array():
    same(x("zeros:2,n"), np.zeros((2, 6)))
    same(x("ones:n/4"), [1, 1])
    same(x("full:2:-1/4"), [-0.25, -0.25])
    same(x("range:600,1000"), np.arange(600_000).reshape(600, 1000))
    assert set(x("randint:1000:-2:n/2")) == {-2, -1, 0, 1, 2}
    uniform, normal = x("rand:1M"), x("randn:1M")
    assert 0 <= uniform.min() <= uniform.max() < 1
    assert (uniform.mean(), normal.mean(), normal.std()) == pytest.approx((0.5, 0, 1), abs=0.01)


def test_each_argument_has_its_own_seed():
    both = bind("saxpy", "n=6 a=1 y=rand:n x=rand:n").arrays
    same(both["x"], x("rand:n"))
    assert not np.array_equal(both["x"], both["y"])
    same(bind("binary", "6 1.0 rand:6:f32 rand:6:f32").args[2], both["x"])


def test_shapes_count_the_pointers_elements():
    arrays = bind("quantize", "x=rand:5 bias=ones:10:f16 scale=1 pairs=5")
    assert (arrays.args[0].shape, arrays.args[0].dtype) == ((5, 2), np.float16)
    same(arrays.args[1], np.ones(10), np.float16)


def test_fields_and_symbols():
    bound = bind("gravity", f"{STEP} pos=rand:s.n", symbols="wind=1,2,s.n well=ones:8")
    assert bound.args[0] == {"dt": 0.125, "wells": 7, "softening": 0.25, "n": 5}
    assert bound.args[1].shape == (5, 4)
    same(bound.keywords["symbols"]["wind"], [1, 2, 5])
    same(bound.keywords["symbols"]["well"], np.ones((8, 4)))
    assert bind("gravity", "s=0.5,1,2,3", comment=STEP).args[0] == [0.5, 1, 2, 3]


def test_geometry_over_scalars_helpers_macros_and_itself():
    options = {"grid": "n/block.x,max(m,1)", "block": "TILE,TILE", "shared": "4*block.x+1K"}
    bound = bind("saxpy", "n=100 m=3 a=1 y=zeros:grid.x", **options)
    assert [bound.keywords[key] for key in options] == [(7, 3), (16, 16), 1088]
    assert bound.arrays["y"].shape == (7,)


def test_the_command_line_wins_and_the_comments_sizes_follow():
    assert bind("saxpy", "n=3", comment="n=9 a=1 x=zeros:n").arrays["x"].shape == (3,)


def test_a_stray_word_does_not_replace_a_comments_value():
    with pytest.raises(Error, match="No parameter is left for '32'"):
        bind("saxpy", "32", comment="n=9 a=1 x=zeros:n y=zeros:n")


@pytest.mark.parametrize(
    "words",
    [
        "3:i32 2.5:f32 range:3:f32 null",
        "3 2.5 range:3:f32 null",
        "m=3 m:i32 2.5:f32 range:m:f32 null",
        "n=3:i32 a=2.5:f32 x=range:n:f32 y=null",
        "n=3 a=2.5 x=range:n:f32 y=null",
        "arg4=null arg1=3 2.5 range:arg1:f32",
    ],
)
def test_a_binary_goes_by_position(words):
    n, a, xs, ys = bind("binary", words).args
    assert (n, a, ys) == (3, 2.5, None)
    same(xs, [0, 1, 2])


def test_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save("a:b.npy", np.asfortranarray(table.astype(">f4")))
    np.save("double.npy", table.astype(np.float64))
    np.save("brain.npy", table.astype(ml_dtypes.bfloat16))
    np.savez("all.npz", t=table)
    assert x("@a:b.npy").tobytes("A") == table.tobytes()
    same(x("@double.npy:f32"), table)
    same(x("@all.npz:t"), table)
    same(x("@brain.npy:bf16"), table, ml_dtypes.bfloat16)

    np.save("negative.npy", [-1])
    np.save("objects.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("double.npy").read_bytes()[:-5])
    Path("empty.npy").touch()
    for text, message in {
        "@absent.npy": "Cannot read absent.npy",
        "@all.npz": "Choose from t",
        "@negative.npy:u32": "uint32 cannot hold",
        "@objects.npy": "not a whole array",
        "@cut.npy": "not a whole array",
        "@empty.npy": "not a whole array",
    }.items():
        with pytest.raises(Error, match=message):
            x(text)


@pytest.mark.parametrize(
    ("name", "words", "message"),
    [
        ("saxpy", "N=1 a=1", "no parameter N. Did you mean n"),
        ("saxpy", "n=1 a=1 xx=rand:n", "Did you mean x"),
        ("saxpy", "n=1 a=1 x=rnd:n", "Did you mean rand"),
        ("saxpy", "n=1 a=1 x=rand:m", "m has no value"),
        ("saxpy", "n=1 a=1 x=rand:n:f33", "The types are"),
        ("saxpy", "n=1 a=1 x=randint:n:5:5", "LOW < HIGH"),
        ("saxpy", "n=1 a=1 x=zeros:-1", "sizes of 0 or more"),
        ("saxpy", "n=1 a=1 x=zeros:1G,1G", "the GPU has"),
        ("saxpy", "n=1 a=1 x=3", "takes an array"),
        ("saxpy", "n=1 a=2,5", "one number"),
        ("saxpy", "n=rand:4 a=1", "takes a number"),
        ("saxpy", "n=1.5 a=1", "must be an integer"),
        ("saxpy", "n=4G a=1", "int32 holds"),
        ("saxpy", "n=a a=n", "defined by itself"),
        ("saxpy", "1 2 null null 5", "No parameter is left for '5'"),
        ("saxpy", "n = 1 a=1", "no spaces"),
        ("saxpy", "n=1 a=1 x=rand:1,000", "leading zero"),
        ("saxpy", "a=1", r"(?s)Missing n\..*drywarp run k.cu n=256$"),
        ("saxpy", "x=rand:m,k y=rand:m,n", r"(?s)Missing n, a, k, m\..* k=256 m=256$"),
        ("gravity", "step.dt=1", r"Did you mean s\.dt"),
        ("gravity", "s.dt=1 s.n=1", r"Missing s\.wells, s\.softening\."),
        ("histogram", "n=1 data=range:300", "uint8 holds"),
        ("histogram", "n=1 data=randn:3", "makes floats"),
        ("binary", "1 2.0 rand:4 null", "add a type"),
        ("binary", "1 2.0", "Missing arg3, arg4"),
    ],
)
def test_mistakes(name, words, message):
    with pytest.raises(Error, match=message):
        bind(name, words)
