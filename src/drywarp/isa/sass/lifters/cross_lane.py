"""Instructions that read other lanes: shuffles, votes, matches and reductions."""

from __future__ import annotations

from drywarp.engine.native import ExtremeMode, Shuffle
from drywarp.isa.builder import SIGN
from drywarp.isa.sass.lifters.operands import TRUE, ZERO, bitwise, is_discarded
from drywarp.isa.sass.lifting import Lifting, is_predicate, lifts

_REDUCTIONS = {"SUM": "reduce_add", "OR": "reduce_or", "XOR": "reduce_xor"}


@lifts("SHFL")
def shuffle(s: Lifting) -> None:
    pattern = s.choice(Shuffle.__members__)
    p, d, *sources = s.take(5)
    value, within = s.emit("shuffle", *map(s.read, sources), results=2, mode=pattern)
    s.write(d, value)
    s.write(p, within)


@lifts("VOTE", "VOTEU")
def vote(s: Lifting) -> None:
    *destinations, p, a = s.take(3 if len(s.operands) > 2 else 2)
    votes = s.op("ballot", s.predicate(a))
    everyone = s.compare(votes, "=", s.op("ballot", TRUE))
    outcomes = {
        "ALL": everyone,
        "ANY": s.compare(votes, "<>", 0),
        "EQ": s.op("or", everyone, s.compare(votes, "=", 0)),
    }
    s.write(p, s.choice(outcomes))
    for d in destinations:
        s.write(d, votes)


@lifts("MATCH")
def match(s: Lifting) -> None:
    needs_all = s.choice({"ANY": False, "ALL": True})
    *flags, d, a = s.take(3 if needs_all and len(s.operands) > 2 else 2)
    peers = s.op("match", s.read(a))
    if s.flag("U64"):
        peers = s.op("and", peers, s.op("match", s.read(a, 1)))
    if needs_all:
        agreed = s.compare(peers, "=", s.op("ballot", TRUE))
        peers = s.op("and", peers, agreed)
        for flag in flags:
            s.write(flag, agreed)
    s.write(d, peers)


@lifts("REDUX", "CREDUX")
def reduce(s: Lifting) -> None:
    d, a = s.take(2)
    if s.flag("F32"):
        name = s.choice({it: it for it in ("MIN", "MAX", "MINABS", "MAXABS")})
        value = bitwise(s, "and", s.read(a), ~SIGN if name.endswith("ABS") else -1)
        mode = ExtremeMode(least=name.startswith("MIN"), keeps_nan=s.flag("NAN"))
        total = s.op("reduce_extreme_f32", value, mode=mode)
        s.write(d, s.op("extreme_f32", total, total, ZERO))  # makes a lone lane's NaN canonical
        return
    signed = s.flag("S32")
    if side := s.choice({"MIN": "MIN", "MAX": "MAX"}, ""):
        s.write(d, s.op("reduce_extreme", s.read(a), mode=ExtremeMode(side == "MIN", signed)))
    else:
        s.write(d, s.op(s.choice(_REDUCTIONS, "reduce_and"), s.read(a)))


@lifts("R2UR")
def to_uniform(s: Lifting) -> None:
    s.flag("BROADCAST", "FILL")
    *flags, d, a = s.take(3 if s.operands and is_predicate(s.operands[0]) else 2)
    accumulates = s.flag("OR")
    first = s.op("first_active", s.read(a))
    s.write(d, first)
    for p in (flag for flag in flags if not is_discarded(flag)):
        # It tells each active lane whether its own value is another. The rest keep theirs.
        differs = s.compare(s.read(a), "<>", first)
        if accumulates:
            differs = s.op("or", differs, s.predicate(p))
        active = s.op("is_member", s.op("ballot", TRUE))
        s.write(p, s.op("select", active, differs, s.predicate(p)))


@lifts("ELECT")
def elect(s: Lifting) -> None:
    s.flag("IGNOREKILL")  # only graphics kills lanes
    p, d, a = s.take(3)
    candidates = s.op("ballot", s.predicate(a))
    leader = s.op("and", candidates, s.op("multiply_add", candidates, -1, 0))
    s.write(d, s.op("highest_one", leader))
    # Writing a uniform register writes every lane, but inactive ones must keep their predicate.
    active = s.op("is_member", s.op("ballot", TRUE))
    s.write(p, s.op("select", active, s.op("is_member", leader), s.predicate(p)))
