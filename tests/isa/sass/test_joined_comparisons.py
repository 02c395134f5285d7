"""Comparisons of floats that take a predicate in."""

import operator

from isa.sass.cases import check, ptx
from isa.sass.exact import FORMATS

RELATIONS = {"lt": operator.lt, "geu": lambda x, y: not x < y, "ne": lambda x, y: x < y or x > y}


def case(kind, relation, join):
    def expect(a, b, c):
        holds = RELATIONS[relation](FORMATS[kind].decode(a), FORMATS[kind].decode(b))
        return 5 if getattr(operator, f"__{join}__")(holds, c > 0) else 9

    text = f".reg .pred p; setp.gt.s32 p, %3, 0; setp.{relation}.{join}.{kind} p, %1, %2, p;"
    return ptx(f"{text} selp.u32 %0, 5, 9, p", f"u32 {kind} {kind} s32", expect)


def test_joined_comparisons(tmp_path):
    joins = zip(RELATIONS, ("xor", "or", "and"), strict=True)
    check([case(kind, *pair) for pair in joins for kind in ("f16", "f32", "f64")], 90, tmp_path)
