"""The calls that drywarp's own hooks make from a Python program. Each takes JSON and a number."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import msgspec

from drywarp.frontends.program.api.registry import F, serves
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.libraries.convolution import Convolution
from drywarp.frontends.program.link.declarations import Signature
from drywarp.frontends.program.status import CudaError, Status, require
from drywarp.report.program import Site

T = TypeVar("T")
_FAULT_WAS_OURS = 0x10000


def _serves(name: str) -> Callable[[F], F]:
    return serves(name, survives_faults=True, signature=Signature("i4", ["u8", "u8"]))


def _decoded(thread: Thread, text: int, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(thread.context.host.text(text), type=kind)
    except msgspec.DecodeError as error:
        raise CudaError(Status.INVALID_VALUE, str(error)) from None


@_serves("drywarpConvolve")
def convolve(thread: Thread, text: int, stream: int) -> None:
    thread.enqueue(stream, _decoded(thread, text, Convolution))


@_serves("drywarpSetSite")
def set_site(thread: Thread, text: int, _: int) -> None:
    """Says where the thread's next work comes from."""
    thread.site = _decoded(thread, text, Site)


@_serves("drywarpNoteTensorBytes")
def note_tensor_bytes(thread: Thread, _: int, size: int) -> None:
    thread.context.recorder.note_tensor_bytes(size)


@serves("drywarpHostFault", survives_faults=True, signature=Signature("i4", ["u8"] * 3))
def host_fault(thread: Thread, address: int, writes: int, instruction: int) -> int:
    """`standin.c` makes this call, from its handler of SIGSEGV."""
    checks = thread.context.checks
    return _FAULT_WAS_OURS * bool(
        checks and checks.host_fault(thread, address, bool(writes), instruction)
    )


@_serves("drywarpBeginRegion")
def begin_region(thread: Thread, text: int, _: int) -> None:
    context = thread.context
    region = context.recorder.begin_region(_decoded(thread, text, str), context.clock)
    region.note_memory(context.memory.used + context.memory.managed_bytes)
    thread.state.setdefault("regions", []).append(region)
    context.shared.selection.regions += 1


@_serves("drywarpEndRegion")
def end_region(thread: Thread, _: int, out: int) -> None:
    """Writes the address of the region's report, as JSON. The caller frees that."""
    context = thread.context
    require(thread.state.get("regions"))
    context.shared.selection.regions -= 1
    report = context.recorder.end_region(thread.state["regions"].pop(), context.clock)
    data = msgspec.json.encode(report) + b"\0"
    address = thread.run(thread.services.malloc, len(data))
    context.host.write(address, data)
    context.host.write(out, address.to_bytes(8, "little"))
