"""Texture fetches, and surface loads and stores."""

from __future__ import annotations

from collections.abc import Sequence

from drywarp.engine.native import MemoryMode, Space, SurfaceBoundary, TextureGeometry
from drywarp.isa.builder import Refusal, Source
from drywarp.isa.instruction import Constant, Value
from drywarp.isa.sass.lifting import Lifting, integer, is_predicate, lifts
from drywarp.isa.sass.syntax import Operand

_GEOMETRIES = {  # each with its number of coordinates
    "1D": (TextureGeometry.LINE, 1),
    "2D": (TextureGeometry.PLANE, 2),
    "3D": (TextureGeometry.VOLUME, 3),
    "CUBE": (TextureGeometry.CUBE, 3),
}
_BYTES = {"U8": 1, "U16": 2, "32": 4, "64": 8, "128": 16}
_BOUNDARIES = {"IGN": SurfaceBoundary.ZERO, "TRAP": SurfaceBoundary.TRAP}
_BASE_LEVEL = 0xC2000000  # -32.0, which the compiler passes for a fetch with no level of detail
_NO_TILING = (
    "CUDA arrays are timed as pitched memory that is read through L1. Their tiling, and the time "
    "that filtering takes, are not modelled."
)


@lifts("TEX", "TLD", "TLD4")
def fetch(s: Lifting) -> None:
    """The operands are two destinations, sources, the handle, a geometry and a mask of channels."""
    operands = list(s.operands)
    if is_predicate(operands[0]):
        raise Refusal("a fetch from a sparse texture")
    mask = integer(operands.pop()) if operands[-1].kind == "number" else 0xF
    name = operands.pop().text
    layered = name.startswith("ARRAY_")
    geometry, rank = _GEOMETRIES[name.removeprefix("ARRAY_")]
    second_pair, first_pair, *sources = operands
    handle, sources = _uniform_handle(s, sources)
    if handle is None:  # `.B` says that a register has it, and follows a gather's `.B` for blue
        s.modifiers.remove("B")
    channel = s.choice({"R": 0, "G": 1, "B": 2, "A": 3}, 0) if s.opcode == "TLD4" else 0
    has_level = s.opcode == "TEX" and s.flag("LL")
    level: Source = 0 if s.flag("LZ") else _BASE_LEVEL
    if s.opcode == "TLD" and name != "1D":
        raise Refusal(f"a {name} texture fetch with integer coordinates")
    s.flag("NODEP")
    _refuse_unknown_modifiers(s, "SCR")

    words = _source_words(s, sources, layered + rank, (handle is None) + has_level)
    layer = words.pop(0) if layered else 0
    coordinates = [words.pop(0) if axis < rank else 0 for axis in range(3)]
    mode = MemoryMode(space=Space.GLOBAL, geometry=geometry, layered=layered, channel=channel)
    channels = s.emit(
        {"TEX": "texture_sample", "TLD": "texture_fetch", "TLD4": "texture_gather"}[s.opcode],
        words.pop(0) if handle is None else handle,
        *coordinates,
        layer,
        words.pop(0) if has_level else level,
        results=mask.bit_length(),
        mode=mode,
    )
    wanted = [value for number, value in enumerate(channels) if mask >> number & 1]
    s.write(first_pair, *wanted[:2])
    s.write(second_pair, *wanted[2:])
    if s.opcode != "TLD":
        s.assumption = _NO_TILING


def _refuse_unknown_modifiers(s: Lifting, known: str) -> None:
    """Such a modifier may add sources, so it is named before they are counted."""
    if unknown := [it for it in s.modifiers if it != known]:
        raise Refusal(f"the modifier .{unknown[0]} of {s.opcode}")


def _uniform_handle(s: Lifting, operands: Sequence[Operand]) -> tuple[Value | None, list[Operand]]:
    """Splits off a handle in a uniform register, or one given as a constant's bank and word."""
    own = [it for it in operands if it.file == "R"]
    match [it for it in operands if it.file != "R"]:
        case []:
            return None, own
        case [register, *offset] if register.file == "UR" and not any(map(integer, offset)):
            return s.read(register), own
        case [bank, word] if bank.kind == "number":
            return Constant(integer(bank), 4 * integer(word)), own
    raise Refusal(f"this form of a handle in {s.opcode}")


def _source_words(s: Lifting, sources: list[Operand], position: int, others: int) -> list[Source]:
    """The first source has the position's words, unless `.SCR` splits all words evenly."""
    total = position + others
    first = (total + 1) // 2 if s.flag("SCR") else position
    if len(sources) != 1 + (total > first):
        raise Refusal(f"{s.opcode} with {len(sources)} source registers")
    return [*s.read_words(sources[0], first), *s.read_words(sources[-1], total - first)]


@lifts("SULD", "SUST")
def surface(s: Lifting) -> None:
    if not (s.flag("D") and s.flag("BA")):
        raise Refusal("a formatted surface access")
    shapes = {
        f"{it}{suffix}": (it, bool(suffix)) for it in _GEOMETRIES for suffix in ("", "_ARRAY")
    }
    name, layered = s.choice(shapes)
    geometry, rank = _GEOMETRIES[name]
    size = s.choice(_BYTES, 4)
    s.flag("STRONG", "CTA", "SM")
    mode = MemoryMode(
        bytes=size,
        space=Space.GLOBAL,
        geometry=geometry,
        layered=layered,
        boundary=s.choice(_BOUNDARIES, SurfaceBoundary.CLAMP),
    )
    first, second, *rest = s.operands
    data, place = (first, second) if s.opcode == "SULD" else (second, first)
    handle, own = _uniform_handle(s, rest)
    (register,) = place.terms
    words = s.read_words(register, rank + layered)
    coordinates = [words[axis] if axis < rank else 0 for axis in range(3)]
    sources = handle or s.read(own[0]), *coordinates, words[-1] if layered else 0, 0
    count = (size + 3) // 4
    if s.opcode == "SULD":
        s.write(data, *s.emit("surface_load", *sources, results=count, mode=mode))
    else:
        s.emit("surface_store", *sources, *s.read_words(data, count), mode=mode)
    s.assumption = _NO_TILING
