"""How the vector ALU reads its sources and writes its result: SDWA, DPP, halves and signs."""

from __future__ import annotations

from drywarp.isa.amdgpu.lifters.floats import constant
from drywarp.isa.amdgpu.lifters.forms import FORMS, clamped, compute, narrowed, signed, widened
from drywarp.isa.amdgpu.lifting import Lifting, Words
from drywarp.isa.amdgpu.syntax import Operand
from drywarp.isa.builder import ALL_ONES, Refusal, Source

_PARTS = {  # the first bit, and how many
    "DWORD": (0, 32),
    **{f"WORD_{n}": (16 * n, 16) for n in range(2)},
    **{f"BYTE_{n}": (8 * n, 8) for n in range(4)},
}
_DPP = (
    *("quad_perm", "row_shl", "row_shr", "row_ror", "wave_shl", "wave_shr", "wave_rol"),
    *("wave_ror", "row_mirror", "row_half_mirror", "row_bcast", "row_newbcast"),
)


class Operands:
    """Reads and writes one instruction's operands. The kind "h16" is an f16 that is not widened."""

    def __init__(self, s: Lifting) -> None:
        self._s = s
        self._halves = s.selection("op_sel") if "op_sel" in s.modifiers else []
        self.takes_part: Source = ALL_ONES  # a predicate: the lanes that DPP lets write

    def read(self, number: int, operand: Operand, kind: str) -> Words:
        s = self._s
        *low, word = s.bits(operand, kind)
        if number == 0 and s.variant == "dpp":
            *low, word = self._from_neighbour([*low, word])
        first, bits = self._part(f"src{number}_sel")
        if bits < 32:
            word = s.field(word, first, bits, operand.sign_extended)
        position = 16 * self._halves[number] if self._halves else 0
        if kind == "h16":
            word = s.op("shift_left", word, 16 - position)
            return [s.op("shift_right", signed(s, word, operand.absolute, operand.negated), 16)]
        if kind[1:] in ("16", "24"):
            word = widened(s, word, kind, position)
        elif position:
            raise Refusal("op_sel on a whole word")
        return [*low, signed(s, word, operand.absolute, operand.negated)]

    def write(self, to: Operand, words: Words, kind: str, keeps_half: bool = False) -> None:
        s, old = self._s, self._s.registers(to, len(words))
        words = finished(s, words, kind)
        if kind.endswith("16"):
            words = [narrowed(s, words[0], kind)]
            if keeps_half and s.variant != "sdwa":
                is_high = bool(self._halves) and self._halves[-5]  # the last that was given
                words = [s.insert(old[0], words[0], 16 * is_high, 16)]
        first, bits = self._part("dst_sel")
        unused = s.modifiers.pop("dst_unused", "UNUSED_PAD")
        if bits < 32 and unused == "UNUSED_SEXT":
            words = [s.op("shift_left", s.field(words[0], 0, bits, signed=True), first)]
        elif bits < 32:
            words = [s.insert(old[0] if unused == "UNUSED_PRESERVE" else 0, words[0], first, bits)]
        if self.takes_part != ALL_ONES:
            pairs = zip(words, old, strict=True)
            words = [s.op("select", self.takes_part, *pair) for pair in pairs]
        s.write(to, *words)

    def _part(self, modifier: str) -> tuple[int, int]:
        name = self._s.modifiers.pop(modifier, "DWORD")
        if name not in _PARTS:
            raise Refusal(f"the modifier {modifier}:{name}")
        return _PARTS[name]

    def _from_neighbour(self, words: Words) -> Words:
        s = self._s
        s.flag(*_DPP)
        control = int.from_bytes(s.listed.encoding[4:8], "little") >> 8 & 0x1FF
        rows, banks = s.setting("row_mask"), s.setting("bank_mask")
        mask = sum((rows >> lane // 16 & banks >> lane // 4 % 4 & 1) << lane for lane in range(64))
        taken = [s.emit("gather_neighbours", word, results=2, mode=control) for word in words]
        self.takes_part = ALL_ONES if s.flag("bound_ctrl") else taken[0][1]
        if mask != 2**64 - 1:
            self.takes_part = s.op("and", self.takes_part, s.op("from_mask", mask, mask >> 32))
        return [value for value, _ in taken]


def finished(s: Lifting, words: Words, kind: str) -> Words:
    """Applies the output modifier and the clamp to a result."""
    if kind[0] != "f":
        if kind.endswith("16") and s.flag("clamp"):
            return [clamped(s, words[0], kind, kind[0] == "i" or "sub" in s.opcode)]
        return words
    factor = (s.setting("mul") or 1) / (s.setting("div") or 1)
    if factor != 1:
        words = compute(s, FORMS[f"mul_{kind}"], *words, *constant(factor, kind))
    if not s.flag("clamp"):
        return words
    if kind != "f64":
        return [s.op("saturate_f32", words[0])]
    positive = s.emit("extreme_f64", *words, 0, 0, 0, results=2)
    return s.emit("extreme_f64", *positive, *constant(1, kind), ALL_ONES, results=2)
