"""How a kernel's C++ types relate to NumPy's: what they hold, and which arrays suit them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from drywarp.loader.code_object import CodeObject, DataType

DType = np.dtype[Any]

_INTEGER_NAME = re.compile(r"\b(bool|w?char|short|int|long|unsigned|u?int\d+_t|size_t)\b")


def named_dtype(name: str) -> DType:
    if name not in np.sctypeDict:
        import ml_dtypes  # slow to import, so only kernels with narrow floats pay for it

        narrow: DType = np.dtype(getattr(ml_dtypes, name))
        return narrow
    return np.dtype(name)


def signature(code: CodeObject) -> str:
    """Returns the kernel's declaration, with a size in place of each unknown type."""
    parameters = (
        f"{p.type.name if p.type else f'<{p.size} bytes>'} {p.name or ''}".strip()
        for p in code.parameters
    )
    return f"{code.name}({', '.join(parameters)})"


def wrapped(ctype: DataType) -> DataType | None:
    """Returns a struct's only member if that is a struct or array, as in `thrust::complex`."""
    if len(ctype.fields) == 1 and ctype.fields[0].type.kind in ("struct", "array"):
        return ctype.fields[0].type
    return None


def may_be_enum(ctype: DataType) -> bool:
    """Whether this is an integer type under a name of its own."""
    is_whole = ctype.kind == "scalar" and is_integer(scalar_dtype(ctype))
    return is_whole and not _INTEGER_NAME.search(ctype.name)


def scalar_dtype(ctype: DataType) -> DType:
    """Returns a scalar's dtype. A pointer is a uint64, and an unknown type is raw bytes."""
    if ctype.dtype is not None:
        return named_dtype(ctype.dtype)
    return np.dtype("uint64" if ctype.kind == "pointer" else f"V{ctype.size}")


def storage_dtype(ctype: DataType) -> DType:
    """Returns a dtype with the layout of `ctype`."""
    if ctype.kind == "array" and ctype.element is not None:
        return np.dtype((storage_dtype(ctype.element), (ctype.count,)))
    if ctype.kind != "struct" or not ctype.fields:
        return scalar_dtype(ctype)
    names = [field.name for field in ctype.fields]
    return np.dtype(
        {
            "names": [
                name if name and names.count(name) == 1 else f"{name}#{index}"
                for index, name in enumerate(names)
            ],
            "formats": [storage_dtype(field.type) for field in ctype.fields],
            "offsets": [field.offset for field in ctype.fields],
            "itemsize": ctype.size,
        }
    )


def scalars(dtype: DType, offset: int = 0) -> Iterator[tuple[int, DType]]:
    """Yields the offset and dtype of every scalar in `dtype`. A complex number is two."""
    if dtype.subdtype is not None:
        element = dtype.base
        for start in range(0, dtype.itemsize, element.itemsize or 1):
            yield from scalars(element, offset + start)
    elif dtype.fields is not None:
        for member, start, *_ in dtype.fields.values():
            yield from scalars(member, offset + start)
    elif dtype.kind == "c":
        part = np.empty(0, dtype).real.dtype
        yield from ((offset, part), (offset + part.itemsize, part))
    else:
        yield offset, dtype


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iub"


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name and dtype.names is None  # ml_dtypes' kinds vary


def is_raw(dtype: DType) -> bool:
    return dtype.type is np.void and dtype.names is None


def suits(given: DType, element: DataType | None) -> bool:
    """Whether an array of `given` can be meant as an array of `element`."""
    if element is None:
        return True
    wanted = storage_dtype(element)
    if is_raw(wanted) or (wanted.kind in "iu" and wanted.itemsize == 1):
        return True  # `char*` is C's way to point at anything
    members = {dtype for _, dtype in scalars(wanted)}
    if is_raw(given):  # which is how NumPy loads a saved array of bf16 or fp8
        return any(given.itemsize == dtype.itemsize for dtype in (wanted, *members))
    if given.names is not None and len(members) > 1:
        return _same_layout(given, wanted)
    if given == np.uint8 and len(members) > 1:
        return True  # records that the user packed
    return all(
        any(_can_pass_as(dtype, member, packed=wanted.names is not None) for member in members)
        for dtype in {dtype for _, dtype in scalars(given)}
    )


def _same_layout(given: DType, wanted: DType) -> bool:
    """Whether two records have one size, and agree on the scalars where both have one."""
    if given.itemsize != wanted.itemsize:
        return False
    members: dict[int, list[DType]] = {}  # a union has several at an offset
    for offset, dtype in scalars(wanted):
        members.setdefault(offset, []).append(dtype)
    return all(
        is_raw(dtype) or any(_can_pass_as(dtype, member) for member in members[offset])
        for offset, dtype in scalars(given)
        if offset in members
    )


def _can_pass_as(given: DType, wanted: DType, packed: bool = False) -> bool:
    if given == wanted or is_raw(wanted):
        return True
    if is_integer(given) and is_integer(wanted):
        return given.itemsize == wanted.itemsize
    # Narrow floats travel as bits: in unsigned words, or in vectors such as `int4`.
    if is_float(given) and given.itemsize <= 2:
        storage = wanted.kind == "u" or (packed and wanted.kind == "i")
        return storage and wanted.itemsize >= given.itemsize
    return given.kind == "u" and is_float(wanted) and given.itemsize == wanted.itemsize <= 2
