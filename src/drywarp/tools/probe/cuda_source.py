"""Writes probes as a CUDA program that prints their cycles, by filling in `template.cu`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from drywarp.errors import Unsupported
from drywarp.tools.probe.spec import GROUP_WARPS, Probe

_TEMPLATE = Path(__file__).with_name("template.cu")
_KERNELS, _TABLE = "// KERNELS\n", "    // TABLE\n"  # the template's placeholders
_BODY = 384  # instructions in a loop: they hide its overhead, yet fit the instruction cache
_CHAINS = 8  # independent chains per class, unless the probe is dependent
_REGISTERS = 48  # registers for the chains, out of 64 per thread in the largest block


class Recipe(NamedTuple):
    """How a class is probed. `step_CLASS` in `template.cu` should compile to one of `opcodes`."""

    opcodes: tuple[str, ...]
    words: int = 1  # 32-bit registers in the chained operand
    start: str = "loaded"  # the function that gives the operand its first value
    min_sm: int = 50  # the oldest architecture that has the instruction


RECIPES = {
    "alu": Recipe(("SHF",)),
    "fp32": Recipe(("FMUL",)),
    "imad": Recipe(("IMAD",)),
    "imad_wide": Recipe(("IMAD",), 2),
    "fp16": Recipe(("HSET2",), min_sm=53),
    "fp64": Recipe(("DMUL",), 2),
    "xu": Recipe(("MUFU",)),
    "convert64": Recipe(("FRND",), 2),
    "shuffle": Recipe(("SHFL",)),
    "shared": Recipe(("LDS",), 1, "in_shared"),
    "tensor": Recipe(("HMMA",), 2, min_sm=75),
    "tensor_fp32": Recipe(("HMMA",), 4, min_sm=75),
}


def writable_classes(arch: str) -> list[str]:
    return [name for name, it in RECIPES.items() if it.min_sm <= int(arch.removeprefix("sm_"))]


def check_writable(probe: Probe, arch: str) -> None:
    known = writable_classes(arch)
    for name in probe.classes:
        if name not in known:
            raise Unsupported(
                f"{name} has no probe in CUDA for {arch}. These do: {', '.join(known)}."
            )
    for stream in probe.streams:
        if probe.dependent and len({RECIPES[name].start for name in stream}) > 1:
            raise Unsupported(
                f"{probe} cannot be written in CUDA: a chain of loads needs addresses. Probe them "
                "alone, or without dep:."
            )


def passes_per_trip(probe: Probe) -> int:
    """The unroll count. It is a multiple of the chains, so each trip starts on the same chain."""
    return _CHAINS * max(1, _BODY // _CHAINS // max(map(len, probe.streams)))


def chains_per_class(probe: Probe, stream: Sequence[str]) -> int:
    words = sum(RECIPES[name].words for name in set(stream))
    return 1 if probe.dependent else next(n for n in (_CHAINS, 4, 2) if n * words <= _REGISTERS)


def _kernel_lines(probe: Probe, name: str) -> Iterator[str]:
    yield f"// {probe}"
    yield f'extern "C" __global__ void __launch_bounds__({32 * probe.warps}, 1)'
    yield f"{name}(u32* data, long long* cycles, int trips) {{"
    yield f"  Timer timer(data, cycles, {GROUP_WARPS}, {len(probe.streams)});"
    for number, stream in enumerate(probe.streams):
        rings = {it: "chain" if probe.dependent else f"{it}_chains" for it in stream}
        yield f"  if (timer.stream == {number}) {{"
        for ring in dict.fromkeys(rings.values()):
            recipes = [RECIPES[it] for it in rings if rings[it] == ring]
            shape = f"{chains_per_class(probe, stream)}, {max(it.words for it in recipes)}"
            yield f"    Ring<{shape}> {ring}(data, {recipes[0].start});"
        yield "    ROLLED for (int trip = 0; trip < trips; ++trip) {"
        yield "      " + " ".join(f"{it}.rewind();" for it in dict.fromkeys(rings.values()))
        yield f"      UNROLLED for (int pass = 0; pass < {passes_per_trip(probe)}; ++pass) {{"
        for it in stream:
            yield f"        step_{it}({rings[it]}.next(), timer.other);"
        yield from ("      }", "    }", "  }")
    yield from ("}", "")


def write_kernel(probe: Probe) -> str:
    """Returns a source file with the probe's kernel and no host code."""
    preamble = _TEMPLATE.read_text("utf-8").partition(_KERNELS)[0]
    return preamble + "\n".join(_kernel_lines(probe, "probe"))


def streams_by_line(probe: Probe, source: str) -> dict[int, int]:
    """Maps the line of each `step_` call in `write_kernel`'s source to the index of its stream."""
    lines = (n for n, it in enumerate(source.split("\n"), 1) if it.lstrip().startswith("step_"))
    return {next(lines): number for number, stream in enumerate(probe.streams) for _ in stream}


def write_program(probes: Sequence[Probe], arch: str) -> str:
    for probe in probes:
        check_writable(probe, arch)
    kernels = (line for n, it in enumerate(probes) for line in _kernel_lines(it, f"probe_{n}"))
    table = (
        f'    {{"{it}", probe_{n}, {it.warps}, {passes_per_trip(it)}}},\n'
        for n, it in enumerate(probes)
    )
    template = _TEMPLATE.read_text("utf-8")
    return template.replace(_KERNELS, "\n".join(kernels) + "\n").replace(_TABLE, "".join(table))
