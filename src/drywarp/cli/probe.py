"""`drywarp probe`"""

from __future__ import annotations

from collections.abc import Iterator
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from drywarp.cli import options
from drywarp.cli.output import STDOUT, check_outputs, write_json, write_text
from drywarp.errors import Error
from drywarp.text import printable

if TYPE_CHECKING:
    from drywarp.machine.schema import Multiprocessor
    from drywarp.tools.probe.result import ProbeResult
    from drywarp.tools.probe.runner import Runner
    from drywarp.tools.probe.spec import Probe

JSON_FORMAT = 1
MAX_PROBES = 200
_MAX_DIAGRAMS, _DIAGRAM_ROWS = 4, 10


def command(
    classes: Annotated[
        list[str] | None,
        Argument(metavar="CLASS", help="Instruction classes, such as fp32 fp64 xu."),
    ] = None,
    gpus: Annotated[
        list[str] | None,
        Option(
            "--gpu",
            "--machine",
            metavar="NAME",
            help="A GPU or a machine file. Several are hypotheses to compare.  [default: h100]",
        ),
    ] = None,
    probes: Annotated[
        list[str] | None,
        Option("--probe", metavar="PROBE", help="Such as dep:fp32 or 4fp64+12fp32@8. Repeatable."),
    ] = None,
    measured: Annotated[
        Path | None, Option(metavar="CSV", help="Measurements, in columns probe and cycles.")
    ] = None,
    noise: Annotated[
        float, Option(metavar="PERCENT", help="The standard deviation of a measurement.")
    ] = 2,
    compiled: Annotated[
        bool, Option("--compiled", help="Time the compiler's SASS, and not ideal chains.")
    ] = False,
    cuda: Annotated[
        str | None, Option(metavar="PATH", help="Write the probes here as a CUDA program.")
    ] = None,
    json: options.Json = None,
) -> None:
    """Time chains of instructions, or tell hypotheses on a GPU's dispatch apart.

    \b
        drywarp probe fp64 fp32 --gpu v100
        drywarp probe --gpu a.toml --gpu b.toml --cuda probes.cu
        drywarp probe --gpu a.toml --gpu b.toml --compiled --measured measured.csv
    """
    from drywarp.cli.launching import showing_progress
    from drywarp.tools.probe.measurements_csv import read_measurements
    from drywarp.tools.probe.render import as_json
    from drywarp.tools.probe.result import compare, describe
    from drywarp.tools.probe.runner import Runner
    from drywarp.tools.probe.spec import parse_probe

    if not 0 <= noise <= 20:
        raise Error(f"--noise is a percentage from 0 to 20, not {noise:g}.")
    given = list(dict.fromkeys(map(parse_probe, probes or ())))
    if len(given) > MAX_PROBES:
        raise Error(f"Give at most {MAX_PROBES} probes.")
    runner = Runner(_machines(gpus or [options.DEFAULT_GPU]), compiled)
    check_outputs(cuda, json)
    chosen = _classes(runner, classes or [], bool(given), compiled or cuda is not None)
    with showing_progress("Probing"):
        if measured or len(runner.machines) > 1:
            measurements = read_measurements(measured) if measured else []
            result = compare(runner, chosen, given, measurements, noise / 100)
        else:
            result = describe(runner, chosen, given)
        if cuda is not None and not result.probes:
            raise Error("No probe separates any of these, so there is none to write. Give --probe.")
        if compiled or cuda is not None:
            result.checks = {it: runner.compiled(it, runner.arch) for it in result.probes}
    if cuda is not None:
        from drywarp.tools.probe.cuda_source import write_program

        write_text(cuda, write_program(list(result.probes), runner.arch))
    if json is not None:
        head = {"format": JSON_FORMAT, "machines": list(runner.machines), "compiled": compiled}
        write_json(json, dumps(head | as_json(result)))
    if STDOUT not in (cuda, json):
        print(*_screen(runner, result, given, noise / 100), sep="\n")


def _machines(names: list[str]) -> dict[str, Multiprocessor]:
    """The machines by their own names, or by the arguments if two have the same name."""
    from drywarp.machine import find_multiprocessor

    by_argument = {name: find_multiprocessor(name) for name in names}
    if len({it.files[0] for it in by_argument.values()}) < len(names):
        raise Error("One machine is named twice. Give each hypothesis a file of its own.")
    by_name = {it.name: it for it in by_argument.values()}
    return by_name if len(by_name) == len(by_argument) else by_argument


def _classes(runner: Runner, words: list[str], has_probes: bool, in_cuda: bool) -> list[str]:
    from drywarp.tools.probe.cuda_source import writable_classes
    from drywarp.tools.probe.spec import MAX_CLASSES, check_classes, default_classes

    machines = list(runner.machines.values())
    names = list(dict.fromkeys(" ".join(words).lower().replace(",", " ").split()))
    for name in names:
        if set(name) & set(":+/@"):
            raise Error(f"{name!r:.60} is a probe, not a class. Put --probe before it.")
    check_classes(names, machines)
    if len(names) > MAX_CLASSES:
        raise Error(f"Name at most {MAX_CLASSES} classes at a time.")
    if names or has_probes:
        return names
    return [
        it for it in default_classes(machines) if not in_cuda or it in writable_classes(runner.arch)
    ]


def _screen(runner: Runner, result: ProbeResult, given: list[Probe], noise: float) -> Iterator[str]:
    from drywarp.tools.probe import render
    from drywarp.tools.probe.sass_check import compiler_target
    from drywarp.tools.probe.spec import Probe
    from drywarp.tools.probe.timing import first_steps

    machines = list(runner.machines.values())
    subject = machines[0].title if len(machines) == 1 else f"{len(machines)} hypotheses"
    yield printable(f"{'Compiled' if runner.as_compiled else 'Ideal'} chains on {subject}")
    if result.verdicts:
        yield from render.verdicts(result, noise)
    if len(machines) > 1:
        yield from render.separations(result, list(runner.machines), noise)
    else:
        yield from render.one_machine(result, machines[0])
    first_classes = tuple(it.name for it in result.classes[:3])
    drawn = given or ([Probe((first_classes,))] if first_classes else [])
    diagrams = [(probe, machine) for probe in drawn for machine in machines]
    if not runner.as_compiled and 0 < len(diagrams) <= _MAX_DIAGRAMS:
        for probe, machine in diagrams:
            yield from render.diagram(probe, first_steps(machine, probe, _DIAGRAM_ROWS), machine)
        yield f"  {render.LEGEND}"
    if result.checks:
        yield from render.checks(result, target := compiler_target(runner.arch))
        if target != runner.arch:
            yield f"CUDA 13 does not compile for {runner.arch}: look at your own compiler's SASS."
    can_compile = compiler_target(runner.arch) == runner.arch
    if caveats := list(render.caveats(result, runner.as_compiled, can_compile)):
        yield from ("", *(f"Note: {it}" for it in caveats))
