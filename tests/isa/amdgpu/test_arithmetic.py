"""Scalar and vector instructions against the definitions in AMD's instruction set guides."""

import math
import operator
import re
from fractions import Fraction
from itertools import product

import pytest
from isa.sass import exact
from isa.sass.cases import AMD, Case, check, join, signed, split
from isa.sass.exact import FORMATS
from support import unless_all

F16, F32, F64 = (FORMATS[kind] for kind in ("f16", "f32", "f64"))
ONES = 2**32 - 1
RELATIONS = {name: getattr(operator, name) for name in ("lt", "eq", "le", "gt", "ne", "ge")}


def vector(text, types, expect, since=908):
    """An opcode with no operands gets them in order. The result starts as `c`, if that is named."""
    _, *sources = types = tuple(types.split())
    if "%" not in text:
        opcode, _, modifiers = text.partition(" ")
        text = f"{opcode} {', '.join(f'%{n}' for n in range(len(types)))} {modifiers}"
    inputs = ", ".join(f'"v"({name})' for name in "abc"[: len(sources)])
    start = "c" if len(sources) == 3 else "0"
    return Case(f'r = {start}; asm("{text}" : "+&v"(r) : {inputs} : "vcc")', types, expect, since)


def scalar(text, types, expect, scc=None):
    """Each lane in turn hands its inputs to the scalar unit. SCC starts as the last bit of `a`."""
    _, *sources = types = tuple(types.split())
    if "%" not in text:
        text += " " + ", ".join(f"%{n}" for n in range(len(types)))
    text = re.sub(r"%([1-3])", lambda it: f"%{int(it[1]) + 2}", text)
    inputs = "".join(f', "s"(__shfl_scalar({name}, lane))' for name in "abc"[: len(sources)])
    program = f"s_bitcmp1_b32 %2, 0\\n{text}\\ns_cselect_b32 %1, 1, 0"

    def case(kept, function):
        code = (
            '_Pragma("nounroll") for (int lane = 0; lane < 64; ++lane) {'
            f'decltype(r) d = 0; unsigned scc; asm volatile("{program}" : "+&s"(d), "=s"(scc) : '
            f'"s"(__shfl_scalar(unsigned(a), lane)){inputs} : "scc");'
            f"if (lane == threadIdx.x % 64) r = {kept}; }}"
        )
        return Case(code, types, function, 908)

    if scc is bool:
        return [case("d", expect), case("scc", lambda *x: int(expect(*x) % 2**64 != 0))]
    return [case("d", expect)] * bool(expect) + [case("scc", lambda *x: int(scc(*x)))] * bool(scc)


HEADERS = """
__device__ unsigned __shfl_scalar(unsigned x, int l) { return __builtin_amdgcn_readlane(x, l); }
__device__ uint64_t __shfl_scalar(uint64_t x, int l) {
    return uint64_t(__shfl_scalar(unsigned(x >> 32), l)) << 32 | __shfl_scalar(unsigned(x), l);
}
"""


def clamp(x, bits, is_signed):
    return max(-is_signed << bits - 1, min(x, (1 << bits - is_signed) - 1))


def field(x, first, bits, is_signed=False):
    value = x >> first & (1 << bits) - 1
    return signed(value, bits) if is_signed and bits else value


def lowest_one(x):
    return (x & -x).bit_length() - 1


def reverse(x, bits):
    return int(f"{x:0{bits}b}"[::-1], 2)


def permute(a, b, c):
    data = split(a << 32 | b, 8, 8)
    choices = [*data, *(255 * (data[n] >> 7) for n in (1, 3, 5, 7)), 0, 255]
    return join([choices[min(pick, 13)] for pick in split(c, 8, 4)], 8)


def dot(bits, is_signed):
    def expect(a, b, c):
        pairs = ([field(x, at, bits, is_signed) for x in (a, b)] for at in range(0, 32, bits))
        return c + sum(map(math.prod, pairs))

    return expect


def integers():
    u3, u4 = "u32 " * 3, "u32 " * 4
    yield vector("v_perm_b32", u4, permute)
    yield vector("v_bfi_b32", u4, lambda a, b, c: a & b | ~a & c)
    yield vector("v_bfm_b32", u3, lambda a, b: (1 << a % 32) - 1 << b % 32)
    yield vector("v_bfrev_b32", "u32 u32", lambda a: reverse(a, 32))
    yield vector("v_alignbit_b32", u4, lambda a, b, c: (a << 32 | b) >> c % 32)
    yield vector("v_alignbyte_b32", u4, lambda a, b, c: (a << 32 | b) >> c % 4 * 8)
    yield vector("v_bcnt_u32_b32", u3, lambda a, b: a.bit_count() + b)
    yield vector("v_ffbl_b32", "u32 u32", lowest_one)
    yield vector("v_ffbh_u32", "u32 u32", lambda a: 32 - a.bit_length() if a else -1)
    yield vector(
        "v_ffbh_i32", "s32 s32", lambda a: -1 if a in (0, -1) else 32 - max(a, ~a).bit_length()
    )
    yield vector("v_xad_u32", u4, lambda a, b, c: (a ^ b) + c)
    yield vector("v_xnor_b32", u3, lambda a, b: ~(a ^ b))
    yield vector("v_add_lshl_u32", u4, lambda a, b, c: a + b << c % 32)
    yield vector("v_subrev_u32", u3, lambda a, b: b - a)
    yield vector("v_lshl_add_u64 %0, %1, 3, %2", "u64 " * 3, lambda a, b: 8 * a + b, 942)
    yield vector("v_ashrrev_i64", "s64 u32 s64", lambda a, b: b >> a % 64)
    yield vector("v_lshlrev_b16", "u16 u16 u16", lambda a, b: b << a % 16)
    yield vector(
        "v_lerp_u8",
        u4,
        lambda *x: join(map(lambda a, b, c: a + b + c % 2 >> 1, *(split(it, 8, 4) for it in x)), 8),
    )
    for bits in (8, 16, 32):
        yield vector(
            f"v_sad_u{bits}",
            u4,
            lambda a, b, c, n=bits: (
                c + sum(abs(field(a, at, n) - field(b, at, n)) for at in range(0, 32, n))
            ),
        )
    yield vector(
        "v_sub_co_u32 %0, vcc, %1, %2\\nv_subb_co_u32 %0, vcc, %3, %0, vcc",
        u4,
        lambda a, b, c: c - (a - b) - (a < b),
    )
    for letter, kind in (("i", "s"), ("u", "u")):
        yield from by_sign(letter, kind, letter == "i")


def by_sign(letter, kind, has_sign):
    w3, w4, h3, h4 = (f"{kind}{bits} " * count for bits in (32, 16) for count in (3, 4))

    def times(bits):
        return lambda a, b: field(a, 0, bits, has_sign) * field(b, 0, bits, has_sign)

    for name, function in (("add", operator.add), ("sub", operator.sub)):
        for bits, types in ((32, w3), (16, h3)):
            yield vector(
                f"v_{name}_{letter}{bits} clamp",
                types,
                lambda a, b, f=function, n=bits: clamp(f(a, b), n, has_sign),
            )
    yield vector(f"v_mul_{letter}32_{letter}24", w3, times(24))
    yield vector(f"v_mul_hi_{letter}32_{letter}24", w3, lambda a, b: times(24)(a, b) >> 32)
    yield vector(f"v_mul_hi_{letter}32", w3, lambda a, b: a * b >> 32)
    yield vector(f"v_mad_{letter}32_{letter}16", w4, lambda a, b, c: times(16)(a, b) + c)
    yield vector(
        f"v_mad_{letter}64_{letter}32 %0, vcc, %1, %2, %3",
        f"{kind}64 {kind}32 {kind}32 {kind}64",
        lambda a, b, c: a * b + c,
    )
    yield vector(f"v_bfe_{letter}32", w4, lambda a, b, c: field(a, b % 32, c % 32, has_sign))
    for (name, place), (bits, types) in product(
        {"min3": 0, "med3": 1, "max3": 2}.items(), ((32, w4), (16, h4))
    ):
        yield vector(f"v_{name}_{letter}{bits}", types, lambda *x, at=place: sorted(x)[at])
    for bits in (4, 8, 16):
        yield vector(f"v_dot{32 // bits}_{letter}32_{letter}{bits}", w4, dot(bits, has_sign))
    yield vector(
        f"v_cvt_pk_{letter}16_{letter}32",
        w3,
        lambda *x: join([clamp(it, 16, has_sign) for it in x], 16),
    )
    for name, bits in product(RELATIONS, (16, 32, 64)):
        yield vector(
            f"v_cmp_{name}_{letter}{bits} vcc, %1, %2\\nv_cndmask_b32 %0, 0, 1, vcc",
            f"u32 {kind}{bits} {kind}{bits}",
            lambda a, b, f=RELATIONS[name]: int(f(a, b)),
        )


def parts():
    """SDWA, and halves chosen by op_sel."""
    places = {"BYTE_0": (0, 8), "BYTE_3": (24, 8), "WORD_1": (16, 16), "DWORD": (0, 32)}
    for (to, source), unused in product(
        zip(places, reversed(places), strict=True), ("PAD", "SEXT", "PRESERVE")
    ):

        def expect(a, b, c, to=places[to], source=places[source], unused=unused):
            total = field(a, *source, True) + field(b, 8, 8)
            kept = c & ~((1 << to[1]) - 1 << to[0]) if unused == "PRESERVE" else 0
            return kept | field(total, 0, to[1], unused == "SEXT") << to[0]

        yield vector(
            f"v_add_u32_sdwa %0, sext(%1), %2 dst_sel:{to} dst_unused:UNUSED_{unused} "
            f"src0_sel:{source} src1_sel:BYTE_1",
            "u32 " * 4,
            expect,
        )
    yield vector(
        "v_mad_u16 op_sel:[1,0,1,1]",
        "u32 " * 4,
        lambda a, b, c: join([c, (a >> 16) * b + (c >> 16)], 16),
    )
    for name, function in {
        "add_u16": operator.add,
        "mul_lo_u16": operator.mul,
        "max_i16": lambda a, b: max(signed(a, 16), signed(b, 16)),
        "ashrrev_i16": lambda a, b: signed(b, 16) >> a % 16,
    }.items():
        yield vector(
            f"v_pk_{name} op_sel:[1,0] op_sel_hi:[0,1]",
            "u32 " * 3,
            lambda a, b, f=function: join(map(f, split(a, 16, 2)[::-1], split(b, 16, 2)), 16),
        )


def fused(a, b, c):
    return exact.add(exact.multiply(a, b), c)


def floating(text, types, function, since=908):
    """`function` computes the result exactly."""
    result, *sources = (FORMATS.get(kind) for kind in types.split())

    def expect(*words):
        value = function(*(f.decode(x) if f else x for f, x in zip(sources, words, strict=True)))
        return result.encode(value) if result and value is not None else value

    return vector(text, types, expect, since)


def finite(function, otherwise=lambda x: x):
    return lambda x: function(x) if isinstance(x, Fraction) else otherwise(x)


def numbers(function):
    """What a signalling NaN gives is not modelled."""
    return lambda *x: None if any(it != it for it in x) else function(*x)


def floats():
    for kind in ("f16", "f32", "f64"):
        yield from by_format(kind, *(f"{kind} " * count for count in (2, 3, 4)))
    yield floating("v_cvt_f16_f32", "f16 f32", lambda a: a)
    yield floating("v_cvt_f32_f64", "f32 f64", lambda a: a)
    yield floating("v_cvt_f32_ubyte2", "f32 u32", lambda a: Fraction(field(a, 16, 8)))
    yield floating("v_fmac_f32 %0, %1, %2", "f32 " * 4, fused)
    yield floating("v_med3_f32", "f32 " * 4, numbers(lambda *x: sorted(x)[1] or None))
    yield vector(
        "v_cvt_pkrtz_f16_f32",
        "f16x2 f32 f32",
        lambda *x: join([F16.encode(F32.decode(it), "rz") for it in x], 16),
    )
    yield vector(
        "v_fma_mix_f32 op_sel:[1,0,0] op_sel_hi:[1,1,0]",
        "f32 f16x2 f16x2 f32",
        lambda a, b, c: F32.encode(
            fused(F16.decode(a >> 16), F16.decode(b & 0xFFFF), F32.decode(c))
        ),
    )
    for kind, form, bits, since in (("f16", F16, 16, 908), ("f32", F32, 32, 910)):

        def pairs(*words, form=form, bits=bits):
            (a0, a1), (b0, b1), (c0, c1) = (map(form.decode, split(x, bits, 2)) for x in words)
            negated = [exact.multiply(x, Fraction(-1)) for x in (c0, b1)]
            halves = fused(a1, b0, negated[0]), fused(a0, negated[1], c1)
            return join(map(form.encode, halves), bits)

        modifiers = "op_sel:[1,0,0] op_sel_hi:[0,1,1] neg_lo:[0,0,1] neg_hi:[0,1,0]"
        yield vector(f"v_pk_fma_{kind} {modifiers}", f"{kind}x2 " * 4, pairs, since)


def by_format(kind, one, two, three):
    yield floating(f"v_fma_{kind}", three, fused)
    yield floating(f"v_mul_{kind}", two, exact.multiply)
    yield floating(
        f"v_add_{kind} %0, -|%1|, %2 clamp", two, lambda a, b: exact.saturate(exact.add(-abs(a), b))
    )
    yield floating(f"v_min_{kind}", two, numbers(lambda a, b: exact.extreme(min, a, b)))
    for name, mode in {"floor": "rm", "ceil": "rp", "trunc": "rz", "rndne": "rn"}.items():
        whole = finite(lambda a, m=mode: Fraction(exact.to_integer(a, m)) or math.copysign(0, a))
        yield floating(f"v_{name}_{kind}", one, whole)
    yield floating(f"v_frexp_mant_{kind}", one, finite(lambda a: Fraction(math.frexp(a)[0])))
    yield floating(f"v_ldexp_{kind} %0, %1, -9", one, finite(lambda a: a / 512))
    bits = 16 if kind == "f16" else 32
    yield floating(f"v_frexp_exp_i{bits}_{kind}", f"s{bits} {kind}", lambda a: math.frexp(a)[1])
    for letter, integer in (("i", f"s{bits}"), ("u", f"u{bits}")):
        yield floating(f"v_cvt_{kind}_{letter}{bits}", f"{kind} {integer}", Fraction)
        yield floating(
            f"v_cvt_{letter}{bits}_{kind}",
            f"{integer} {kind}",
            lambda a, s=letter == "i": math.trunc(clamp(a, bits, s)) if a == a else 0,
        )
    for name, function in {
        "lt": operator.lt,
        "lg": lambda a, b: a < b or a > b,
        "u": lambda a, b: a != a or b != b,
        "nge": lambda a, b: not a >= b,
        "neq": operator.ne,
    }.items():
        yield floating(
            f"v_cmp_{name}_{kind} vcc, %1, %2\\nv_cndmask_b32 %0, 0, 1, vcc",
            f"u32 {kind} {kind}",
            lambda a, b, f=function: int(f(a, b)),
        )


def scalars():
    u3, s3 = "u32 " * 3, "s32 " * 3
    yield scalar("s_addc_u32", u3, lambda a, b: a + b + a % 2, lambda a, b: a + b + a % 2 > ONES)
    yield scalar("s_subb_u32", u3, lambda a, b: a - b - a % 2, lambda a, b: b + a % 2 > a)
    yield scalar("s_add_i32", s3, operator.add, lambda a, b: a + b != signed(a + b))
    yield scalar("s_sub_i32", s3, operator.sub, lambda a, b: a - b != signed(a - b))
    yield scalar("s_lshl3_add_u32", u3, lambda a, b: 8 * a + b, lambda a, b: 8 * a + b > ONES)
    yield scalar("s_min_i32", s3, min, operator.lt)
    yield scalar("s_max_u32", u3, max, lambda a, b: a > b)
    yield scalar("s_mul_hi_i32", s3, lambda a, b: a * b >> 32, lambda a, b: a % 2)
    yield scalar("s_absdiff_i32", s3, lambda a, b: abs(signed(a - b)), bool)
    yield scalar("s_cselect_b64", "u64 " * 3, lambda a, b: a if a % 2 else b)
    yield scalar("s_orn2_b64", "u64 " * 3, lambda a, b: a | ~b, bool)
    yield scalar("s_ashr_i64", "s64 s64 u32", lambda a, b: a >> b % 64, bool)
    yield scalar("s_bfm_b64", "u64 u32 u32", lambda a, b: (1 << a % 64) - 1 << b % 64)
    yield scalar("s_bfe_i32 %0, %1, 0x90005", "s32 s32", lambda a: field(a, 5, 9, True), bool)
    yield scalar("s_bfe_u64", "u64 u64 u32", lambda a, b: field(a, b % 64, field(b, 16, 7)), bool)
    yield scalar("s_brev_b64", "u64 u64", lambda a: reverse(a, 64))
    yield scalar("s_bcnt0_i32_b64", "u32 u64", lambda a: 64 - a.bit_count(), bool)
    yield scalar("s_ff1_i32_b64", "u32 u64", lowest_one)
    yield scalar("s_flbit_i32_b64", "u32 u64", lambda a: 64 - a.bit_length() if a else -1)
    yield scalar("s_sext_i32_i8", "u32 u32", lambda a: field(a, 0, 8, True))
    yield scalar("s_pack_lh_b32_b16", u3, lambda a, b: join([a, b >> 16], 16))
    yield scalar("s_bitset1_b64", "u64 u32", lambda a: 1 << a % 64)
    yield scalar("s_wqm_b32", "u32 u32", lambda a: join([15 * bool(x) for x in split(a, 4, 8)], 4))
    yield scalar("s_cmpk_lt_i32 %1, 0xfff0", "u32 s32", None, lambda a: a < -16)
    yield scalar("s_cmpk_lt_u32 %1, 0xfff0", "u32 u32", None, lambda a: a < 0xFFF0)
    yield scalar("s_bitcmp0_b64 %1, %2", "u32 u64 u32", None, lambda a, b: not a >> b % 64 & 1)


CASES = [*integers(), *parts(), *floats(), *(case for cases in scalars() for case in cases)]


@pytest.mark.parametrize("target", unless_all([908, 942], AMD))
def test_instructions(target, tmp_path):
    check(CASES, target, tmp_path, HEADERS)
