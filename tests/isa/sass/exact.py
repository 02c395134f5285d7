"""Number formats in exact arithmetic: the oracle for rounding.

A float is a `Fraction`, or a Python float if it is a zero, an infinity or a NaN.
"""

import math
from fractions import Fraction
from typing import NamedTuple


class Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True

    @property
    def sign(self):
        return 1 << self.exponent_bits + self.fraction_bits

    @property
    def bias(self):
        return (1 << self.exponent_bits - 1) - 1

    @property
    def largest(self):
        return self.sign - 1 - (1 << self.fraction_bits if self.has_infinity else 1)

    def decode(self, bits, ftz=False):
        sign, magnitude = -1 if bits & self.sign else 1, bits & self.sign - 1
        if magnitude > self.largest:
            infinite = self.has_infinity and magnitude == self.largest + 1
            return sign * math.inf if infinite else math.nan
        exponent, fraction = divmod(magnitude, 1 << self.fraction_bits)
        if exponent == 0 and (ftz or fraction == 0):
            return sign * 0.0
        significand = fraction + (bool(exponent) << self.fraction_bits)
        scale = max(exponent, 1) - self.bias - self.fraction_bits
        return sign * significand * Fraction(2) ** scale

    def encode(self, value, mode="rn", ftz=False, finite=False):
        """A NaN is encoded with every magnitude bit set."""
        if value != value:
            return self.sign - 1
        sign = self.sign if is_negative(value) else 0
        if value == 0 or abs(value) == math.inf:
            return sign | (self.largest + (not finite) if value else 0)
        value = Fraction(value)
        exponent = value.numerator.bit_length() - value.denominator.bit_length()
        exponent -= abs(value) < Fraction(2) ** exponent
        exponent = max(exponent, 1 - self.bias)
        units = abs(to_integer(value / Fraction(2) ** (exponent - self.fraction_bits), mode))
        magnitude = (exponent + self.bias - 1 << self.fraction_bits) + units
        if magnitude > self.largest:
            inward = mode in ("rz", "rp" if sign else "rm")
            magnitude = self.largest + (not finite and not inward)
        return sign | (0 if ftz and magnitude >> self.fraction_bits == 0 else magnitude)


FORMATS = {
    "f64": Format(11, 52),
    "f32": Format(8, 23),
    "tf32": Format(8, 10),
    "bf16": Format(8, 7),
    "f16": Format(5, 10),
    "e5m2": Format(5, 2),
    "e4m3": Format(4, 3, has_infinity=False),
}


def is_negative(x):
    return math.copysign(1, x) < 0 if isinstance(x, float) else x < 0


def to_integer(x, mode):
    if mode == "rna":
        return math.trunc(x + Fraction(-1 if x < 0 else 1, 2))
    return {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode](x)


def _sign_or_special(x):
    """Stands for x where the other operand is a zero, an infinity or a NaN."""
    return x if isinstance(x, float) else (1.0 if x > 0 else -1.0)


def _any_special(*values):
    return any(isinstance(x, float) for x in values)


def multiply(a, b):
    return _sign_or_special(a) * _sign_or_special(b) if _any_special(a, b) else a * b


def divide(a, b):
    if b == 0:
        return multiply(a, math.copysign(math.inf, b))
    return multiply(a, 1 / b)


def add(a, b, mode="rn"):
    if any(isinstance(x, float) and x != 0 for x in (a, b)):
        return _sign_or_special(a) + _sign_or_special(b)
    if total := Fraction(a) + Fraction(b):
        return total
    negative = is_negative(a) if is_negative(a) == is_negative(b) else mode == "rm"
    return -0.0 if negative else 0.0


def square_root(a):
    """Exact if the root is, and otherwise strictly between the same two doubles as the root."""
    if a < 0 or _any_special(a):
        return math.nan if a < 0 else a
    scaled = int(a * 4**700)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**701)


def saturate(x):
    return min(x, Fraction(1)) if x > 0 else 0.0


def extreme(choose, a, b, keep_nan=False):
    """`min` or `max` with -0 below +0."""
    if a != a or b != b:
        return math.nan if keep_nan else (b if a != a else a)
    return choose(a, b, key=lambda x: (x, not is_negative(x)))
