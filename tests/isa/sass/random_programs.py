"""Writes random C++ functions that mean the same on the host and on the GPU.

No expression has undefined behaviour, and no result depends on a NaN's sign or payload.
"""

import random

INTEGERS = [f"{sign}int{size}_t" for sign in ("", "u") for size in (8, 16, 32, 32, 32, 64, 64)]
FLOATS = ["float", "float", "double"]
ARGUMENTS = 6

PRELUDE = """
template <class To, class From> DEVICE To as(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
DEVICE uint64_t bits(float x) { return x == x ? as<uint32_t>(x) : 1; }
DEVICE uint64_t bits(double x) { return x == x ? as<uint64_t>(x) : 1; }
template <class T> DEVICE uint64_t bits(T x) { return x; }
// CUDA 13.5 turns `a > -0.f ? a : -0.f` into a maximum. Adding zero hides which zero won.
template <class T> DEVICE T least(T a, T b) { return (a < b ? a : b) + T(0); }
template <class T> DEVICE T most(T a, T b) { return (a > b ? a : b) + T(0); }
template <class T> DEVICE T divisor(T x) { return x == 0 || x == T(-1) ? 3 : x; }
template <class T, class F> DEVICE T truncated(F x) {
    const F limit = F(uint64_t(1) << (8 * sizeof(T) - 1));
    return x < limit && x > (T(-1) < T(0) ? -limit : F(-1)) ? T(x) : T(7);
}
#if !defined(__CUDACC__) && !defined(__HIP__)
int __popcll(uint64_t x) { return std::popcount(x); }
int __popc(uint32_t x) { return std::popcount(x); }
int __clzll(uint64_t x) { return std::countl_zero(x); }
int __clz(uint32_t x) { return std::countl_zero(x); }
uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }
#endif
"""


class _Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.variables = []  # with their types
        self.counters = []
        self.array = None

    def literal(self, kind):
        rng = self.rng
        if kind in FLOATS:
            scale = 2.0 ** rng.randint(-40, 40)
            value = rng.choice([0.0, 1.0, 0.5, 2.0, 4.0, rng.uniform(0, 9), rng.random() * scale])
            return f"{kind}({value * rng.choice([1, -1])!r})"
        power = 1 << rng.randrange(rng.choice([8, 32, 64]))
        value = rng.choice([rng.randrange(20), power, power - 1, -power, rng.getrandbits(64)])
        return f"{kind}({value % 2**64:#x}ull)"

    def converted(self, text, kind, to):
        if kind in FLOATS and to not in FLOATS:
            return f"truncated<{to}>({text})"
        return text if kind == to else f"{to}({text})"

    def leaf(self, kind):
        rng = self.rng
        if rng.random() < 0.2:
            return self.literal(kind)
        if self.array and rng.random() < 0.1:
            return self.converted(self.element(), self.array, kind)
        known = self.variables + [(name, "int32_t") for name in self.counters]
        alike = [v for v in known if (v[1] in FLOATS) == (kind in FLOATS)]
        return self.converted(*rng.choice(alike if alike and rng.random() < 0.85 else known), kind)

    def element(self):
        return f"array[{self.leaf('uint32_t')} % 8]"

    def expression(self, kind, depth):
        rng = self.rng
        if depth == 0 or rng.random() < 0.1:
            return self.leaf(kind)
        if rng.random() < 0.12:
            other = rng.choice(INTEGERS + 2 * FLOATS)
            return self.converted(self.expression(other, depth - 1), other, kind)
        a, b, c = (self.expression(kind, depth - 1), *(self.leaf(kind) for _ in range(2)))
        if rng.random() < 0.5:
            b = self.expression(kind, depth - 1)
        if rng.random() < 0.08:
            return f"({self.condition(depth - 1)} ? {a} : {b})"
        forms = self.float_forms(a, b, c) if kind in FLOATS else self.integer_forms(kind, a, b, c)
        return f"{kind}({rng.choice([*forms, f'least({a}, {b})', f'most({a}, {b})'])})"

    def float_forms(self, a, b, c):
        rounded = self.rng.choice(["floor", "ceil", "trunc", "rint", "round"])
        return [
            *(f"{a} {operator} {b}" for operator in "++--**/"),
            f"fma({a}, {b}, {c})",
            f"fma(-{a}, {b}, -fabs({c}))",
            f"-{a}",
            f"fabs({a})",
            f"sqrt(fabs({a}))",
            f"{rounded}({a})",
        ]

    def integer_forms(self, kind, a, b, c):
        size, wraps = (64, "uint64_t") if "64" in kind else (32, "uint32_t")
        fixed = self.rng.randrange(1, size)
        shift = self.rng.choice([fixed, f"({b} & {size - 1})"])
        suffix = "ll" if size == 64 else ""
        high = f"__umul64hi({a}, {b})" if size == 64 else f"uint64_t({a}) * uint64_t({b}) >> 32"
        return [
            *(f"{wraps}({a}) {operator} {b}" for operator in "++--**&|^"),
            f"{wraps}({a}) * {b} {self.rng.choice('+-')} {c}",
            f"{wraps}({a}) {self.rng.choice('+-')} {b} - {c}",
            f"{b} {self.rng.choice('+-')} ({wraps}({a}) << {self.rng.randrange(1, 6)})",
            f"({a} & ~{b}) ^ {c}",
            f"{wraps}({a}) << {shift}",
            f"{a} >> {shift}",
            f"{wraps}({a}) << {fixed} | {wraps}({b}) >> {size - fixed}",
            f"{a} {self.rng.choice('/%')} divisor({b})",
            f"{a} < {kind}(0) ? -{wraps}({a}) : {a}",
            f"{self.rng.choice(['__popc', '__clz'])}{suffix}({a})",
            f"{wraps}({a}) + {self.condition(0)}",
            high,
        ]

    def condition(self, depth):
        rng = self.rng
        if depth and rng.random() < 0.35:
            operator = rng.choice(["&&", "||", "!=", "&", "|"])
            return f"({self.condition(depth - 1)} {operator} {self.condition(depth - 1)})"
        if rng.random() < 0.3:
            return f"({self.leaf('uint32_t')} >> {rng.randrange(8)} & 1)"
        kind, relation = (
            rng.choice(INTEGERS + 2 * FLOATS),
            rng.choice(["<", "<=", ">", ">=", "<", ">", "==", "!="]),
        )
        negation, left, right = rng.choice(["", "!"]), self.expression(kind, depth), self.leaf(kind)
        # ptxas 13.5 folds a comparison of `fabs(x)` with a negative literal, forgetting NaN.
        return f"{negation}({left} {relation} {right.replace('(-', '(')})"

    def block(self, depth):
        statements = [self.statement(depth) for _ in range(self.rng.randint(1, 2))]
        return "{\n" + "\n".join(statements) + "\n}"

    def loop(self, depth):
        counter, trips = f"i{len(self.counters)}", self.rng.choice(["3", self.leaf("uint8_t")])
        self.counters.append(counter)
        body = self.block(depth)
        self.counters.pop()
        bounds = f"int32_t {counter} = 0, n = {trips} % 7; {counter} < n; ++{counter}"
        return f"for ({bounds}) {body}"

    def switch(self, depth):
        count = self.rng.randint(2, 7)
        arms = [
            f"case {n}: {self.statement(depth)} {self.rng.choice(['break;', 'break;', ''])}"
            for n in range(count)
        ]
        return f"switch ({self.leaf('uint32_t')} % {count + 1}) {{\n" + "\n".join(arms) + "\n}"

    def statement(self, depth):
        rng = self.rng
        roll = rng.random() if depth else rng.uniform(0.4, 1)
        if roll < 0.18:
            other = f" else {self.block(depth - 1)}" if rng.random() < 0.6 else ""
            return f"if ({self.condition(1)}) {self.block(depth - 1)}{other}"
        if roll < 0.34:
            return self.loop(depth - 1)
        if roll < 0.4:
            return self.switch(0)
        if roll < 0.47:
            exits = ["break", "continue"] if self.counters else []
            leave = rng.choice([*exits, f"return {self.digest()}"])
            return f"if ({self.condition(1)} && {self.condition(0)}) {leave};"
        if roll < 0.57 and self.array:
            return f"{self.element()} = {self.expression(self.array, 1)};"
        name, kind = rng.choice(self.variables)
        value = self.expression(kind, rng.randint(1, 3))
        mixed = f"{name} + {value}" if kind in FLOATS else f"{name} ^ {value}"
        return f"{name} = {rng.choice([value, mixed])};"

    def digest(self):
        text = "uint64_t(0)"
        for name, _ in self.variables:
            text = f"({text} * 33 + bits({name}))"
        return text

    def function(self, name):
        rng = self.rng
        kinds = rng.choice([INTEGERS, INTEGERS + 4 * FLOATS, ["int32_t", "uint32_t", "float"]])
        parameters = ", ".join(f"uint64_t x{n}" for n in range(ARGUMENTS))
        lines = [f"{rng.choice(['DEVICE', 'DEVICE', 'CALLED'])} uint64_t {name}({parameters}) {{"]
        for n in range(ARGUMENTS):
            kind = rng.choice(kinds)
            value = f"{kind}(x{n})"
            if kind in FLOATS:
                word = "uint32_t" if kind == "float" else "uint64_t"
                value = rng.choice([f"as<{kind}>({word}(x{n}))", f"int32_t(x{n}) / {kind}(64)"])
            lines.append(f"{kind} v{n} = {value};")
            self.variables.append((f"v{n}", kind))
        if rng.random() < 0.4:
            kind = rng.choice(kinds)
            lines.append(f"{kind} array[] = {{{', '.join(self.leaf(kind) for _ in range(8))}}};")
            self.array = kind
        lines += [self.statement(2) for _ in range(rng.randint(3, 6))]
        last = f" + bits({self.element()})" if self.array else ""
        return "\n".join([*lines, f"return {self.digest()}{last};", "}"])


def function(seed):
    """Defines `uint64_t f<seed>(uint64_t x0, ...)`, given the macros DEVICE and CALLED."""
    return _Writer(seed).function(f"f{seed}")
