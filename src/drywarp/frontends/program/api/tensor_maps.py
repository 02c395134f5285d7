"""Tensor maps for TMA, checked by the rules of the driver API's reference."""

from __future__ import annotations

import struct

from drywarp.errors import Unsupported
from drywarp.frontends.program.api.attributes import attributes
from drywarp.frontends.program.api.registry import serves
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import CudaError, Status, require

# For each CUtensorMapDataType: the bytes of an element, and the hardware's code for it.
_TYPES = (
    *((1, 0), (2, 1), (4, 2), (4, 3), (8, 4), (8, 5)),
    *((2, 6), (4, 7), (8, 9), (2, 10), (4, 8), (4, 7), (4, 8)),
)
_FIRST_FLOAT, _FIRST_TF32 = 6, 11
_MAP_ALIGNMENT, _ALIGNMENT = 64, 16


def _rule(holds: object, text: str) -> None:
    if not holds:
        raise CudaError(Status.INVALID_VALUE, f"A tensor map's {text}.")


def _check_addresses(thread: Thread, out: Ref, address: int) -> None:
    require(attributes(thread.context.machine)["TENSOR_MAP_ACCESS_SUPPORTED"], Status.NOT_SUPPORTED)
    _rule(out and not out.address % _MAP_ALIGNMENT, "own address must be a multiple of 64")
    _rule(not address % _ALIGNMENT, "globalAddress must be a multiple of 16")


def _check_enum(thread: Thread, enum: str, value: int, modelled: int) -> None:
    """Of the enumerators, the first so many are modelled."""
    name = thread.context.declarations.name_of(f"{enum}_enum", value)
    _rule(name, f"{enum} cannot be {value}")
    if value >= modelled:
        raise Unsupported(f"A tensor map with {name} is not modelled. Choose another {enum}.")


@serves("cuTensorMapEncodeTiled")
def encode_tiled(
    thread: Thread,
    out: Ref,
    data_type: int,
    rank: int,
    address: int,
    extent_array: Ref,
    stride_array: Ref,
    box_array: Ref,
    step_array: Ref,
    interleave: int,
    swizzle: int,
    l2_promotion: int,
    fill: int,
) -> None:
    from drywarp.frontends.python.tensor_map import NAN_FILL, SWIZZLES, TF32, encode_tiled

    _check_addresses(thread, out, address)
    _rule(1 <= rank <= 5, "rank must be 1 to 5")
    _check_enum(thread, "CUtensorMapDataType", data_type, len(_TYPES))
    _check_enum(thread, "CUtensorMapInterleave", interleave, 1)
    _check_enum(thread, "CUtensorMapSwizzle", swizzle, len(SWIZZLES))
    _check_enum(thread, "CUtensorMapL2promotion", l2_promotion, 4)
    _check_enum(thread, "CUtensorMapFloatOOBfill", fill, 2)
    extents, box, steps = (it.array(rank).tolist() for it in (extent_array, box_array, step_array))
    strides = stride_array.array(rank - 1).tolist()
    (element_bytes, code), span = _TYPES[data_type], SWIZZLES[swizzle]
    row = box[0] * element_bytes
    _rule(all(1 <= it <= 1 << 32 for it in extents), "globalDim must be 1 to 2**32")
    are_valid = all(it < 1 << 40 and not it % _ALIGNMENT for it in strides)
    _rule(are_valid, "globalStrides must be multiples of 16 bytes, below 2**40")
    _rule(all(1 <= it <= 256 for it in box), "boxDim must be 1 to 256")
    _rule(all(1 <= it <= 8 for it in steps), "elementStrides must be 1 to 8")
    _rule(not row % _ALIGNMENT, f"box needs rows of a multiple of 16 bytes, not {row}")
    _rule(row <= (span or row), f"box has rows of {row} bytes, over its swizzle of {span}")
    _rule(not fill or data_type >= _FIRST_FLOAT, "NaN fill needs a floating-point type")
    flags = NAN_FILL * fill | TF32 * (data_type >= _FIRST_TF32)
    data = encode_tiled(address, code, extents, strides, box, steps, span, flags)
    out.memory.write(out.address, data)


@serves("cuTensorMapReplaceAddress")
def replace_address(thread: Thread, out: Ref, address: int) -> None:
    _check_addresses(thread, out, address)
    out.memory.write(out.address, struct.pack("Q", address))
