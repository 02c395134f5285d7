"""A cubin's data as one kernel sees it: constant banks, variables and the addresses in them."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator
from typing import NamedTuple

from drywarp.errors import Unsupported
from drywarp.loader.code_object import Relocation, Variable
from drywarp.loader.cuda.cubin import Cubin, ElfRelocation, Section, Symbol
from drywarp.loader.cuda.device_runtime import descriptor_of
from drywarp.loader.names import demangle
from drywarp.loader.source.wrapper import INSTANCE_POINTER
from drywarp.loader.tools import Damaged

_GLOBAL_SECTIONS = (".nv.global", ".nv.global.init")
# The keys are R_CUDA_32, R_CUDA_64, R_CUDA_G32, R_CUDA_G64 and R_CUDA_FUNC_DESC_64.
_ADDRESS_BYTES = {1: 4, 2: 8, 3: 4, 4: 8, 35: 8}
_GENERIC = (3, 4)


class ModuleData(NamedTuple):
    """The data that a driver sets up when it loads a module."""

    banks: dict[int, bytes]
    variables: list[Variable]
    relocations: list[Relocation]
    functions: list[Symbol]  # device functions whose addresses the data holds


def read_data(cubin: Cubin, kernel: str) -> ModuleData:
    """Reads the module's variables and constant banks, and the banks private to `kernel`."""
    data = ModuleData({}, [], [], [])
    bank_name = re.compile(rf"\.nv\.constant([1-9]\d*)(\.{re.escape(kernel)})?")
    for section in cubin.sections.values():
        match = bank_name.fullmatch(section.name)
        if not match and section.name not in _GLOBAL_SECTIONS:
            continue
        bank = int(match[1]) if match else None
        if bank is not None:
            data.banks[bank] = section.data
        symbols = _objects(cubin, section)
        data.variables.extend(_variables(symbols, section, bank))
        for entry in cubin.relocations(section):
            relocation = _relocation(entry, section, bank, symbols)
            if INSTANCE_POINTER in (relocation.place, relocation.symbol):
                continue
            data.relocations.append(relocation)
            if entry.symbol.is_device_function:
                data.functions.append(entry.symbol)
    return data


def instance_symbol(cubin: Cubin) -> str | None:
    """The symbol of the kernel that the wrapper's `INSTANCE_POINTER` points to."""
    for symbol in cubin.symbols:
        if symbol.name == INSTANCE_POINTER and symbol.section is not None:
            for entry in cubin.relocations(cubin.sections_by_number[symbol.section]):
                if entry.offset == symbol.value and entry.symbol.is_kernel:
                    return entry.symbol.name
    return None


def _objects(cubin: Cubin, section: Section) -> list[Symbol]:
    symbols = (symbol for symbol in cubin.symbols if symbol.section == section.number)
    objects = (symbol for symbol in symbols if symbol.kind == "STT_OBJECT")
    return sorted(objects, key=lambda symbol: (symbol.value, symbol.size))


def _variables(symbols: list[Symbol], section: Section, bank: int | None) -> Iterator[Variable]:
    for symbol in symbols:
        if symbol.value + symbol.size > section.size:
            raise Damaged("a variable lies outside its section")
        name = demangle(symbol.name)
        if bank is not None:
            yield Variable(symbol.name, name, symbol.size, bank=bank, offset=symbol.value)
        elif symbol.name != INSTANCE_POINTER:
            initial = section.data[symbol.value : symbol.value + symbol.size]
            yield Variable(symbol.name, name, symbol.size, initial)


def _relocation(
    entry: ElfRelocation, section: Section, bank: int | None, symbols: list[Symbol]
) -> Relocation:
    if not (size := _ADDRESS_BYTES.get(entry.kind)):
        raise Unsupported(
            f"The code's data refers to {demangle(entry.symbol.name)} by a relocation of type "
            f"{entry.kind}, which is not modelled."
        )
    if entry.offset + size > section.size:
        raise Damaged("a relocation lies outside its section")
    addend = entry.addend
    if addend is None:
        addend = int.from_bytes(section.data[entry.offset :][:size], "little", signed=True)
    name = descriptor_of(entry.symbol.name) if entry.symbol.is_kernel else entry.symbol.name
    target = name, addend, entry.kind in _GENERIC
    if bank is not None:
        return Relocation(bank, entry.offset, size, *target)
    holder = symbols[bisect.bisect(symbols, entry.offset, key=lambda symbol: symbol.value) - 1]
    return Relocation(holder.name, entry.offset - holder.value, size, *target)
