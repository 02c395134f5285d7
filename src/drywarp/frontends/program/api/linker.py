"""Compiling and linking at run time: the `cuLink` calls, and the options that loading shares."""

from __future__ import annotations

import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from drywarp.errors import Unsupported
from drywarp.frontends.program.api.registry import serves
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.gpu.linker import assemble, link
from drywarp.frontends.program.gpu.modules import Image
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import CudaError, Status, require

_SUFFIXES = (".cubin", ".ptx", ".fatbin", ".o", ".a")  # by CUjitInputType
_FLAGS = {
    "MAX_REGISTERS": "-maxrregcount={}",
    "OPTIMIZATION_LEVEL": "-O{}",
    "MIN_CTA_PER_SM": "-minnctapersm={}",
    "MAX_THREADS_PER_BLOCK": "-maxntid={}",
}
_SWITCHES = {"GENERATE_DEBUG_INFO": "-g", "GENERATE_LINE_INFO": "-lineinfo"}
_REFUSED = ("GLOBAL_SYMBOL_COUNT", "LTO", "THREADS_PER_BLOCK", "OVERRIDE_DIRECTIVE_VALUES")


class JitOptions:
    """A call's array of `CUjit_option`, with the array of values, of which some are results."""

    def __init__(self, thread: Thread, count: int, options: Ref, values: Ref) -> None:
        self._host, name_of = thread.context.host, thread.context.declarations.name_of
        self._values: dict[str, int] = {}
        self._places: dict[str, int] = {}
        for index, value in enumerate(values.array(count).tolist()):
            option = Ref(options.memory, options.address + 4 * index, options.dtype).get()
            require(name := name_of("CUjit_option_enum", option))
            name = str(name).removeprefix("CU_JIT_")
            self._values[name] = value if name.endswith("_BUFFER") else value & 0xFFFFFFFF
            self._places[name] = values.address + 8 * index
            if name in _REFUSED and self._values[name]:
                raise Unsupported(f"CU_JIT_{name} is not supported. Leave it out of {thread.call}.")

    @property
    def flags(self) -> list[str]:
        """For ptxas."""
        values = self._values
        flags = [flag.format(values[name]) for name, flag in _FLAGS.items() if name in values]
        flags += [flag for name, flag in _SWITCHES.items() if values.get(name)]
        return [flag for flag in flags if not flag.endswith("=0")]

    @contextmanager
    def logging(self) -> Iterator[None]:
        """Gives the program the errors of the work inside, and how long that took."""
        start, errors = time.perf_counter(), ""
        try:
            yield
        except CudaError as error:
            errors = str(error)
            raise
        finally:
            self._log("INFO", "")
            self._log("ERROR", errors)
            if place := self._places.get("WALL_TIME"):
                self._host.write(place, struct.pack("f", (time.perf_counter() - start) * 1000))

    def _log(self, kind: str, text: str) -> None:
        buffer, size = f"{kind}_LOG_BUFFER", f"{kind}_LOG_BUFFER_SIZE_BYTES"
        if self._values.get(buffer) and self._values.get(size):
            data = text.encode()[: self._values[size] - 1]
            self._host.write(self._values[buffer], data + b"\0")
            self._host.write(self._places[size], struct.pack("Q", len(data)))


@dataclass(eq=False)
class _Link:
    options: JitOptions
    images: list[Image] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)  # in the program's memory


def read_file(thread: Thread, name: str) -> bytes:
    """A relative name starts from the program's own folder."""
    path = Path(f"/proc/{thread.context.host.pid}/cwd", name)
    try:
        require(path.is_file(), Status.FILE_NOT_FOUND)
        return path.read_bytes()
    except OSError:
        raise CudaError(Status.FILE_NOT_FOUND) from None


@serves("cuLinkCreate")
def create(thread: Thread, count: int, options: Ref, values: Ref, out: Ref) -> None:
    out.set(thread.context.handle_of(_Link(JitOptions(thread, count, options, values))))


def _add(thread: Thread, state: _Link, kind: int, data: bytes, options: JitOptions) -> None:
    if kind == len(_SUFFIXES):
        raise Unsupported("cuLink does not take NVVM's IR. Give it PTX or a cubin.")
    require(0 <= kind < len(_SUFFIXES) and data)
    image = Image(data, _SUFFIXES[kind])
    with state.options.logging():
        if image.suffix == ".ptx":
            flags = "-c", *state.options.flags, *options.flags
            image = assemble(data, thread.context.machine.arch, flags)
        elif image.suffix in (".cubin", ".fatbin"):
            require(Image.of(data).suffix == image.suffix, Status.INVALID_IMAGE)
    state.images.append(image)


@serves("cuLinkAddData")
def add_data(
    thread: Thread, handle: int, kind: int, data: int, size: int, _: Ref, count: int, *arrays: Ref
) -> None:
    state, options = thread.context.lookup(handle, _Link), JitOptions(thread, count, *arrays)
    _add(thread, state, kind, thread.context.host.read(data, size), options)


@serves("cuLinkAddFile")
def add_file(thread: Thread, handle: int, kind: int, name: Ref, count: int, *arrays: Ref) -> None:
    state, options = thread.context.lookup(handle, _Link), JitOptions(thread, count, *arrays)
    _add(thread, state, kind, read_file(thread, name.text()), options)


@serves("cuLinkComplete")
def complete(thread: Thread, handle: int, out: Ref, size: Ref) -> None:
    state = thread.context.lookup(handle, _Link)
    require(state.images)
    with state.options.logging():
        cubin = link(state.images, thread.context.machine.arch).data
    require(address := thread.run(thread.services.malloc, len(cubin)), Status.OUT_OF_MEMORY)
    state.outputs.append(address)
    thread.context.host.write(address, cubin)
    out.set(address)
    size.set_if_wanted(len(cubin))


@serves("cuLinkDestroy")
def destroy(thread: Thread, handle: int) -> None:
    for address in thread.context.destroy(handle, _Link).outputs:
        thread.run(thread.services.free, address)
