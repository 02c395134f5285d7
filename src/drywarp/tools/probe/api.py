"""The public function `drywarp.probe`."""

from __future__ import annotations

from drywarp.errors import Error
from drywarp.frontends.python.checks import PathOrName, gpu_name
from drywarp.machine import find_multiprocessor
from drywarp.tools.probe.runner import Runner
from drywarp.tools.probe.spec import parse_probe
from drywarp.tools.probe.timing import Timed


def probe(chain: str, gpu: PathOrName, *, compiled: bool = False) -> Timed:
    """Times a probe such as "dep:fp32" or "4fp64+12fp32@8" in its steady state."""
    if not isinstance(chain, str):
        raise Error(f'A probe is named by text, such as "dep:fp32", not by {chain!r:.40}.')
    machine = find_multiprocessor(gpu_name(gpu))
    return Runner({machine.name: machine}, compiled).time(machine.name, parse_probe(chain))
