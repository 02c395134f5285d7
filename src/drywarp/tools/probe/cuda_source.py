"""Writes probes as a CUDA program that prints their cycles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from drywarp.errors import Unsupported
from drywarp.tools.probe.spec import GROUP, Probe

_TEMPLATE = Path(__file__).with_name("template.cu")
_KERNELS, _TABLE = "// KERNELS\n", "    // TABLE\n"  # its gaps
_BODY = 384  # instructions in a loop: its overhead is small, and it fits the instruction cache
_CHAINS = 8  # of each class, in an independent probe
_REGISTERS = 48  # for chains, of the 64 that a thread of the largest block has


class Recipe(NamedTuple):
    """`template.cu` has a function `step_CLASS` that should compile to one of `opcodes`."""

    opcodes: tuple[str, ...]
    words: int = 1  # of its operand
    start: str = "loaded"  # the function that gives the operand its first value
    since: int = 50  # the architecture


RECIPES = {
    "alu": Recipe(("SHF",)),
    "fp32": Recipe(("FMUL",)),
    "imad": Recipe(("IMAD",)),
    "imad_wide": Recipe(("IMAD",), 2),
    "fp16": Recipe(("HSET2",), since=53),
    "fp64": Recipe(("DMUL",), 2),
    "xu": Recipe(("MUFU",)),
    "convert64": Recipe(("FRND",), 2),
    "shuffle": Recipe(("SHFL",)),
    "shared": Recipe(("LDS",), 1, "in_shared"),
    "tensor": Recipe(("HMMA",), 2, since=75),
    "tensor_fp32": Recipe(("HMMA",), 4, since=75),
}


def writable_classes(arch: str) -> list[str]:
    return [name for name, it in RECIPES.items() if it.since <= int(arch.removeprefix("sm_"))]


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


def passes_a_trip(probe: Probe) -> int:
    """A multiple of the number of chains, so that each trip starts on the same one."""
    return _CHAINS * max(1, _BODY // _CHAINS // max(map(len, probe.streams)))


def chains_of(probe: Probe, stream: Sequence[str]) -> int:
    words = sum(RECIPES[name].words for name in set(stream))
    return 1 if probe.dependent else next(n for n in (_CHAINS, 4, 2) if n * words <= _REGISTERS)


def kernel_lines(probe: Probe, name: str) -> Iterator[tuple[int | None, str]]:
    """Each with the number of the stream whose instructions come from it."""
    yield None, f"// {probe}"
    yield None, f'extern "C" __global__ void __launch_bounds__({32 * probe.warps}, 1)'
    yield None, f"{name}(u32* data, long long* cycles, int trips) {{"
    yield None, f"  Timer timer(data, cycles, {GROUP}, {len(probe.streams)});"
    for number, stream in enumerate(probe.streams):
        rings = {it: "chain" if probe.dependent else f"{it}_chains" for it in stream}
        yield None, f"  if (timer.stream == {number}) {{"
        for ring in dict.fromkeys(rings.values()):
            recipes = [RECIPES[it] for it in rings if rings[it] == ring]
            shape = f"{chains_of(probe, stream)}, {max(it.words for it in recipes)}"
            yield None, f"    Ring<{shape}> {ring}(data, {recipes[0].start});"
        yield None, "    ROLLED for (int trip = 0; trip < trips; ++trip) {"
        yield None, "      " + " ".join(f"{it}.rewind();" for it in dict.fromkeys(rings.values()))
        yield None, f"      UNROLLED for (int pass = 0; pass < {passes_a_trip(probe)}; ++pass) {{"
        for it in stream:
            yield number, f"        step_{it}({rings[it]}.next(), timer.other);"
        yield from ((None, line) for line in ("      }", "    }", "  }"))
    yield from ((None, line) for line in ("}", ""))


def preamble() -> str:
    """What a kernel needs before it."""
    return _TEMPLATE.read_text("utf-8").partition(_KERNELS)[0]


def write_program(probes: Sequence[Probe], arch: str) -> str:
    for probe in probes:
        check_writable(probe, arch)
    kernels = (line for n, it in enumerate(probes) for _, line in kernel_lines(it, f"probe_{n}"))
    table = (
        f'    {{"{it}", probe_{n}, {it.warps}, {passes_a_trip(it)}}},\n'
        for n, it in enumerate(probes)
    )
    template = _TEMPLATE.read_text("utf-8")
    return template.replace(_KERNELS, "\n".join(kernels) + "\n").replace(_TABLE, "".join(table))
