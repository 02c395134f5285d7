"""What a user is told when a kernel goes wrong."""

import numpy as np
import pytest
from execute.topics import INPUT, WORDS, builds, cases_of, fault, kernel_of, launch

import drywarp
from drywarp.frontends.python.placing import Unspecified

build = builds("t4", "h100", debug=("a100",))

# The words of the message, and the first thread that does it.
OUT_OF_BOUNDS = {
    "read_before": ("read of 4 bytes, 8 bytes before `in` (16,384 bytes)", 0),
    "read_past": ("read of 4 bytes, 4 bytes past `in`", 32),
    "atomic_past": ("atomic of 4 bytes, 4 bytes past `counts` (40 bytes)", 10),
    "null_pointer": ("through a null pointer", 0),
    "shared_past": ("write of 4 bytes, 4 bytes past shared memory (200 bytes)", 50),
    "shared_before": ("read of 4 bytes, 4 bytes before shared memory", 0),
    "local_past": ("past the thread's stack", 0),
    "constant_past": ("4 bytes past constant memory (32 bytes)", 8),
    "constant_before": ("4 bytes before constant memory", 0),
}


@pytest.mark.parametrize("name", OUT_OF_BOUNDS)
def test_out_of_bounds(name, build):
    words, thread = OUT_OF_BOUNDS[name]
    error = fault("faults", name, build, "out-of-bounds", shared=200)
    assert words in str(error)
    assert (error.block, error.thread) == ((0, 0, 0), (thread, 0, 0))


def test_the_whole_message(build):
    error = fault("faults", "write_past", build, "out-of-bounds", grid=3)
    assert str(error).split("\n") == [
        "Out-of-bounds write of 4 bytes, 4 bytes past `out` (16,384 bytes)",
        f"at faults.cu:{error.line}, in block (1, 0, 0), thread (37, 0, 0)",
        "  if (t == 101) out[4096] = 1;  // write_past",
    ]


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("wild_pointer", "out-of-bounds", "in no array"),
        ("misaligned", "misaligned", "at byte 4 of `out`: its address is not a multiple of 8"),
        ("null_function", "trap", "null pointer"),
        ("trap", "trap", "thread (33, 0, 0)"),
        ("double_free", "trap", "not allocated"),
        ("barriers_that_differ", "deadlock", "warp 1: waits at barrier 2 (1 of 2 warps"),
        ("flag_never_set", "deadlock", "warp 1: waits for a change at byte 12 of `out`"),
        ("flag_never_set", "deadlock", "warp 0: waits at barrier 0"),
        ("flags_never_set", "endless-loop", "warps 0-1: loops"),
        ("lock_never_freed", "deadlock", "at byte 0 of `out`"),
        ("endless_cycle", "endless-loop", "repeat"),
    ],
)
def test_other_faults(name, kind, words, build):
    assert words in str(fault("faults", name, build, kind))


def test_lanes_missing_from_a_shuffle(build):
    # Before sm_90 the shuffle may take the barrier's lanes for its own, and stop a line later.
    error = fault("faults", "lanes_missing_from_a_shuffle", build, "deadlock", at_its_line=False)
    assert "waits for lanes 0xffffff00 to synchronise at faults.cu" in str(error)


def test_stack_overflow(build):
    error = fault("faults", "stack_overflow", build, "out-of-bounds", at_its_line=False)
    assert "Stack overflow" in str(error)


def test_assertion(build):
    error = fault("faults", "assertion", build, "trap")
    assert 'Assertion `t != 34 && "no 34"` failed' in str(error)
    assert (error.thread, error.output) == ((34, 0, 0), "before 2\n")


@pytest.mark.parametrize("method", ["run", "profile"])
def test_a_long_loop_is_not_endless(method):
    x = 0
    for _ in range(400_000):
        x = (x * 1664525 + 1013904223 + (x >> 31)) % 2**32
    for name, expected in [("long_loop", x), ("long_loop_that_counts_in_memory", 300_000)]:
        out = np.zeros(WORDS, np.uint32)
        launch("faults", name, ("h100",), method, out, block=1)
        assert out[0] == (expected if method == "run" else 0)


def test_a_loop_that_never_repeats_stops_at_the_limit(build):
    error = fault("faults", "never_repeats", build, "instruction-limit", max_instructions=10**6)
    assert "1,000,000 warp instructions" in str(error)


def test_reads_just_past_an_array_may_be_allowed(build):
    out = np.zeros(WORDS, np.uint32)
    with pytest.warns(UserWarning, match=r"faults.cu:\d+: read of 4 bytes, 4 bytes past `in`"):
        launch("faults", "read_past", build, out=out, allow_overread=True)
    np.testing.assert_array_equal(out[:64], [*INPUT[-32:] + 1, *[1] * 32])
    with pytest.warns(UserWarning, match="past `counts`"):
        symbols = {"counts": np.arange(10, dtype=np.uint32)}
        launch("faults", "wide_read_past", build, out=out, allow_overread=True, symbols=symbols)
    np.testing.assert_array_equal(out[:4], [6, 22, 17, 0])
    for name in ("write_past", "read_before", "null_pointer"):
        fault("faults", name, build, "out-of-bounds", grid=2, allow_overread=True)


@pytest.mark.parametrize("method", ["run", "profile"])
def test_an_array_that_is_left_out_must_not_steer(method, recwarn):
    def start(name):
        arguments = cases_of("faults").index(name), Unspecified(1 << 30), np.zeros(64, np.uint32)
        getattr(kernel_of("faults", "h100"), method)(*arguments, grid=1, block=64)

    start("not_steered")
    assert not recwarn
    start("steered")
    assert "`in` was left out" in str(recwarn.pop().message)


def test_an_empty_array_holds_nothing():
    kernel, which = kernel_of("faults", "h100"), cases_of("faults").index("not_steered")
    with pytest.raises(drywarp.KernelFault, match=r"4 bytes past `out` \(0 bytes\)"):
        kernel.run(which, INPUT, np.zeros(0, np.uint32), grid=1, block=1)
