"""Exports a core as an LLVM scheduling model, in TableGen."""

from __future__ import annotations

import re
from collections.abc import Iterator

from drywarp.errors import Unsupported
from drywarp.machine.core import OPERANDS, Core
from drywarp.text import printable


def _camel(name: str) -> str:
    return "".join(word.capitalize() for word in re.findall(r"[A-Za-z0-9]+", name))


def tablegen(core: Core, stub: bool) -> str:
    """Returns the model. `stub` adds a minimal target, with an instruction for each class."""
    names = _Names(core)
    lines = [f"// {printable(core.title)}: a scheduling model exported by drywarp.", ""]
    lines += ['include "llvm/Target/Target.td"', ""] if stub else []
    lines += _model(core, names)
    lines += _stub(core, names) if stub else ()
    return "\n".join([*lines, ""])


class _Names:
    """Makes unique TableGen identifiers for a core's units, SchedWrites and SchedReads."""

    def __init__(self, core: Core) -> None:
        stem = _camel(core.name)
        self.prefix = stem if stem[:1].isalpha() else f"Core{stem}"
        camels = [_camel(unit) for unit in core.units]
        self._units = {
            unit: camel if camel and camels.count(camel) == 1 else f"{camel}_{number}"
            for number, (unit, camel) in enumerate(zip(core.units, camels, strict=True))
        }

    def units(self, *units: str) -> str:
        return f"{self.prefix}Unit" + "_or_".join(sorted(self._units[unit] for unit in units))

    def write(self, name: str) -> str:
        return f"{self.prefix}Write{_camel(name)}"

    def read(self, name: str, operand: int) -> str:
        return f"{self.prefix}Read{_camel(name)}{_camel(OPERANDS[operand])}"


def _model(core: Core, names: _Names) -> Iterator[str]:
    yield f"def {names.prefix}Model : SchedMachineModel {{"
    yield f"  let IssueWidth = {core.width};"
    yield "  let MicroOpBufferSize = 0;"
    if "load" in core.classes:
        yield f"  let LoadLatency = {core.classes['load'].latency};"
    yield from ("  let CompleteModel = 0;", "}", "")
    reads = [(name, operand) for name in core.classes for operand in range(len(OPERANDS))]
    yield from (f"def {names.write(name)} : SchedWrite;" for name in core.classes)
    yield from (f"def {names.read(*read)} : SchedRead;" for read in reads)
    yield from ("", f"let SchedModel = {names.prefix}Model in {{")
    for unit, count in core.units.items():
        yield f"def {names.units(unit)} : ProcResource<{count}> {{ let BufferSize = 0; }}"
    groups = {tuple(sorted(use.units)) for timing in core.classes.values() for use in timing.uses}
    for group in sorted(_resource_groups(groups)):
        yield f"def {names.units(*group)} : ProcResGroup<[{', '.join(map(names.units, group))}]>;"
    for name, timing in core.classes.items():
        units = ", ".join(names.units(*use.units) for use in timing.uses)
        yield f"def : WriteRes<{names.write(name)}, [{units}]> {{"
        yield f"  let Latency = {timing.latency};"
        yield f"  let NumMicroOps = {timing.micro_ops};"
        yield f"  let ReleaseAtCycles = [{', '.join(str(use.cycles) for use in timing.uses)}];"
        yield f"  let RetireOOO = {int(not core.in_order_write_back)};"
        yield "}"
    for read in reads:
        saved = _read_advance(core, *read)
        valid = f", [{', '.join(map(names.write, saved))}]" if saved else ""
        yield f"def : ReadAdvance<{names.read(*read)}, {max(saved.values(), default=0)}{valid}>;"
    yield "}"


def _resource_groups(groups: set[tuple[str, ...]]) -> set[tuple[str, ...]]:
    """The groups of several units, plus their union, since LLVM needs one over any that overlap."""
    groups = {group for group in groups if len(group) > 1}
    return groups | {tuple(sorted({unit for it in groups for unit in it}))} if groups else groups


def _read_advance(core: Core, reader: str, operand: int) -> dict[str, int]:
    """The cycles that forwarding to this operand saves, by the writer's class."""
    saved = {
        writer: cycles
        for writer in core.classes
        if (cycles := core.forwarding.get((writer, reader, operand)))
    }
    if len(set(saved.values())) > 1:
        raise Unsupported(
            f"LLVM allows one amount of forwarding to an operand, but {reader}.{OPERANDS[operand]} "
            f"has {' and '.join(map(str, sorted(set(saved.values()))))} cycles. Keep one."
        )
    return saved


def _stub(core: Core, names: _Names) -> Iterator[str]:
    yield from ("", 'let Namespace = "Stub" in def R0 : Register<"r0">;')
    yield 'def GPR : RegisterClass<"Stub", [i32], 32, (add R0)>;'
    yield "class StubInstruction : Instruction {"
    yield '  let Namespace = "Stub";'
    yield "  let OutOperandList = (outs GPR:$rd);"
    yield f"  let InOperandList = (ins {', '.join(f'GPR:${it}' for it in OPERANDS)});"
    yield "}"
    for name in core.classes:
        reads = ", ".join(names.read(name, operand) for operand in range(len(OPERANDS)))
        yield f"def {name.upper()}_ : StubInstruction, Sched<[{names.write(name)}, {reads}]>;"
    yield "def StubInstrInfo : InstrInfo;"
    yield "def Stub : Target { let InstructionSet = StubInstrInfo; }"
    yield f'def : ProcessorModel<"{names.prefix.lower()}", {names.prefix}Model, []>;'
