"""Modules and libraries that a program loads itself, as it does NVRTC's output."""

from __future__ import annotations

from pathlib import Path

from drywarp.errors import Error, Unsupported
from drywarp.frontends.program.api.registry import serves
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.gpu.modules import Binary, Image
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import CudaError, Status, require

_LAZY_LOADING = 2


@serves("__cudaInitModule")
def initialize(thread: Thread, fatbin: int) -> int:
    """Host code calls it before it first uses a `__managed__` variable. True is success."""
    thread.context.registry.place_managed(thread)
    return 1


def load_image(thread: Thread, out: Ref, image: Image) -> None:
    binary = Binary(thread.context, image)
    try:
        binary.symbols  # noqa: B018, which reads the image
    except Unsupported:
        raise
    except Error as error:
        status = Status.NO_BINARY_FOR_GPU if "no code to" in str(error) else Status.INVALID_IMAGE
        raise CudaError(status, str(error)) from None
    out.set(thread.context.handle_of(binary))


@serves("cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary")
@serves("cuLibraryLoadData", "cudaLibraryLoadData")
def load_data(thread: Thread, out: Ref, address: int, *options: object) -> None:
    load_image(thread, out, Image.read(thread.context.host, address))


def read_file(thread: Thread, name: str) -> Image:
    """A relative name starts from the program's own folder."""
    try:
        return Image.of(Path(f"/proc/{thread.context.host.pid}/cwd", name).read_bytes())
    except OSError:
        raise CudaError(Status.FILE_NOT_FOUND) from None


@serves("cuModuleLoad", "cuLibraryLoadFromFile", "cudaLibraryLoadFromFile")
def load_file(thread: Thread, out: Ref, name: Ref, *options: object) -> None:
    load_image(thread, out, read_file(thread, name.text()))


@serves("cuModuleUnload", "cuLibraryUnload", "cudaLibraryUnload", survives_faults=True)
def unload(thread: Thread, handle: int) -> None:
    thread.context.destroy(handle, Binary)


@serves("cuModuleGetFunction", "cuLibraryGetKernel", "cudaLibraryGetKernel")
def get_function(thread: Thread, out: Ref, handle: int, name: Ref) -> None:
    binary, symbol = thread.context.lookup(handle, Binary), name.text()
    require(symbol in binary.symbols, Status.NOT_FOUND)
    out.set(thread.context.handle_of(binary.kernel(symbol)))


@serves("cuModuleGetFunctionCount", "cuLibraryGetKernelCount", "cudaLibraryGetKernelCount")
def count_functions(thread: Thread, out: Ref, handle: int) -> None:
    out.set(len(thread.context.lookup(handle, Binary).symbols))


@serves("cuModuleEnumerateFunctions", "cuLibraryEnumerateKernels", "cudaLibraryEnumerateKernels")
def list_functions(thread: Thread, out: Ref, count: int, handle: int) -> None:
    binary = thread.context.lookup(handle, Binary)
    out.set([thread.context.handle_of(binary.kernel(it)) for it in binary.symbols[:count]])


@serves("cuKernelGetFunction", "cudaGetFuncBySymbol", "cudaGetKernel")
def function_of(thread: Thread, out: Ref, handle: int) -> None:
    out.set(thread.context.handle_of(thread.context.kernel(handle)))


@serves("cuFuncGetModule", "cuKernelGetLibrary")
def module_of(thread: Thread, out: Ref, handle: int) -> None:
    out.set(thread.context.handle_of(thread.context.kernel(handle).binary))


@serves("cuLibraryGetModule")
def module_of_library(thread: Thread, out: Ref, handle: int) -> None:
    thread.context.lookup(handle, Binary)
    out.set(handle)


@serves("cuModuleGetGlobal", "cuLibraryGetGlobal", "cudaLibraryGetGlobal")
def get_global(thread: Thread, address: Ref, size: Ref, handle: int, name: Ref) -> None:
    found = thread.context.lookup(handle, Binary).variable(name.text(), Status.NOT_FOUND)
    address.set_if_wanted(found.address)
    size.set_if_wanted(found.size)


@serves("cuModuleGetLoadingMode")
def loading_mode(thread: Thread, out: Ref) -> None:
    out.set(_LAZY_LOADING)
