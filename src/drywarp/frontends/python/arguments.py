"""Python values, checked against a kernel's parameters and packed as a driver would pack them."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drywarp.device.geometry import check_geometry
from drywarp.errors import Error, Unsupported, suggest
from drywarp.frontends.python import datatypes
from drywarp.frontends.python.datatypes import DType
from drywarp.frontends.python.placing import POINTER_BYTES, Call, Pointer, Symbol, Unspecified
from drywarp.frontends.python.tensor_map import MAP_BYTES, TensorMap
from drywarp.frontends.python.tensors import span_of, view_tensor
from drywarp.loader.code_object import CodeObject, DataType, Variable
from drywarp.machine.schema import Machine


def bind_call(
    code: CodeObject,
    machine: Machine,
    args: Sequence[object],
    *,
    grid: object,
    block: object,
    shared: int = 0,
    cluster: object = None,
    symbols: Mapping[str, object] | None = None,
    writable: bool,
) -> Call:
    """Binds `args` by position. `writable` says that the kernel's stores will reach the arrays."""
    packer = _Packer(max((p.offset + p.size for p in code.parameters), default=0), writable)
    try:
        _check_count(code, len(args))
        for number, parameter in enumerate(code.parameters):
            ctype = parameter.type or DataType("opaque", "", parameter.size)
            name = parameter.name or f"argument {number + 1}"
            if number < len(args):
                packer.pack(name, parameter.offset, ctype, args[number])
            else:
                packer.put(parameter.offset, parameter.default or b"")
    except Error as error:
        raise Error(f"{error}\nThe kernel is {datatypes.signature(code)}") from None
    contents = []
    for name, value in (symbols or {}).items():
        variable = find_variable(code, name)
        array = symbol_contents(variable, value)
        contents.append(Symbol(variable, array, array.tobytes()))
    launch = check_geometry(code, machine, grid, block, shared, cluster)
    return Call(replace(launch, parameters=bytes(packer.data)), tuple(packer.pointers), contents)


def _check_count(code: CodeObject, given: int) -> None:
    most = len(code.parameters)
    least = max((n for n, it in enumerate(code.parameters, 1) if it.default is None), default=0)
    if not least <= given <= most:
        count = f"{least} to {most}" if least < most else most
        raise Error(f"{code.name} takes {count} argument{'' if count == 1 else 's'}, not {given}.")


def find_variable(code: CodeObject, name: str) -> Variable:
    """Finds the variable with this symbol or source name. A namespace may be left out."""
    found = [v for v in code.variables if name in (v.symbol, v.name)]
    found = found or [v for v in code.variables if v.name.endswith(f"::{name}")]
    if len(found) > 1:
        choices = ", ".join(f"{v.name} ({v.symbol})" for v in found)
        raise Error(f"Several variables are called {name}. Choose from {choices}.")
    if not found:
        hint = suggest(str(name), (v.name for v in code.variables))
        raise Error(
            f"{code.name} has no __device__ or __constant__ variable {name!r}. {hint}".rstrip()
        )
    return found[0]


def symbol_contents(variable: Variable, value: object) -> NDArray[Any]:
    """Returns what to copy to a variable's start. As in cudaMemcpyToSymbol, it may be shorter."""
    name = f"symbol {variable.name}"
    ctype = variable.type or DataType("opaque", "", variable.size)
    array = _as_array(name, value)
    if array is None or ctype.kind == "pointer":
        packer = _Packer(variable.size, writable=False)
        packer.pack(name, 0, ctype, value)
        if packer.pointers:
            raise Unsupported(f"{name} would hold an array's address. Pass it as an argument.")
        return np.frombuffer(packer.data, np.uint8)
    while ctype.kind == "array" and ctype.element is not None:
        ctype = ctype.element
    _check_dtype(name, array.dtype, ctype)
    if array.nbytes > variable.size:
        raise Error(f"{name} holds {variable.size} bytes, but the array has {array.nbytes}.")
    return array


def table_entry(ctype: DataType) -> DataType | None:
    """Returns the type of one entry, if `ctype` can point to a table of pointers."""
    element = ctype.element
    if ctype.kind not in ("pointer", "opaque") or ctype.size != POINTER_BYTES:
        return None
    if element is None or element.dtype in ("int64", "uint64"):  # addresses, cast by the kernel
        return DataType("pointer", "void*", POINTER_BYTES)
    return element if _holds_pointer(element) else None


def _holds_pointer(ctype: DataType) -> bool:
    members = [*(field.type for field in ctype.fields), *filter(None, [ctype.element])]
    return ctype.kind == "pointer" or any(map(_holds_pointer, members))


class _Packer:
    """Bytes laid out as the kernel reads them, and the arrays whose addresses belong in them."""

    def __init__(self, size: int, writable: bool) -> None:
        self.data = bytearray(size)
        self.pointers: list[Pointer] = []
        self.writable = writable

    def pack(self, name: str, offset: int, ctype: DataType, value: object) -> None:
        if isinstance(value, TensorMap):
            self._tensor_map(name, offset, ctype, value)
        elif ctype.kind == "pointer":
            self._pointer(name, offset, ctype, value)
        elif isinstance(value, Mapping) and value and all(isinstance(key, int) for key in value):
            self._by_offset(name, offset, ctype, value)
        elif ctype.kind == "opaque":
            self._untyped(name, offset, ctype, value)
        elif ctype.kind == "scalar" and not isinstance(value, bytes):
            self.put(offset, convert_scalar(name, value, datatypes.scalar_dtype(ctype)).tobytes())
        elif ctype.kind == "struct" and isinstance(value, Mapping):
            self._fields(name, offset, ctype, value)
        elif isinstance(value, list | tuple):
            self._members(name, offset, ctype, value)
        else:
            self.put(offset, _record_bytes(name, ctype, value))

    def put(self, offset: int, data: bytes) -> None:
        self.data[offset : offset + len(data)] = data

    def _pointer(self, name: str, offset: int, ctype: DataType, value: object) -> None:
        if value is None:
            return
        if isinstance(value, Unspecified):
            self.pointers.append(Pointer(name, offset, value))
            return
        if isinstance(value, list | tuple) and (entry := table_entry(ctype)):
            self._table(name, offset, entry, value)
            return
        array = _as_array(name, value)
        if array is None:
            raise Error(
                f"{name} is a pointer: pass a NumPy array, a CPU tensor or None, "
                f"not {_describe(value)}."
            )
        _check_dtype(name, array.dtype, ctype.element)
        if not _is_dense(array):
            raise Error(
                f"{name} is a view that is not contiguous, and a kernel gets only its address. "
                "Pass numpy.ascontiguousarray() of it, or the whole array."
            )
        const = ctype.element is not None and ctype.element.const
        if self.writable and not array.flags.writeable and not const:
            raise Error(f"{name} is read-only, but the kernel may write to it. Pass a copy.")
        self.pointers.append(Pointer(name, offset, array))

    def _table(self, name: str, offset: int, entry: DataType, values: Sequence[object]) -> None:
        """Packs a list as a table in device memory, which holds the addresses of its arrays."""
        table = _Packer(len(values) * entry.size, self.writable)
        for index, value in enumerate(values):
            table.pack(f"{name}[{index}]", index * entry.size, entry, value)
        data = np.frombuffer(table.data, np.uint8)
        self.pointers.append(Pointer(name, offset, data, entries=tuple(table.pointers)))

    def _tensor_map(self, name: str, offset: int, ctype: DataType, value: TensorMap) -> None:
        try:
            encoded = value.encoded()
        except Error as error:
            raise type(error)(f"{name}: {error}") from None
        if ctype.size == MAP_BYTES:
            self.put(offset, encoded)
            self.pointers.append(Pointer(name, offset, span_of(value.array)))
        elif ctype.size == POINTER_BYTES and ctype.kind in ("pointer", "opaque"):
            self.pointers.append(Pointer(name, offset, span_of(value.array), encoded))
        else:
            raise Error(
                f"{name} has {ctype.size} bytes, so it is neither a tensor map ({MAP_BYTES} bytes) "
                "nor a pointer to one."
            )

    def _by_offset(
        self, name: str, offset: int, ctype: DataType, values: Mapping[int, Any]
    ) -> None:
        """Packs a dict by byte offset: raw bytes first, then the values that go over them."""
        for start, value in sorted(values.items(), key=lambda it: not isinstance(it[1], bytes)):
            size = MAP_BYTES if isinstance(value, TensorMap) else POINTER_BYTES
            if isinstance(value, bytes | np.generic):
                size = len(value) if isinstance(value, bytes) else value.nbytes
            elif isinstance(value, int | float):
                raise Error(f"{name}[{start}] needs a size: pass a NumPy scalar.")
            if not 0 <= start <= ctype.size - size:
                raise Error(f"{name} has {ctype.size} bytes, so {size} at {start} do not fit.")
            self.pack(f"{name}[{start}]", offset + start, DataType("opaque", "", size), value)

    def _untyped(self, name: str, offset: int, ctype: DataType, value: object) -> None:
        """Packs a parameter of which only the size is known, going by the value's own type."""
        size = ctype.size
        if isinstance(value, np.ndarray) and value.ndim == 0 and size != POINTER_BYTES:
            value = value[()]
        if value is None or isinstance(value, Unspecified | list) or hasattr(value, "__dlpack__"):
            if size != POINTER_BYTES:
                raise Error(f"{name} has {size} bytes, so it is no pointer. Pass a scalar.")
            self._pointer(name, offset, ctype, value)
        elif isinstance(value, np.generic | bytes):
            self.put(offset, _record_bytes(name, ctype, value))
        elif isinstance(value, int) and size in (1, 2, 4, 8):
            dtype = np.dtype(f"{'i' if value < 0 else 'u'}{size}")
            self.put(offset, convert_scalar(name, value, dtype).tobytes())
        elif isinstance(value, float) and size in (4, 8):
            self.put(offset, convert_scalar(name, value, np.dtype(f"f{size}")).tobytes())
        else:
            raise Error(
                f"{name} has {size} bytes of an unknown type: pass a NumPy scalar of that size, "
                f"not {_describe(value)}."
            )

    def _fields(self, name: str, offset: int, ctype: DataType, values: Mapping[Any, Any]) -> None:
        names = [field.name for field in ctype.fields]
        for key in values:
            if key not in names:
                raise Error(f"{name} has no field {key!r}. {suggest(str(key), names)}".rstrip())
        given = [field for field in ctype.fields if field.name in values]
        for field in ctype.fields:
            # One member of a union stands for the rest, which start where it does.
            if all(other.offset != field.offset for other in given):
                raise Error(f"{name}.{field.name} ({field.type.name}) needs a value.")
        for field in given:
            self.pack(f"{name}.{field.name}", offset + field.offset, field.type, values[field.name])

    def _members(self, name: str, offset: int, ctype: DataType, values: Sequence[object]) -> None:
        if len(values) > 1 and (inner := datatypes.wrapped(ctype)) is not None:
            self._members(name, offset + ctype.fields[0].offset, inner, values)
            return
        if ctype.kind == "array" and (element := ctype.element) is not None:
            members = [(f"[{i}]", i * element.size, element) for i in range(ctype.count)]
        else:
            members = [(f".{field.name}", field.offset, field.type) for field in ctype.fields]
        if len(values) != len(members):
            raise Error(f"{name} ({ctype.name}) has {len(members)} members, not {len(values)}.")
        for (suffix, start, member), value in zip(members, values, strict=True):
            self.pack(name + suffix, offset + start, member, value)


def convert_scalar(name: str, value: Any, dtype: DType) -> np.generic:
    """Converts `value` to `dtype`. Floats are rounded; any other change of value is an error."""
    if (array := _as_array(name, value)) is not None and array.ndim == 0:
        value = array[()]
    whole = isinstance(value, int | np.integer | np.bool_)
    if datatypes.is_integer(dtype):
        if not whole:
            raise Error(f"{name} must be an integer ({dtype}), not {_describe(value)}.")
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not low <= int(value) <= high:
            raise Error(f"{name} is {_describe(value)}, but {dtype} holds {low} to {high}.")
        return dtype.type(int(value))  # type: ignore[no-any-return]
    narrow = isinstance(value, np.generic) and datatypes.is_float(value.dtype)
    if not (whole or narrow or isinstance(value, float)) or not datatypes.is_float(dtype):
        raise Error(f"{name} must be a number ({dtype}), not {_describe(value)}.")
    try:
        with np.errstate(over="ignore"):
            converted: np.generic = dtype.type(value if narrow else float(value))
        fits = math.isfinite(converted.item()) or not math.isfinite(value)
    except OverflowError:
        fits = False
    if not fits:
        raise Error(f"{name} is {_describe(value)}, which is too large for {dtype}.")
    return converted


def _record_bytes(name: str, ctype: DataType, value: object) -> bytes:
    """Returns the bytes of a value that the user laid out: a structured scalar, array or bytes."""
    if not isinstance(value, bytes | np.generic | np.ndarray):
        raise Error(
            f"{name} is a {ctype.name}: pass a structured NumPy scalar, a tuple of its members "
            f"or a dict of its fields, not {_describe(value)}."
        )
    array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
    if array.nbytes != ctype.size:
        hint = " Make its dtype with align=True, as C++ pads it." if array.dtype.names else ""
        if ctype.size == MAP_BYTES and not hint:
            hint = " A tensor map is tensormap:ARRAY:BOX, or a drywarp.TensorMap in Python."
        raise Error(f"{name} has {ctype.size} bytes, but the value has {array.nbytes}.{hint}")
    if not isinstance(value, bytes):
        _check_dtype(name, array.dtype, ctype)
    return array.tobytes()


def _check_dtype(name: str, given: DType, element: DataType | None) -> None:
    if given.hasobject or given.kind in "UT":
        raise Error(f"{name} holds Python objects or text ({given}), not numbers.")
    if not given.isnative:
        raise Error(f"{name} is big-endian. Convert it with .astype(dtype.newbyteorder('=')).")
    if element is not None and not datatypes.suits(given, element):
        wanted = datatypes.storage_dtype(element)
        members = {dtype for _, dtype in datatypes.scalars(wanted)}
        raise Error(
            f"{name} holds {given}, but the kernel reads it as {element.name}, which is "
            f"{members.pop() if len(members) == 1 else wanted}. "
            "Convert it with .astype(), or keep its bits with .view()."
        )


def _as_array(name: str, value: object) -> NDArray[Any] | None:
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    return view_tensor(name, value) if hasattr(value, "__dlpack__") else None


def _is_dense(array: NDArray[Any]) -> bool:
    slowest_first = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    return array.transpose(slowest_first).flags.c_contiguous


def _describe(value: object) -> str:
    if isinstance(value, Unspecified) or hasattr(value, "__dlpack__"):
        return "an array"
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    return str(value) if isinstance(value, np.generic) else reprlib.repr(value)
