"""A linked code object: its functions, its data and what an address in it refers to."""

from __future__ import annotations

import io
import re
from bisect import bisect
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from drywarp.errors import Unsupported
from drywarp.loader.amd.metadata import read_metadata
from drywarp.loader.code_object import Relocation, Variable
from drywarp.loader.names import demangle
from drywarp.loader.source.wrapper import INSTANCE_POINTER
from drywarp.loader.tools import Damaged

_ABS64, _RELATIVE64 = 3, 13  # R_AMDGPU_* relocation types
_SEGMENT_TITLES = {".rodata": "the constant data", ".got": "the table of addresses"}
_INTERNAL_SYMBOL = re.compile(rf"__hip_cuid_|__oclc_|.*\.kd$|{INSTANCE_POINTER}")


class Function(NamedTuple):
    address: int
    size: int
    name: str


class SymbolOffset(NamedTuple):
    symbol: str
    addend: int


class Module:
    """A linked AMD code object, which may hold several kernels."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.elf = ELFFile(io.BytesIO(path.read_bytes()))
        self.metadata = read_metadata(self.elf)

    @cached_property
    def _sections(self) -> list[Any]:
        """The code and data sections that are loaded, sorted by address."""
        loaded = (it for it in self.elf.iter_sections() if it["sh_flags"] & SH_FLAGS.SHF_ALLOC)
        kept = (it for it in loaded if it["sh_type"] in ("SHT_PROGBITS", "SHT_NOBITS"))
        return sorted((it for it in kept if it["sh_size"]), key=lambda it: it["sh_addr"])

    @cached_property
    def symbols(self) -> dict[str, Any]:
        """The symbols that the module defines, by name."""
        tables = (it for it in self.elf.iter_sections() if isinstance(it, SymbolTableSection))
        found = (symbol for table in tables for symbol in table.iter_symbols())
        return {it.name: it for it in found if it.name and isinstance(it["st_shndx"], int)}

    @cached_property
    def functions(self) -> list[Function]:
        """The functions, sorted by address. One that states no size extends to the next."""
        named = {
            it["st_value"]: it
            for it in self.symbols.values()
            if it["st_info"]["type"] == "STT_FUNC"
        }
        starts, functions = sorted(named), []
        for start, after in zip(starts, [*starts[1:], 1 << 64], strict=False):
            section = self.section_at(start)
            room = min(after, section["sh_addr"] + section["sh_size"]) - start
            size = min(named[start]["st_size"] or room, room)
            functions.append(Function(start, size, named[start].name))
        return functions

    def function_at(self, address: int) -> Function | None:
        at = bisect(self.functions, address, key=lambda function: function.address) - 1
        found = self.functions[at] if at >= 0 else None
        return found if found and address < found.address + found.size else None

    def section_at(self, address: int) -> Any:
        """The section nearest to `address`, since code may point just outside an array."""

        def distance(section: Any) -> int:
            start: int = section["sh_addr"]
            return max(start - address, address - start - int(section["sh_size"]) + 1, 0)

        return min(self._sections, key=distance)

    def file_offset(self, address: int) -> int:
        section = self.section_at(address)
        return int(section["sh_offset"] + address - section["sh_addr"])

    def read(self, address: int, size: int) -> bytes:
        self.elf.stream.seek(self.file_offset(address))
        return bytes(self.elf.stream.read(size))

    def symbolize(self, address: int) -> SymbolOffset:
        """The function, variable or else section that `address` lies in."""
        if function := self.function_at(address):
            return SymbolOffset(function.name, address - function.address)
        section = self.section_at(address)
        for variable in self.variables:
            addend = address - section["sh_addr"] - variable.offset
            if variable.segment == section.name and 0 <= addend < variable.size:
                return SymbolOffset(variable.symbol, addend)
        return SymbolOffset(section.name, address - section["sh_addr"])

    @cached_property
    def segments(self) -> list[Variable]:
        data = (it for it in self._sections if not it["sh_flags"] & SH_FLAGS.SHF_EXECINSTR)
        return [
            Variable(
                it.name,
                _SEGMENT_TITLES.get(it.name, "the kernel's variables"),
                it["sh_size"],
                b"" if it["sh_type"] == "SHT_NOBITS" else it.data()[: it["sh_size"]],
            )
            for it in data
        ]

    @cached_property
    def variables(self) -> list[Variable]:
        found, segments = [], {segment.symbol for segment in self.segments}
        for name, symbol in self.symbols.items():
            if symbol["st_info"]["type"] != "STT_OBJECT" or _INTERNAL_SYMBOL.match(name):
                continue
            section = self.section_at(symbol["st_value"])
            offset, size = symbol["st_value"] - section["sh_addr"], symbol["st_size"]
            if section.name not in segments or not 0 <= offset <= section["sh_size"] - size:
                raise Damaged("a variable lies outside its section")
            found.append(Variable(name, demangle(name), size, offset=offset, segment=section.name))
        return found

    @cached_property
    def relocations(self) -> list[Relocation]:
        table, found = self.elf.get_section_by_name(".rela.dyn"), []
        if not isinstance(table, RelocationSection):
            return []
        symbols: Any = self.elf.get_section(table["sh_link"])
        for entry in table.iter_relocations():
            kind, addend = entry["r_info_type"], entry["r_addend"]
            if kind not in (_ABS64, _RELATIVE64):
                raise Unsupported(f"A relocation of type {kind} is not modelled.")
            name = symbols.get_symbol(entry["r_info_sym"]).name
            if kind == _RELATIVE64 or name in self.symbols:
                base = self.symbols[name]["st_value"] if kind == _ABS64 else 0
                name, addend = self.symbolize(base + addend)
            section = self.section_at(entry["r_offset"])
            offset = entry["r_offset"] - section["sh_addr"]
            is_code = section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
            if is_code or not 0 <= offset <= section["sh_size"] - 8:
                raise Damaged("a relocation lies outside the data")
            found.append(Relocation(section.name, offset, 8, name, addend))
        return found

    @property
    def compiler(self) -> str:
        comment = self.elf.get_section_by_name(".comment")
        text = comment.data() if comment else b""
        match = re.search(rb"((?:AMD )?clang) version (\d[\d.]*)", text)
        return b" ".join(match.groups()).decode() if match else "AMD code object"
