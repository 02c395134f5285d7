"""The source lines of a program's host code, where its binary has them."""

from __future__ import annotations

import linecache
import struct
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from drywarp.defects import Place
from drywarp.frontends.program.link.channel import HostMemory, MappedFile
from drywarp.frontends.program.status import CudaError
from drywarp.loader.paths import is_system_header

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.context import Thread

_SECONDS = 20
_ET_EXEC = b"\2\0"  # an ELF file whose addresses are those at which it is loaded


class HostCode(NamedTuple):
    """An instruction of a binary, which is looked up only if a finding names it."""

    path: Path
    address: int  # in the process
    base: int  # where the file starts there
    outer: int = 0  # its own caller, if it keeps a frame pointer, as CUDA's C++ wrappers do at -O0


Caller = HostCode | Place | None


class HostLines:
    def __init__(self, host: HostMemory) -> None:
        self._host = host
        self._files: list[MappedFile] = []
        self._places: dict[HostCode, Place | None] = {}

    def caller(self, thread: Thread) -> Caller:
        """Where the thread's current CUDA call comes from."""
        if site := thread.site:
            return _place(site.file, site.line) if site.file and site.line else None
        code = None
        with suppress(CudaError):
            if thread.request:
                frame, after = struct.unpack("<2Q", self._host.read(thread.request.frame, 16))
                if (code := self.code_at(after - 1)) and 0 < frame - thread.request.frame < 4096:
                    (outer,) = struct.unpack("<Q", self._host.read(frame + 8, 8))
                    return code._replace(outer=outer - 1)
        return code

    def code_at(self, address: int) -> HostCode | None:
        if not any(it.first <= address < it.end for it in self._files):
            self._files = list(self._host.mapped_files())
        path = next((it.path for it in self._files if it.first <= address < it.end), None)
        base = min((it.first for it in self._files if it.path == path), default=0)
        return HostCode(path, address, base) if path else None

    def place(self, caller: Caller) -> Place | None:
        if not isinstance(caller, HostCode):
            return caller
        if caller not in self._places:
            self._places[caller] = _look_up(caller)
        return self._places[caller]


def _look_up(code: HostCode) -> Place | None:
    with suppress(OSError, subprocess.SubprocessError):
        with code.path.open("rb") as stream:
            is_fixed = stream.read(18)[16:] == _ET_EXEC
        base = 0 if is_fixed else code.base
        addresses = (hex(it - base) for it in (code.address, code.outer) if it > base)
        command = ["addr2line", "-i", "-e", str(code.path), *addresses]
        printed = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_SECONDS
        )
        for entry in printed.stdout.splitlines():
            file, _, line = entry.partition(" (discriminator")[0].rpartition(":")
            is_generated = file.endswith(".stub.c")
            if not line.isdigit() or not int(line):
                break
            if not is_system_header(file) and not is_generated:
                return _place(file, int(line))
    return None


def _place(file: str, line: int) -> Place:
    return Place(file=file, line=line, source=linecache.getline(file, line).strip()[:200] or None)
