"""Device printf against the C library's."""

import ctypes
import itertools
import math

import numpy as np
import pytest
from support import load_text

from drywarp.device.printf import format_call

SOURCE = r"""
__global__ void print(int kind, const char* format, long long whole, double real, int* count) {
    __shared__ char shared[8];
    char own[8] = "local";
    if (kind == 0) *count = printf(format, int(whole), 7);
    if (kind == 1) *count = printf(format, whole, 7);
    if (kind == 2) *count = printf(format, real, 7);
    if (kind == 3) *count = printf(format, "some text", 7);
    if (kind == 4) *count = printf(format, int(whole), 3, real, 7);
    if (kind == 5) {
        own[whole] = shared[0] = '!', shared[1] = 0;
        printf("%c %hd %lld %f %s %s %zu%%\n", 'a', short(-2), 1ll << 40, 0.5f, own, shared, 8ul);
        printf("plain\n");
    }
    if (kind == 6 && threadIdx.x % 31 == 0) printf("%d.%d ", blockIdx.x, threadIdx.x);
}
"""
FLAGS = ["", "-", "+", " ", "#", "0", "+0", "#0", "-#"]
FIELDS = ["", "12", ".0", ".3", "12.5"]
REALS = [0.0, -0.0, 1.0, -2.5, 1e-5, 123456.789, 999999.4, 1e100, 5e-324, math.inf, math.nan]
LIBC = ctypes.CDLL(None)


@pytest.fixture(scope="module")
def kernel():
    return load_text(SOURCE)


def printed(kernel, kind, text="", whole=0, real=0.0, grid=1, block=1):
    count = np.zeros(1, np.int32)
    characters = np.frombuffer(text.encode() + b"\0", np.int8)
    outcome = kernel.run(kind, characters, whole, real, count, grid=grid, block=block)
    return outcome.output, count[0]


def by_libc(text, *arguments):
    buffer = ctypes.create_string_buffer(4096)
    LIBC.snprintf(buffer, ctypes.c_size_t(len(buffer)), text.encode(), *arguments)
    return buffer.value.decode()


def conversions(kinds):
    return [f"%{a}{b}{c}" for a, b, c in itertools.product(FLAGS, FIELDS, kinds)]


def formatted(text, *arguments):
    """What the kernel's call gives, without the cost of a launch."""
    memory = {1: text.encode(), 2: b"".join(map(bytes, arguments))}
    return format_call(lambda address, size: memory[address][:size], 1, memory[2], 4)[0].decode()


def test_integer_conversions():
    for text in conversions(["d", "i", "u", "o", "x", "X", "hd", "hhu", "lld", "lx", "zu"]):
        for value in (0, 1, -1, 300, -70000, 2**31, -(2**63)):
            argument = ctypes.c_longlong(value)
            assert formatted(text, argument) == by_libc(text, argument), (text, value)


def test_real_conversions():
    for text in conversions(["f", "F", "e", "E", "g", "G", "a", "A", "lf"]):
        for value in REALS:
            argument = ctypes.c_double(value)
            assert formatted(text, argument) == by_libc(text, argument), (text, value)


@pytest.mark.parametrize(
    ("kind", "text", "arguments"),
    [
        (0, "[%5d] %d\n", [-42]),
        (0, "%-3c|%d", [-42 & 0x7F]),
        (1, "%#llx %d", [ctypes.c_longlong(-42)]),
        (1, "%p %d", [ctypes.c_longlong(-42)]),
        (2, "%.3e %d", [ctypes.c_double(2.5)]),
        (3, "%12.4s|%d é", [b"some text"]),
        (4, "%*.*f|%d", [-42, 3, ctypes.c_double(2.5)]),
    ],
)
def test_from_a_kernel(kernel, kind, text, arguments):
    whole = arguments[0] if isinstance(arguments[0], int) else -42
    expected = by_libc(text, *arguments, 7), len(arguments) + 1
    assert printed(kernel, kind, text, whole, 2.5) == expected


@pytest.mark.parametrize(("gpu", "flags"), [("h100", ()), ("t4", ("-G",)), ("b200", ("-dc",))])
def test_mixed_arguments_and_strings_in_any_space(gpu, flags):
    output, _ = printed(load_text(SOURCE, gpu, flags=flags), 5, whole=1)
    assert output == "a -2 1099511627776 0.500000 l!cal ! 8%\nplain\n"


def test_threads_print_in_order_and_to_standard_output(kernel, capsys):
    assert printed(kernel, 6, grid=2, block=64)[0] == "0.0 0.31 0.62 1.0 1.31 1.62 "
    assert capsys.readouterr().out == "0.0 0.31 0.62 1.0 1.31 1.62 "


def test_a_profile_prints_nothing(kernel, capsys):
    kernel.profile(6, np.zeros(1, np.int8), 0, 0.0, np.zeros(1, np.int32), grid=2, block=64)
    assert capsys.readouterr().out == ""
