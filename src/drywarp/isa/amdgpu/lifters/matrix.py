"""MFMA. `native/ops/mfma.cpp` reads the mode."""

from __future__ import annotations

import re
from typing import NamedTuple

from drywarp.isa.amdgpu.lifting import Lifting, lifts
from drywarp.isa.builder import Refusal, Source
from drywarp.isa.instruction import ProductSize

_TYPES = {"f16": 16, "bf16": 16, "xf32": 32, "fp8": 8, "bf8": 8, "f32": 32, "f64": 64, "i8": 8}
_TYPE = "|".join(_TYPES)
_OPCODE = (
    rf"v_mfma_[fi]\d\d_(4|16|32)x\1x(1|2|4|8|16|32)_?(?:(\d+)b_)?({_TYPE})(?:_(fp8|bf8))?(_1k)?"
)


class Product(NamedTuple):
    """`blocks` products of `side` by `depth` and `depth` by `side`."""

    side: int
    depth: int
    blocks: int
    a: str
    b: str

    @property
    def input_words(self) -> int:
        """Of A in a lane, and as many of B."""
        return self.side * self.depth * self.blocks * _TYPES[self.a] // (64 * 32)

    @property
    def sum_words(self) -> int:
        return self.side**2 * self.blocks // 64 * (1 + (self.a == "f64"))

    @property
    def size(self) -> ProductSize:
        return ProductSize(2 * self.side**2 * self.depth * self.blocks, 512 * self.input_words, 0)

    def passes(self, arch: str) -> int:
        """Of four cycles each, as AMD's matrix instruction calculator has them."""
        passes = 4 if (self.side, self.a) == (4, "f64") else self.side // 2
        is_faster = arch == "gfx942" and self.blocks == 1 and self.a not in ("f32", "f64")
        return passes // 2 if is_faster else passes


def product_of(opcode: str) -> Product | None:
    if not (name := re.fullmatch(_OPCODE, opcode)):
        return None
    side, depth, kind = int(name[1]), int(name[2]), name[4]
    # Before gfx942 a name leaves out the blocks: as many as fill the lanes.
    is_old = re.search(rf"\d{kind}", opcode)
    elements = {"f32": 1, "f64": 1, "bf16": 4 if name[6] else 2}.get(kind, 4)
    blocks = 64 * elements // (side * depth) if is_old else int(name[3] or 1)
    return Product(side, depth, blocks, kind, name[5] or kind) if blocks else None


@lifts(_OPCODE)
def multiply(s: Lifting, _: re.Match[str]) -> None:
    to, a, b, c = s.take(4)
    if not (product := product_of(s.opcode)):
        raise Refusal(f"the opcode {s.opcode}")
    s.uniform = s.unmasked = True
    numbers = list(_TYPES)
    mode = product.side.bit_length() - 3 | product.depth.bit_length() - 1 << 2
    mode |= product.blocks.bit_length() - 1 << 5
    mode |= numbers.index(product.a) << 8 | numbers.index(product.b) << 11
    if product.a != "f64":  # for which the same bits mean something else
        mode |= s.setting("cbsz") << 14 | s.setting("abid") << 17 | s.setting("blgp") << 21
    mode |= (product.a in ("f16", "bf16") and s.flushes_products) << 24
    addends: list[Source] = list(
        s.read(c, "f64" if product.a == "f64" else "f32") if not c.file else ()
    )
    addends = (
        addends * (product.sum_words // len(addends))
        if addends
        else [*s.registers(c, product.sum_words)]
    )
    factors = (word for it in (a, b) for word in s.registers(it, product.input_words))
    s.into(s.registers(to, product.sum_words), "mfma", *factors, *addends, mode=mode)
