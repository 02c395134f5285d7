"""`drywarp machines`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from drywarp.cli import options
from drywarp.cli.output import STDOUT, check_output, make_console, write_json

if TYPE_CHECKING:
    from drywarp.machine.schema import Machine

JSON_FORMAT = 1


def command(
    name: Annotated[
        list[str] | None, Argument(metavar="NAME", help="A GPU, or a machine file of your own.")
    ] = None,
    json: options.Json = None,
) -> None:
    """List the GPUs, or show one's figures with their grades and sources."""
    import msgspec

    from drywarp.machine import find_machine, machine_names
    from drywarp.render.machine import print_machine, print_machines

    names = [" ".join(name)] if name else machine_names()  # `rtx 4090` needs no quotes
    machines = [find_machine(each) for each in names]
    check_output(json, [file for machine in machines for file in machine.files])
    if json is not None:
        if name:
            body = _summary(machines[0]) | {"figures": dict(sorted(machines[0].figures.items()))}
        else:
            body = {"machines": [_summary(machine) for machine in machines]}
        text = msgspec.json.format(msgspec.json.encode({"format": JSON_FORMAT, **body}))
        write_json(json, text.decode())
    if json == STDOUT:
        return
    if name:
        print_machine(machines[0], make_console())
    else:
        print_machines(machines, make_console())


def _summary(machine: Machine) -> dict[str, Any]:
    return {
        "name": machine.name,
        "title": machine.title,
        "arch": machine.arch,
        "sms": machine.sms,
        "clock_mhz": machine.clock_mhz,
        "l2_bytes": machine.l2.bytes,
        "dram_bytes": machine.dram.bytes,
        "dram_bytes_per_second": machine.dram.bytes_per_second,
    }
