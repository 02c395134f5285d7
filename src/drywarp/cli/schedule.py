"""`drywarp schedule`"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

from typer import Argument, Option

from drywarp.cli import options
from drywarp.cli.output import STDOUT, check_outputs, write_text
from drywarp.errors import Error, suggest
from drywarp.files import note_inputs
from drywarp.text import plural, printable

if TYPE_CHECKING:
    from drywarp.machine.core import Core
    from drywarp.tools.schedule.render_graph import Drawing
    from drywarp.tools.schedule.result import Schedule

T = TypeVar("T")
JSON_FORMAT = 1
DEFAULT_CORE = "simple-core"
_LISTING_SUFFIXES = (".sass", ".txt", ".lst", ".s", ".asm")
_GPU_SUFFIXES = (".cu", ".cuh", ".ptx", ".cubin", ".fatbin", ".sass")
_MAX_DETAILED = 60  # instructions; a longer file gets one row a block unless --block is given


class _Output(NamedTuple):
    """A schedule, and functions that render it, so that only the forms asked for are made."""

    schedule: Schedule
    screen: Callable[[], Iterable[str]]
    blocks_json: Callable[[], list[dict[str, Any]]]
    drawings: Callable[[], list[Drawing]]


def _output_option(flag: str, what: str, *aliases: str) -> Any:
    return Option(flag, *aliases, metavar="PATH", help=f"Write {what} here; - is standard output.")


def command(
    source: Annotated[
        str,
        Argument(
            metavar="FILE",
            help="RISC-V assembly; for a GPU, a kernel or a SASS listing. - is standard input.",
        ),
    ],
    machine: Annotated[
        str | None,
        Option(
            "--machine",
            "--gpu",
            metavar="NAME",
            help="A core, a GPU or a machine file.  [default: simple-core; h100 for CUDA]",
        ),
    ] = None,
    method: Annotated[str, Option(metavar="none|list|optimal", help="How to reorder.")] = "list",
    time_limit: Annotated[
        float, Option(metavar="SECONDS", min=0, help="For `optimal`, over all blocks.")
    ] = 30,
    keep_memory_order: Annotated[
        bool, Option("--keep-memory-order", help="For device registers: no access passes another.")
    ] = False,
    output: Annotated[
        str | None, _output_option("--output", "the scheduled assembly", "-o")
    ] = None,
    block: Annotated[
        list[str] | None,
        Option(metavar="WHICH", help="Show a block, by number, label or function; or `all`."),
    ] = None,
    ready: Annotated[bool, Option("--ready", help="Show the ready list at each step.")] = False,
    mermaid: Annotated[str | None, _output_option("--mermaid", "the graph as Mermaid")] = None,
    dot: Annotated[str | None, _output_option("--dot", "the graph as DOT")] = None,
    kernel: options.KernelName = None,
    defines: options.Defines = None,
    include: options.Includes = None,
    flags: options.Flags = None,
    json: options.Json = None,
) -> None:
    """Reorder RISC-V code for an in-order core, or measure SASS against its bounds.

    \b
        drywarp schedule block.s --machine rocket -o fast.s
        drywarp schedule sgemm.cu --gpu a100
    """
    from drywarp.machine import find_model
    from drywarp.machine.core import Core
    from drywarp.tools.schedule import render_graph as graphs
    from drywarp.tools.schedule.render_riscv import totals_json

    if (method := method.lower()) not in ("none", "list", "optimal"):
        raise Error(f"--method is {method!r:.40}. Choose from none, list, optimal.")
    suffix = Path(source).suffix.lower()
    machine = machine or (options.DEFAULT_GPU if suffix in _GPU_SUFFIXES else DEFAULT_CORE)
    model, outputs = find_model(machine), [output, mermaid, dot, json]
    note_inputs("/dev/stdin" if source == "-" else source)
    check_outputs(*outputs)
    if isinstance(model, Core):
        if suffix in _GPU_SUFFIXES or kernel or defines or include or flags:
            raise Error(f"{model.name} takes RISC-V assembly as it is. For CUDA, name a GPU.")
        result = _schedule_riscv(
            source, model, method, time_limit, keep_memory_order, block or [], ready
        )
    elif output or ready or keep_memory_order or method == "optimal":
        raise Error(
            "SASS is only analysed: -o, --ready and the scheduler's options are for RISC-V."
        )
    else:
        method = "none"
        build_options = kernel, options.parse_defines(defines), include or (), flags or ()
        result = _analyse_sass(source, machine, build_options, block or [])

    head = {"format": JSON_FORMAT, "machine": model.name, "method": method}
    texts: list[Callable[[], str]] = [
        lambda: result.schedule.text,
        lambda: graphs.mermaid(result.drawings()),
        lambda: graphs.dot(result.drawings()),
        lambda: (
            dumps(head | totals_json(result.schedule) | {"blocks": result.blocks_json()}) + "\n"
        ),
    ]
    for target, text in zip(outputs, texts, strict=True):
        if target is not None:
            write_text(target, text())
    if STDOUT not in outputs:
        title = printable(f"{_name(source)} on {model.title}")
        print(title, *result.screen(), *(f"Note: {it}" for it in result.schedule.notes), sep="\n")


def _name(source: str) -> str:
    return "Standard input" if source == "-" else Path(source).name


def _read(source: str) -> str:
    """Reads the input. Bytes that are not UTF-8 are preserved, to be written back unchanged."""
    from drywarp.isa.riscv.blocks import MAX_CHARACTERS

    try:
        with sys.stdin.buffer if source == "-" else Path(source).open("rb") as stream:
            data = stream.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise Error(f"Cannot read {source}: {error.strerror}.") from None
    if len(data) > MAX_CHARACTERS:
        raise Error(f"{source} is over {MAX_CHARACTERS >> 20} MiB. Split it.")
    return data.decode(errors="surrogateescape")


def _select_blocks(
    blocks: Mapping[int, T], wanted: Sequence[str], names: Callable[[T], Iterable[str | None]]
) -> dict[int, T]:
    """The blocks that `--block` names, by number or by one of their `names`."""
    known = {
        number: {str(number), "all", *filter(None, names(it))} for number, it in blocks.items()
    }
    every = {name for each in known.values() for name in each}
    for name in wanted:
        if name not in every:
            hint = suggest(name, (it for it in every if not it.isdigit()), or_list=False)
            raise Error(
                f"There is no block {name!r:.40}. They are 1 to {len(blocks)}. {hint}".strip()
            )
    return {number: it for number, it in blocks.items() if not known[number].isdisjoint(wanted)}


def _schedule_riscv(
    source: str,
    core: Core,
    method: Any,
    seconds: float,
    keep_memory_order: bool,
    wanted: list[str],
    ready: bool,
) -> _Output:
    from drywarp.cli.launching import showing_progress
    from drywarp.tools.schedule import render_riscv as render
    from drywarp.tools.schedule.riscv import schedule_assembly

    text, name = _read(source), _name(source)
    with showing_progress(f"Scheduling {name}"):
        schedule, found = schedule_assembly(text, core, method, seconds, keep_memory_order, name)
    if not found:
        raise Error(f"{name} holds no instructions.")
    blocks = dict(enumerate(found, 1))
    chosen = _select_blocks(
        blocks, wanted or ["all"], lambda it: (it.block.function, it.block.label)
    )
    is_detailed = wanted or ready or len(blocks) == 1 or len(schedule.issue_cycles) <= _MAX_DETAILED

    def screen() -> Iterable[str]:
        if is_detailed:
            for number, it in chosen.items():
                yield from ("", *render.tables(number, it, method, ready))
        else:
            yield from ("", *render.summary(blocks), "", "--block shows a block's cycle tables.")
        if len(blocks) > 1:
            outcome = render.verdict(
                schedule.written_cycles, schedule.cycles, schedule.bound, method
            )
            yield from ("", f"All {plural(len(blocks), 'block')}, once each: {outcome}")

    return _Output(
        schedule,
        screen,
        lambda: [render.block_json(number, it, ready) for number, it in chosen.items()],
        lambda: [render.drawing(*it) for it in chosen.items()],
    )


def _analyse_sass(source: str, gpu: str, build_options: Any, wanted: list[str]) -> _Output:
    from drywarp.cli.launching import showing_progress
    from drywarp.frontends.load import load
    from drywarp.machine import find_nvidia
    from drywarp.tools.schedule import render_sass as render
    from drywarp.tools.schedule.sass import analyse_code, analyse_pasted

    machine, name = find_nvidia(gpu, "schedule"), _name(source)
    with showing_progress(f"Analysing {name}"):
        if source == "-" or Path(source).suffix.lower() in _LISTING_SUFFIXES:
            if any(build_options):
                raise Error("--kernel, -D, -I and --flag need a kernel's file, not a listing.")
            schedule, found = analyse_pasted(_read(source), machine, name)
        else:
            code = load(source, gpu, *build_options).code
            if not code.listing:
                raise Error("A Triton kernel compiles for its arguments. Give its cubin instead.")
            schedule, found = analyse_code(code, machine)
    if not found:
        raise Error(f"{name} holds no instructions.")
    blocks = dict(enumerate(found, 1))
    chosen = _select_blocks(
        blocks, wanted or ["all"], lambda it: [f"{it.instructions[0].offset:#06x}"]
    )

    def screen() -> Iterable[str]:
        if wanted or len(blocks) == 1:
            for number, it in chosen.items():
                yield from ("", *render.tables(number, it))
        else:
            yield from ("", *render.summary(blocks), "", "--block shows a block's instructions.")
        yield ""

    return _Output(
        schedule,
        screen,
        lambda: [render.block_json(*it) for it in chosen.items()],
        lambda: [render.drawing(*it) for it in chosen.items()],
    )
