"""One kernel of a linked cubin, as a code object."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from drywarp.loader.code_object import INSTRUCTION_BYTES, CodeObject
from drywarp.loader.cuda import disassembly
from drywarp.loader.cuda.attributes import UNBOUNDED, Attribute, Attributes
from drywarp.loader.cuda.cubin import Cubin, Section, Symbol
from drywarp.loader.cuda.device_runtime import runtime_call
from drywarp.loader.cuda.embedded_ptx import EmbeddedPtx
from drywarp.loader.cuda.expansions import read_expansions
from drywarp.loader.cuda.intents import read_intents
from drywarp.loader.cuda.module_data import read_data
from drywarp.loader.cuda.stack import frame_bytes, has_unbounded_stack
from drywarp.loader.cuda.tensor_memory import tensor_memory_use
from drywarp.loader.cuda.wgmma_lines import with_wgmma_lines
from drywarp.loader.dwarf import Declarations, read_declarations, with_names_and_types
from drywarp.loader.names import name_of
from drywarp.loader.parsing import parsing_binary
from drywarp.loader.paths import is_system_header
from drywarp.loader.source.includes import source_texts
from drywarp.loader.tools import Workspace

_RESERVED_SHARED_BYTES = 1024  # the driver's, at the start of a shared section from sm_90 on
_CALL_OPCODES, _OPCODE_MASK = (0x143, 0x144), 0x1FF  # CALL.ABS and CALL.REL, in any operand form


def read_kernel(
    workspace: Workspace,
    cubin: Cubin,
    symbol: str,
    compiler: str,
    debug: Callable[[], Cubin | None],
    ptx: Path | None = None,
) -> CodeObject:
    """Disassembles the kernel `symbol`, and reads its attributes, data and declarations.

    `debug` returns a cubin with the DWARF of the same source; it is called while nvdisasm runs.
    `ptx` is the source file, if the listing's lines should refer to PTX.
    """
    data = read_data(cubin, symbol)
    sections = reachable_code(cubin, [cubin.kernels[symbol], *data.functions], runtime_call)
    # Another kernel may pass this one a pointer to any function whose address it takes.
    pointed_to = reachable_code(cubin, [*_addressed_functions(cubin)], runtime_call)
    sections += [each for each in pointed_to if each not in sections]
    disassembler = disassembly.start(workspace, cubin, sections, ptx_lines=ptx is not None)

    declared = Declarations(None, {})
    if (debug_cubin := debug()) and debug_cubin.contents(".debug_info"):
        named = {each.name for each in data.variables if not each.name.startswith(("$", "__"))}
        with parsing_binary():
            # pyelftools knows no CUDA relocation, and only addresses would need one.
            dwarf = debug_cubin.elf.get_dwarf_info(relocate_dwarf_sections=False)
            declared = read_declarations(dwarf, symbol, named)

    listing = disassembly.parse(disassembler.output(), sections, ptx)
    listing = with_wgmma_lines(workspace, cubin, listing, ptx)
    code = code_without_data(cubin, symbol, compiler, sections, listing)
    embedded = EmbeddedPtx(cubin)
    intents, shared_variables = read_intents(cubin, embedded, code, sections, listing)
    return replace(
        code,
        intents=intents,
        expansions=read_expansions(embedded, listing),
        shared_variables=shared_variables,
        parameters=with_names_and_types(list(code.parameters), declared),
        constant_banks=data.banks,
        variables=tuple(
            replace(each, type=declared.variables.get(each.name)) for each in data.variables
        ),
        relocations=tuple(data.relocations),
        sources=source_texts(code.user_files),
    )


def code_without_data(
    cubin: Cubin, symbol: str, compiler: str, sections: list[Section], listing: disassembly.Listing
) -> CodeObject:
    """The kernel's code and attributes, without module data, declarations or source text."""
    attributes = Attributes(cubin, symbol)
    files = {place.file: None for each in listing.instructions for place in each.locations}
    stack = attributes.number(Attribute.MIN_STACK_SIZE, 0)
    bounds = attributes.triple(Attribute.MAX_THREADS)
    return CodeObject(
        name=name_of(symbol).name,
        symbol=symbol,
        arch=str(cubin.target),
        compiler=f"{compiler} {cubin.release}" if cubin.release else compiler,
        listing=tuple(listing.instructions),
        labels=listing.labels,
        parameters=tuple(attributes.parameters),
        parameter_base=attributes.parameter_base or len(cubin.contents(f".nv.constant0.{symbol}")),
        # Older cubins keep these two in the header of the code's section.
        registers=attributes.number(Attribute.REGCOUNT, sections[0].info >> 24),
        barriers=attributes.number(Attribute.NUM_BARRIERS, sections[0].flags >> 20 & 0x1F),
        static_shared=_static_shared(cubin, symbol),
        stack=None if stack == UNBOUNDED or has_unbounded_stack(listing) else stack,
        frame=frame_bytes(listing) if stack == UNBOUNDED else stack,
        max_threads=math.prod(bounds) if bounds else None,
        required_block=attributes.triple(Attribute.REQNTID),
        required_cluster=attributes.triple(Attribute.CTA_PER_CLUSTER),
        indirect_targets=_indirect_targets(cubin, sections),
        spill_offsets=listing.spills,
        tensor_memory=tensor_memory_use(
            listing.instructions, {it.name: it.value for it in cubin.symbols}
        ),
        user_files=tuple(file for file in files if not is_system_header(file)),
    )


def reachable_code(
    cubin: Cubin, roots: list[Symbol], is_left_out: Callable[[str], object] = lambda _: False
) -> list[Section]:
    """The sections of `roots` and of the device functions that they refer to, in that order."""
    sections: dict[int, Section] = {}
    for symbol in roots:  # the list grows during the loop
        if symbol.is_device_function and is_left_out(symbol.name):
            continue
        if symbol.section is not None and symbol.section not in sections:
            section = sections[symbol.section] = cubin.sections_by_number[symbol.section]
            referred = (entry.symbol for entry in cubin.relocations(section))
            roots += (each for each in referred if each.kind == "STT_FUNC" and not each.is_kernel)
    return list(sections.values())


def _addressed_functions(cubin: Cubin) -> Iterator[Symbol]:
    """The device functions whose address some code takes, other than to call or return to them."""
    for section in cubin.sections.values():
        for entry in cubin.relocations(section) if section.name.startswith(".text.") else ():
            if entry.symbol.is_device_function and not entry.addend:
                start = entry.offset - entry.offset % INSTRUCTION_BYTES
                opcode = int.from_bytes(section.data[start : start + 2], "little") & _OPCODE_MASK
                if opcode not in _CALL_OPCODES:
                    yield entry.symbol


def _indirect_targets(cubin: Cubin, sections: list[Section]) -> dict[int, tuple[int, ...]]:
    targets = {}
    base = 0
    for section in sections:
        attributes = Attributes(cubin, section.name.removeprefix(".text."))
        for jump, offsets in attributes.indirect_targets():
            targets[base + jump] = tuple(base + offset for offset in offsets)
        base += section.size
    return targets


def _static_shared(cubin: Cubin, symbol: str) -> int:
    section = cubin.sections.get(f".nv.shared.{symbol}")
    reserved = _RESERVED_SHARED_BYTES if cubin.target.sm >= 90 else 0
    return max(section.size - reserved, 0) if section else 0
