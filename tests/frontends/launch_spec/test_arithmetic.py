import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drywarp.errors import Error
from drywarp.frontends.launch_spec import arithmetic

NAMES = {"n": 1000, "in": 3, "step.dt": 0.5, "dims[1]": 7, "größe": 2}.__getitem__


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2*n + 1", 2001),
        ("in*step.dt", 1.5),
        ("dims[1]*größe", 14),
        ("1<<20", 2**20),
        ("2**-1", 0.5),
        ("-n%7", 1),
        ("16K", 16384),
        ("1.5MiB", 3 * 2**19),
        ("1_000_000", 10**6),
        ("1e-3", 0.001),
        ("2.5f", 2.5),
        (".5", 0.5),
        ("0x1F", 31),
        ("18446744073709551615ULL", 2**64 - 1),
        ("True", 1),
        ("-inf", -math.inf),
        ("1/sqrt(64)", 0.125),
        ("max(n, 2) - min(1, 2)", 999),
    ],
)
def test_values(text, value):
    assert arithmetic.evaluate(text, NAMES) == value


@pytest.mark.parametrize(
    "form",
    ["n/256", "(n+255)/256", "(n+256-1)/256", "(n-1)/256+1", "ceil(n/256)", "cdiv(n,256)"],
)
def test_each_way_to_write_a_grid_covers_n_exactly(form):
    for n in (1, 255, 256, 257, 1000, 1024, 10**9 + 1):
        assert arithmetic.evaluate_count(form, {"n": n}.__getitem__) == len(range(0, n, 256))


def test_integers_divide_as_in_c():
    assert [arithmetic.evaluate_integer(text) for text in ("7/2", "-7/2", "1e6/3")] == [
        3,
        -3,
        333333,
    ]
    assert (
        arithmetic.evaluate_count("1000//256") == arithmetic.evaluate_count("floor(1000/256)") == 3
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Cannot work out"),
        ("2^10", "Cannot work out"),
        ("2n", "Cannot work out"),
        ("'a'*3", "Cannot work out"),
        ("open('x')", "Cannot work out"),
        ("(-1)**.5", "Cannot work out"),
        ("1/0", "divides by zero"),
        ("9**9**9", "too large"),
        ("1<<10**9", "too large"),
        ("1e999", "too large"),
        ("1+" * 200 + "1", "200 characters"),
        ("2.5", "whole number"),
        ("nan", "whole number"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(Error, match=message):
        arithmetic.evaluate_integer(text)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"0129+-*/%(),.eK_ ", "**", "<<", "inf", "ceil(", "\0"])))
def test_any_text_gives_a_number_or_a_message(pieces):
    try:
        assert isinstance(arithmetic.evaluate_count("".join(pieces)), int)
    except Error as error:
        assert str(error)
