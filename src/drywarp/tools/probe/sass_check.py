"""Compiles a probe, and checks in the SASS that the compiler kept its chains."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from drywarp.isa.instruction import Instruction
from drywarp.isa.sass import build_program
from drywarp.loader.build import build
from drywarp.loader.options import parse_options
from drywarp.loader.request import OLDEST_SM, Request, Target
from drywarp.tools.probe import cuda_source
from drywarp.tools.probe.spec import Probe, Stream
from drywarp.tools.probe.timing import Loops
from drywarp.tools.schedule.sass import registers_of

State = Literal["kept", "reordered", "broken"]  # from best to worst
_MAX_OVERHEAD = 0.1  # other instructions (loop control, moves) per instruction of the probe


class SassCheck(NamedTuple):
    """Whether the compiler kept a probe as written, and the loops that it made."""

    state: State
    detail: str
    loops: Loops | None = None  # None if they could not be found


def compiler_target(arch: str) -> str:
    """The nearest architecture that the compiler has."""
    return f"sm_{max(OLDEST_SM, Target.parse(arch).sm)}"


def compile_probe(probe: Probe, arch: str) -> SassCheck:
    """Compiles a probe, finds each stream's loop by its line information, and checks the loops."""
    cuda_source.check_writable(probe, arch)
    source = cuda_source.write_kernel(probe)
    streams = cuda_source.streams_by_line(probe, source)
    with tempfile.TemporaryDirectory(prefix="drywarp-") as folder:
        path = Path(folder, "probe.cu")
        path.write_text(source, "utf-8")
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


def check_loops(probe: Probe, bodies: Sequence[Sequence[Instruction]]) -> SassCheck:
    """Checks each stream's loop body, and returns the worst outcome."""
    if not all(bodies):
        return SassCheck("broken", "its loop is gone")
    checks = [_check(probe, *it) for it in zip(probe.streams, bodies, strict=True)]
    worst = max(checks, key=lambda it: get_args(State).index(it.state))
    return worst._replace(loops=Loops(bodies, cuda_source.passes_per_trip(probe)))


def _check(probe: Probe, stream: Stream, body: Sequence[Instruction]) -> SassCheck:
    asked = list(stream) * cuda_source.passes_per_trip(probe)
    probed = [
        it
        for it in body
        if it.timing_class in stream
        and it.opcode in cuda_source.RECIPES[it.timing_class].opcodes
        and not it.text.startswith(("IMAD.MOV", "IMAD.IADD"))
    ]
    got = [it.timing_class for it in probed]
    for name in dict.fromkeys(stream):
        if got.count(name) != asked.count(name):
            return SassCheck(
                "broken", f"{got.count(name)} of {asked.count(name)} instructions are {name}"
            )
    # The compiler pads with no-ops where a wait is too long for one stall count.
    real = (it for it in body if it.opcode != "NOP" and not it.text.startswith(("@!PT", "@!UPT")))
    others = Counter(it.opcode for it in real) - Counter(it.opcode for it in probed)
    if others.total() > _MAX_OVERHEAD * len(probed):
        ((commonest, _),) = others.most_common(1)
        return SassCheck("broken", f"{others.total()} other instructions, mostly {commonest}")
    expected = (
        1 if probe.dependent else cuda_source.chains_per_class(probe, stream) * len(set(stream))
    )
    if (found := _count_chains(probed)) != expected:
        return SassCheck("broken", f"{found} chains instead of {expected}")
    if got != asked:
        return SassCheck("reordered", "the classes come in another order")
    return SassCheck("kept", "")


def _count_chains(instructions: Sequence[Instruction]) -> int:
    """Counts the instructions that start a dependence chain: they read no unconsumed result."""
    unconsumed: list[set[str]] = []
    starts = 0
    for instruction in instructions:
        writes, reads = registers_of(instruction)
        continued = next((it for it in reversed(unconsumed) if it & set(reads)), None)
        if continued is None:
            starts += 1
        else:
            unconsumed.remove(continued)
        unconsumed = [it for it in unconsumed if not it <= set(writes)] + [set(writes)]
    return starts
