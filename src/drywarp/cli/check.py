"""`drywarp check`: runs a launch or a program with every check."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

from drywarp.cli import options, program
from drywarp.cli.output import STDOUT, check_outputs, print_diagnostic, write_json
from drywarp.cli.request import make_request
from drywarp.errors import KernelFault

if TYPE_CHECKING:
    from drywarp.report.checks import CheckReport


def command(
    context: Context,
    source: options.SourceOrCommand = None,
    words: options.Words = None,
    gpu: options.Gpu = options.DEFAULT_GPU,
    grid: options.Grid = None,
    block: options.Block = None,
    shared: options.Shared = None,
    cluster: options.Cluster = None,
    symbols: options.Symbols = None,
    kernel: options.KernelName = None,
    defines: options.Defines = None,
    include: options.Includes = None,
    flags: options.Flags = None,
    compiler: options.Compiler = None,
    max_instructions: options.MaxInstructions = None,
    allow_overread: options.AllowOverread = False,
    seed: options.Seed = None,
    nan: Annotated[
        bool, Option("--nan", help="Also find the instructions that make a NaN or an infinity.")
    ] = False,
    suppress: Annotated[
        Path | None,
        Option(
            metavar="FILE", readable=False, help="Known findings, one a line: race reduce.cu:42"
        ),
    ] = None,
    json: options.Json = None,
    sarif: Annotated[
        str | None, Option(metavar="PATH", help="Write SARIF here; - is standard output.")
    ] = None,
) -> None:
    """Find races, uninitialised values and other bugs that a GPU hides.

    \b
        drywarp check reduce.cu n=4096 x=rand:n out=zeros:1 --grid 16 --block 256
        drywarp check -- ./app 4096

    Arguments are written as for `drywarp profile`. The exit status is 1 if anything is found.
    """
    if (command := program.command_of(context)) is not None:
        program.check_targets(command, {"--json": json, "--sarif": sarif})
        report, status = program.check_command(context, command)
    else:
        check_outputs(json, sarif)
        report, status = _check_kernel(context, STDOUT in (json, sarif)), 0
    if json is not None:
        write_json(json, report.to_json())
    if sarif is not None:
        write_json(sarif, report.to_sarif())
    if STDOUT not in (json, sarif):
        print(report)
    raise Exit(1 if report.findings else status)


def _check_kernel(context: Context, keeps_stdout_clear: bool) -> CheckReport:
    from drywarp.cli.launching import prepare, showing_progress
    from drywarp.execute.hazards.memory import defects_of_fault
    from drywarp.report.checks import CheckReport, read_suppressions

    given = {name: context.params[name] for name in ("seed", "nan", "suppress")}
    suppressions = read_suppressions(given["suppress"])
    loaded, binding = prepare(make_request(context))
    try:
        with showing_progress("Checking", keeps_stdout_clear) as progress:
            return loaded.check(*binding.args, **binding.keywords, **given, progress=progress)
    except KernelFault as fault:
        defects = defects_of_fault(fault, loaded.code.name)
        report = CheckReport.of(
            loaded.machine.title, "Checked up to the fault.", defects, (), suppressions
        )
        for warning in report.warnings:
            print_diagnostic("warning", warning)
        return report
