"""`drywarp profile -- COMMAND` and `drywarp run -- COMMAND`."""

from __future__ import annotations

import re
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from drywarp.cli.options import parse_overrides
from drywarp.cli.output import STDOUT, check_outputs, make_console, print_diagnostic, write_json
from drywarp.cli.request import given_options
from drywarp.errors import Error

if TYPE_CHECKING:
    from drywarp.frontends.program.settings import Settings

LaunchSkip = Annotated[
    int, Option(min=0, metavar="N", help="Of a program: leave so many launches untimed at first.")
]
LaunchCount = Annotated[
    int | None, Option(min=1, metavar="N", help="Of a program: time only so many launches.")
]
Kill = Annotated[bool, Option("--kill", help="End the program after --launch-count launches.")]

_FOR_PROGRAMS = ("launch_skip", "launch_count", "kill")
_FOR_KERNELS = (
    *("grid", "block", "shared", "cluster", "symbols", "defines", "include", "flags"),
    *("carveout", "save"),
)


def command_of(context: typer.Context) -> list[str] | None:
    """What follows `--`. None if the command line names a kernel's file instead."""
    words: list[str] = context.obj
    given = given_options(context)
    command = words[words.index("--") + 1 :] if "--" in words else None
    positional = len(given.get("words", ())) + ("source" in given)
    if command is not None and positional > len(command):
        command = None  # the `--` only ends the options, after a kernel's file
    for parameter in context.command.params:
        if parameter.name in given.keys() & (_FOR_PROGRAMS if command is None else _FOR_KERNELS):
            kind = (
                "a program, which follows --" if command is None else "a kernel's file, without --"
            )
            raise Error(f"{parameter.opts[0]} is for {kind}.")
    if command is None and "source" not in given:
        raise Error(f"Name a kernel's file, or a program: drywarp {context.info_name} -- ./app")
    return command


def run_command(context: typer.Context, command: list[str], profiles: bool) -> None:
    from drywarp.frontends.program.session import run_program

    given = context.params
    json = given["json"]
    if json == STDOUT:
        raise Error("The program has standard output. Give --json the name of a file.")
    check_outputs(json)
    report, status, was_interrupted = run_program(command, _settings(context, profiles))
    if json is not None:
        write_json(json, report.to_json())
    if profiles:
        from drywarp.render.program import print_program

        print_program(report, make_console())
    if was_interrupted:
        raise KeyboardInterrupt
    raise typer.Exit(status)


def _settings(context: typer.Context, profiles: bool) -> Settings:
    from drywarp.cli.launch_progress import LaunchProgress
    from drywarp.device.launch import Options
    from drywarp.frontends.launch_spec.arithmetic import evaluate_count
    from drywarp.frontends.launch_spec.settings import parse_clock
    from drywarp.frontends.program.settings import Settings
    from drywarp.frontends.python.checks import clock_mhz
    from drywarp.machine import find_machine

    given: dict[str, Any] = given_options(context)
    machine = find_machine(context.params["gpu"], parse_overrides(given.get("overrides")))
    if given.get("kill") and "launch_count" not in given:
        raise Error("--kill needs --launch-count, to tell when to end the program.")
    if "kernel" in given and not profiles:
        raise Error("`run` runs all of a program's kernels. --kernel is for `profile`.")
    try:
        kernels = re.compile(given["kernel"].removeprefix("regex:")) if "kernel" in given else None
    except re.error as error:
        raise Error(f"For a program, --kernel takes a regular expression: {error}.") from None
    limit = given.get("max_instructions")
    progress = LaunchProgress() if sys.stderr.isatty() else None
    options = Options(
        progress=progress,
        max_instructions=limit and evaluate_count(limit),
        allow_overread=given.get("allow_overread", False),
        assumes_opt_ins=False,
        exact=given.get("exact", False),
        clock_mhz=clock_mhz(machine, parse_clock(given["clock"])) if "clock" in given else None,
    )
    return Settings(
        machine=machine,
        tell=print_diagnostic,
        during_launch=progress.during if progress else nullcontext,
        options=options,
        profiles=profiles,
        what_if=given.get("what_if", "top"),
        flushes_caches=given.get("cache") == "cold",
        kernels=kernels,
        launch_skip=given.get("launch_skip", 0),
        launch_count=given.get("launch_count"),
        kills=given.get("kill", False),
    )
