import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drywarp.errors import Error
from drywarp.tools.sweep.expressions import Expression
from drywarp.tools.sweep.space import Space, parse_blocks, parse_values

NAMES = {"a": 12, "b": 5, "kind": "half", "sizes": [3, 9]}


@pytest.mark.parametrize(
    "text",
    [
        "[1, 2, 4] + list(range(32, 128+1, 32))",
        "[2**i for i in range(0, 6)]",
        "[i*j for i in range(1, 5) if i != 2 for j in range(i)]",
        "32 <= a * b <= 1024 and not (a == 12 and b == 8)",
        "a % ((b * 4)/8) == 0 or -a // b",
        "(sizes[0] + max(sizes) - 1) * 2",
        "a & (a - 1) == 0",
        "kind in ['half', 'float'] if a > b else 7",
        "all(a % i == 0 for i in [1, 2, 3])",
        "b == 5 or a / 0",
    ],
)
def test_expressions_mean_what_they_do_in_python(text):
    assert Expression(text)(NAMES) == eval(text, dict(NAMES))


def test_a_constraint_may_be_written_as_in_c():
    assert Expression("a*1K <= 12K && !(b == 4 || kind == '&&')", like_c=True)(NAMES) is True
    assert Expression("!b == 1", like_c=True)(NAMES) is False


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').getcwd()",
        "().__class__",
        "kind.upper()",
        "(lambda: 1)()",
        "f'{a}'",
        "9**9**9",
        "[0] * 10**10",
        "'%9999999999d' % a",
        "list(range(10**12))",
        "[1 for i in range(10**5) for j in range(10**5) if False]",
        "[max(s) for s in [range(10**5)] for i in s]",
        "(" * 500 + "1" + ")" * 500,
        "+".join("1" * 20000),
        "a / 0",
        "missing",
    ],
    ids=lambda text: text[:30],
)
def test_what_is_not_arithmetic_or_is_too_large_is_refused(text):
    with pytest.raises(Error):
        Expression(text)(NAMES)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from([*"ab019+-*/%()[],<!'", "**", " in ", "max(", "range(", "kind"])))
def test_any_text_gives_a_value_or_a_message(pieces):
    text = "".join(pieces)
    try:
        found = Expression(text)(NAMES)
    except Error as error:
        assert str(error)
    else:
        assert "range" in text or "," in text or "()" in text or found == eval(text, dict(NAMES))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("16, 32", [16, 32]),
        ("-1..2,8", [-1, 0, 1, 2, 8]),
        ("32..100:32", [32, 64, 96]),
        ("256..1K:x2", [256, 512, 1024]),
        ("float,pair<int,2>,f(1,2)", ["float", "pair<int,2>", "f(1,2)"]),
        ("1<<4,0.5,1.0f,010", ["1<<4", 0.5, "1.0f", "010"]),
    ],
)
def test_lists_and_ranges(text, values):
    assert parse_values(text) == values


@pytest.mark.parametrize("text", ["4..1", "0..8:x2", "1..8:0", "1..", "0.5..2", "1,,2", "1..9G"])
def test_bad_lists(text):
    with pytest.raises(Error):
        parse_values(text)


def test_blocks():
    assert parse_blocks("16..32:16,4..8:4") == ["16x4", "16x8", "32x4", "32x8"]
    assert parse_blocks("32,8") == parse_blocks("32x8") == ["32x8"]
    assert parse_blocks("TILE,4") == ["TILE,4"]


AXES = {"a": range(6), "b": range(1, 5), "c": [0, 2]}
RULES = ["a != 0 or c == 7", "b % a == 0", "block.x * block.y <= limit"]


def test_a_space_is_its_filtered_product():
    space = Space(AXES, [Expression(rule) for rule in RULES], {"limit": 16}, "2*a,b")
    expected = [
        {"a": a, "b": b, "c": c}
        for a, b, c in itertools.product(*AXES.values())
        if a and b % a == 0 and 2 * a * b <= 16
    ]
    assert space.all() == expected
    sample = space.sample(5)
    assert len({str(it) for it in sample}) == 5 and all(it in expected for it in sample)
    assert space.sample(3) == sample[:3]


@pytest.mark.parametrize(
    ("axes", "rule", "message"),
    [
        ({name: range(100) for name in "abcdefgh"}, "a", "10,000,000 combinations"),
        ({"a": range(450), "b": range(450)}, "1", "200,000 variants"),
        (AXES, "a > 9", "No variant"),
        ({"tile": [1]}, "tiles > 0", "Did you mean tile"),
    ],
)
def test_spaces_that_are_refused(axes, rule, message):
    with pytest.raises(Error, match=message):
        Space(axes, [Expression(rule)], {}).all()
