"""Compiles a probe, and checks in the SASS that the compiler kept its chains."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from drywarp.isa.instruction import Instruction
from drywarp.isa.sass import build_program
from drywarp.loader.build import build
from drywarp.loader.options import parse_options
from drywarp.loader.request import OLDEST_SM, Request, Target
from drywarp.tools.probe import cuda_source
from drywarp.tools.probe.spec import Probe, Stream
from drywarp.tools.probe.timing import Loops
from drywarp.tools.schedule.sass import registers_of

State = Literal["kept", "reordered", "broken"]
_OTHERS = 0.1  # instructions allowed for each of the probe's own: loop control, and a few moves


class Compiled(NamedTuple):
    state: State
    detail: str
    loops: Loops | None  # unless they could not be found


def compiler_target(arch: str) -> str:
    """The nearest architecture that the compiler has."""
    return f"sm_{max(OLDEST_SM, Target.parse(arch).sm)}"


def compile_probe(probe: Probe, arch: str) -> Compiled:
    cuda_source.check_writable(probe, arch)
    preamble, lines = cuda_source.preamble(), list(cuda_source.kernel_lines(probe, "probe"))
    streams = {n: it for n, (it, _) in enumerate(lines, preamble.count("\n") + 1) if it is not None}
    with tempfile.TemporaryDirectory(prefix="drywarp-") as folder:
        path = Path(folder, "probe.cu")
        path.write_text(preamble + "\n".join(line for _, line in lines), "utf-8")
        code, _ = build(
            Request.checked(path, compiler_target(arch), None, parse_options({}, (), ()))
        )
    bodies: dict[int | None, Sequence[Instruction]] = {}
    for body in _loops(build_program(code).instructions):
        origins = Counter(streams.get(place.line) for it in body for place in it.locations)
        del origins[None]
        bodies |= {stream: body for stream, _ in origins.most_common(1)}
    return check_loops(probe, [bodies.get(number, ()) for number in range(len(probe.streams))])


def _loops(instructions: Sequence[Instruction]) -> Iterator[Sequence[Instruction]]:
    index = {it.offset: number for number, it in enumerate(instructions)}
    for last, it in enumerate(instructions):
        if it.opcode == "BRA" and it.targets and it.targets[0] < it.offset:
            yield instructions[index[it.targets[0]] : last + 1]


def check_loops(probe: Probe, bodies: Sequence[Sequence[Instruction]]) -> Compiled:
    if not all(bodies):
        return Compiled("broken", "its loop is gone", None)
    checks = [_check(probe, *it) for it in zip(probe.streams, bodies, strict=True)]
    state, detail = max(checks, key=lambda it: ("kept", "reordered", "broken").index(it[0]))
    return Compiled(state, detail, Loops(bodies, cuda_source.passes_a_trip(probe)))


def _check(probe: Probe, stream: Stream, body: Sequence[Instruction]) -> tuple[State, str]:
    asked = list(stream) * cuda_source.passes_a_trip(probe)
    own = [
        it
        for it in body
        if it.timing_class in stream
        and it.opcode in cuda_source.RECIPES[it.timing_class].opcodes
        and not it.text.startswith(("IMAD.MOV", "IMAD.IADD"))
    ]
    got = [it.timing_class for it in own]
    for name in dict.fromkeys(stream):
        if got.count(name) != asked.count(name):
            return "broken", f"{got.count(name)} of {asked.count(name)} instructions are {name}"
    # The compiler pads with instructions that do nothing, where a stall count cannot wait so long.
    at_work = (
        it for it in body if it.opcode != "NOP" and not it.text.startswith(("@!PT", "@!UPT"))
    )
    others = Counter(it.opcode for it in at_work) - Counter(it.opcode for it in own)
    if others.total() > _OTHERS * len(own):
        ((commonest, _),) = others.most_common(1)
        return "broken", f"{others.total()} other instructions, mostly {commonest}"
    expected = 1 if probe.dependent else cuda_source.chains_of(probe, stream) * len(set(stream))
    if (found := _chains(own)) != expected:
        return "broken", f"{found} chains instead of {expected}"
    return ("kept", "") if got == asked else ("reordered", "the classes come in another order")


def _chains(instructions: Sequence[Instruction]) -> int:
    """How many do not continue a chain: they read no result that is still to be used."""
    unused: list[set[str]] = []
    starts = 0
    for instruction in instructions:
        writes, reads = registers_of(instruction)
        continued = next((it for it in reversed(unused) if it & set(reads)), None)
        if continued is None:
            starts += 1
        else:
            unused.remove(continued)
        unused = [it for it in unused if not it <= set(writes)] + [set(writes)]
    return starts
