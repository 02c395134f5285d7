"""Converts the kernel arguments of a T1 file to the words of the `profile` command."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from drywarp.errors import Error, Unsupported
from drywarp.frontends.launch_spec import arrays
from drywarp.frontends.launch_spec.request import Word
from drywarp.tools.sweep.expressions import Expression, Names

MAX_GENERATED = 1 << 24
MAX_BYTES = 16 << 30

_TYPE = re.compile(r"(bool|u?int(?:8|16|32|64))|(half|float|double)(2|4|8|16)?")
_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}


class Argument(Struct, rename="pascal"):
    """One entry of a T1 file's `Arguments`."""

    type: str
    memory_type: str
    name: str = ""
    mem_type: str = ""  # in Kernel Tuner, "Constant" also copies it to the symbol of that name
    size: int | str | None = None
    type_size: int | None = None
    fill_type: str = "Constant"
    fill_value: int | float | None = None
    data_source: str = ""
    random_seed: int | None = None


class _Elements(NamedTuple):
    dtype: np.dtype[Any]
    length: int


def evaluate_size(expression: Expression, names: Names) -> int:
    """Evaluates a size and rounds it towards zero, as the tuners do."""
    value = expression(names)
    if not isinstance(value, int | float) or not 0 <= value < 2**63:
        raise Error(f"{expression.text!r:.200} should be a size, but is {value!r:.60}.")
    return int(value)


class Arguments:
    """A T1 file's arguments, sorted into kernel parameters, symbols and dynamic shared memory.

    Random floats are standard normal with `normal` (Kernel Tuner), and otherwise uniform (KTT).
    """

    def __init__(self, arguments: list[Argument], names: Names, folder: Path, normal: bool) -> None:
        self._names, self._folder, self._normal = names, folder, normal
        self.words: list[Word] = []
        self.symbols: list[Word] = []
        self.files: list[Path] = []
        self.shared_bytes = 0
        for number, argument in enumerate(arguments, 1):
            try:
                self._add(argument, number)
            except Error as error:
                raise Error(f"argument {argument.name or number}: {error}") from None

    def _add(self, argument: Argument, number: int) -> None:
        kind = argument.memory_type.strip().lower()
        if kind not in ("scalar", "vector", "local", "symbol"):
            raise Error(f"MemoryType is Scalar, Vector, Local or Symbol, not {kind!r:.40}.")
        if kind == "local":  # dynamic shared memory, which is not a parameter in CUDA
            dtype, count = self._elements(argument)
            self.shared_bytes += count * dtype.itemsize
            return
        if kind == "scalar" or (kind == "symbol" and argument.size is None):
            if argument.fill_value is None:
                raise Error("A scalar needs a FillValue.")
            word = Word(repr(argument.fill_value))
        else:
            word = self._array(argument, number)
        if kind != "symbol":
            self.words.append(word)
        if kind == "symbol" or argument.mem_type.strip().lower() == "constant":
            text = f"{argument.name}={word.text}"
            self.symbols.append(replace(word, text=text, strict=kind == "symbol"))

    def _elements(self, argument: Argument) -> _Elements:
        if argument.size is None:
            raise Error("It needs a Size.")
        size = evaluate_size(Expression(str(argument.size)), self._names)
        name = argument.type.strip()
        if name.lower() == "custom" and (argument.type_size or 0) > 0:
            return _Elements(np.dtype(np.uint8), size * (argument.type_size or 0))
        if not (found := _TYPE.fullmatch(name.lower())):
            raise Error(f"Its Type is {name!r:.40}. Use one such as float, int32 or half2.")
        return _Elements(np.dtype(found[1] or _FLOATS[found[2]]), size * int(found[3] or 1))

    def _array(self, argument: Argument, number: int) -> Word:
        dtype, count = self._elements(argument)
        fill, value = argument.fill_type.strip().lower(), argument.fill_value
        if count * dtype.itemsize > MAX_BYTES:
            raise Error(f"It is over the limit of {MAX_BYTES >> 30} GiB.")
        make: Callable[[], object]
        if fill == "constant":
            return Word(f"full:{count}:{value}:{dtype}" if value else f"zeros:{count}:{dtype}")
        if fill == "generator" and argument.data_source.strip() == "i":
            return Word(f"range:{count}:{dtype}")
        if fill == "random":
            maximum: float | None = 1 if value is None else value
            if self._normal and dtype.kind == "f":
                maximum = None
            seed = number if argument.random_seed is None else abs(argument.random_seed)
            make = partial(_random, count, dtype, maximum, seed)
        elif fill == "generator":
            Expression(argument.data_source).check_names({"i"})
            make = partial(_generated, count, dtype, argument.data_source)
        elif fill == "binaryraw":
            self.files.append(path := self._folder / argument.data_source)
            make = partial(_from_file, count, dtype, path)
        elif fill in ("script", "binaryhdf"):
            make = partial(_refuse, argument.fill_type)  # unless the command line replaces it
        else:
            raise Error(f"There is no FillType {argument.fill_type!r:.40}.")
        return Word(f"@{argument.fill_type}", make=make)


def _random(count: int, dtype: np.dtype[Any], maximum: float | None, seed: int) -> NDArray[Any]:
    kind = "randn" if maximum is None else "rand"
    drawn = np.dtype(np.float32 if dtype.kind == "f" else np.float64)
    values = arrays.make_array(f"{kind}:{count}", drawn, float, seed, 8 * MAX_BYTES)
    return (values if maximum is None else values * maximum).astype(dtype, copy=False)


@lru_cache(maxsize=8)
def _generated(count: int, dtype: np.dtype[Any], text: str) -> NDArray[Any]:
    if count > MAX_GENERATED:
        raise Error(f"A Generator may make {MAX_GENERATED:,} values. Give the array as @FILE.npy.")
    expression = Expression(text)
    try:
        return np.fromiter((expression({"i": i}) for i in range(count)), dtype, count)
    except (OverflowError, TypeError, ValueError) as error:
        raise Error(f"The values of {text!r:.80} are not all {dtype}: {error}.") from None


def _from_file(count: int, dtype: np.dtype[Any], path: Path) -> NDArray[Any]:
    try:
        if not path.is_file() or path.stat().st_size < count * dtype.itemsize:
            raise Error(f"{path} should be a file of {count:,} values of {dtype}.")
        return np.fromfile(path, dtype, count)
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from None


def _refuse(fill: str) -> None:
    raise Unsupported(f"The FillType {fill} is not read. Give the argument as NAME=@FILE.npy.")
