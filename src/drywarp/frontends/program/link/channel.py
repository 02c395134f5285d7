"""Our end of `standin.c`: a program's threads, its memory, and pointers into that."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.device.memory import Bytes
from drywarp.frontends.program.status import CudaError, Status, require

REGISTERS = 6  # that pass a call's first words
_REQUEST, _REPLY = struct.Struct(f"{4 + REGISTERS}Q"), struct.Struct(f"{1 + REGISTERS}Q")
_REGISTRATION = struct.Struct("5Q")
_PAGE_BYTES, _MOST_TEXT_BYTES = 4096, 1 << 30
_WORD = (1 << 64) - 1
MOST_CALLBACK_SECONDS = 60.0


class ThreadEnded(Exception):
    """The program's thread has closed its socket."""


class ThreadStuck(Exception):
    """A function of the program's does not return. The message is for the user."""


class Services(NamedTuple):
    """The addresses of the stand-in's functions, which a thread calls on our behalf."""

    malloc: int
    free: int
    map_shared: int
    munmap: int
    print: int
    find_symbol: int
    madvise: int
    guard: int


class Request(NamedTuple):
    name: int  # the address of the call's name
    frame: int  # the return address follows it, and then the arguments that are on the stack
    registrations: int  # the head of their list
    registration_count: int
    registers: tuple[int, ...]


class Registration(NamedTuple):
    kind: str  # "function", "variable", "managed" or "unload"
    fatbin: int
    host_address: int
    name: int


class MappedFile(NamedTuple):
    first: int
    end: int
    path: Path


class HostMemory:
    """The address space of one process. A bad address is CUDA's "invalid value"."""

    def __init__(self, pid: int, memory_file: int, shared_file: int) -> None:
        self.pid, self._file, self.shared_file = pid, memory_file, shared_file
        self._last_registration = self._registrations_read = 0
        # A full check may write-protect memory. This gives our own view of such bytes, or None.
        self.guarded_view: Callable[[int, int], Bytes | None] = lambda *_: None

    def close(self) -> None:
        os.close(self._file)
        os.close(self.shared_file)

    def check(self, address: int, size: int) -> None:
        """Tries both ends of a range, before any memory is set aside for a wild size."""
        self.read(address, 1)
        self.read(address + size - 1, 1)

    def read(self, address: int, size: int) -> bytes:
        if size > _PAGE_BYTES:
            self.check(address, size)
        try:
            data = os.pread(self._file, size, address)
        except (OSError, OverflowError):
            data = b""
        require(len(data) == size)
        return data

    def read_into(self, data: Bytes, address: int) -> None:
        self._transfer(os.preadv, data.data, address)

    def write(self, address: int, data: bytes | Bytes) -> None:
        if (view := self.guarded_view(address, len(data))) is not None:
            view[:] = np.frombuffer(data, np.uint8)
            return
        self._transfer(os.pwritev, memoryview(data), address)  # type: ignore[arg-type]

    def _transfer(self, move: Any, data: memoryview, address: int) -> None:
        while data.nbytes:
            try:
                done = move(self._file, [data], address)
            except (OSError, OverflowError):
                done = 0
            require(done)
            data, address = data[done:], address + done

    def text(self, address: int) -> bytes:
        """The C string there."""
        text = bytearray()
        while len(text) < _MOST_TEXT_BYTES:
            at = address + len(text)
            piece, end, _ = self.read(at, _PAGE_BYTES - at % _PAGE_BYTES).partition(b"\0")
            text += piece
            if end:
                return bytes(text)
        raise CudaError(Status.INVALID_VALUE)

    def mapped_pages(self, address: int, count: int) -> NDArray[np.bool_]:
        """Which of so many pages from an address on are present in the process's page table."""
        with Path(f"/proc/{self.pid}/pagemap").open("rb", buffering=0) as table:
            entries = os.pread(table.fileno(), 8 * count, address // _PAGE_BYTES * 8)
        return np.frombuffer(entries.ljust(8 * count, b"\0"), np.int64) < 0

    def mapped_files(self) -> Iterator[MappedFile]:
        with suppress(OSError):
            for line in Path(f"/proc/{self.pid}/maps").read_text(errors="replace").splitlines():
                span, *fields = line.split(maxsplit=5)
                first, end = (int(it, 16) for it in span.split("-"))
                if fields[-1].startswith("/"):
                    yield MappedFile(first, end, Path(fields[-1]))

    def file_at(self, address: int) -> str:
        """The name of the program or library that is mapped there."""
        found = (it.path.name for it in self.mapped_files() if it.first <= address < it.end)
        return next(found, "the program")

    def new_registrations(self, request: Request) -> Iterator[Registration]:
        while self._registrations_read < request.registration_count:
            before = self._last_registration or request.registrations
            at = self._last_registration = self._entry(before)[-1]
            self._registrations_read += 1
            kind, *fields = self._entry(at)[:-1]
            yield Registration(("function", "variable", "managed", "unload")[kind], *fields)

    def _entry(self, address: int) -> tuple[int, ...]:
        return _REGISTRATION.unpack(self.read(address, _REGISTRATION.size))


class Ref:
    """A typed pointer that a call was given. It is false if it is null."""

    __slots__ = ("address", "dtype", "memory")

    def __init__(self, memory: HostMemory, address: int, dtype: np.dtype[Any]) -> None:
        self.memory, self.address, self.dtype = memory, address, dtype

    def __bool__(self) -> bool:
        return bool(self.address)

    def array(self, count: int) -> NDArray[Any]:
        """A copy of so many elements."""
        data = self.memory.read(self.address, count * self.dtype.itemsize) if count else b""
        return np.frombuffer(bytearray(data), self.dtype)

    def get(self) -> Any:
        """A Python number, or a NumPy record."""
        return self.array(1)[0] if self.dtype.names else self.array(1).item()

    def blank(self) -> Any:
        """A record of zeros, to fill in and `set`."""
        return np.zeros(1, self.dtype)[0]

    def set(self, value: Any) -> None:
        """Writes one element, or several."""
        self.memory.write(self.address, np.asarray(value, self.dtype).tobytes())

    def set_if_wanted(self, value: Any) -> None:
        if self:
            self.set(value)

    def text(self) -> str:
        return os.fsdecode(self.memory.text(self.address))


class Greeting(NamedTuple):
    services: Services
    files: list[int]  # the process's memory, and the file behind its pinned memory
    is_forked: bool  # from a process that had a context


class Channel:
    """The socket of one thread, which waits on it for as long as a call lasts."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def receive_greeting(self) -> Greeting:
        size = 8 * (len(Services._fields) + 1)
        try:
            data, files, _, _ = socket.recv_fds(self.socket, size, 2)
        except OSError:
            raise ThreadEnded from None
        if len(files) != 2 or len(data) != size:
            raise ThreadEnded
        *services, is_forked = memoryview(data).cast("Q")
        return Greeting(Services(*services), files, bool(is_forked))

    @contextmanager
    def in_callback(self) -> Iterator[None]:
        """Limits how long the thread may be silent, since no other is served meanwhile."""
        before = self.socket.gettimeout()
        self.socket.settimeout(MOST_CALLBACK_SECONDS)
        try:
            yield
        finally:
            self.socket.settimeout(before)

    def receive(self) -> Request:
        try:
            words = _REQUEST.unpack(self.socket.recv(_REQUEST.size))
        except TimeoutError:
            raise ThreadStuck(
                f"A host callback has not returned in {MOST_CALLBACK_SECONDS:g} s. drywarp runs it "
                "inside the call that puts it on a stream, so it must not wait for what the "
                "program does after that call."
            ) from None
        except (OSError, struct.error):
            raise ThreadEnded from None
        return Request(words[0], words[1], words[2], words[3], words[4:])

    def send(self, function: int, *arguments: int) -> None:
        """Has the thread call a function. With a `function` of 0, its own call returns."""
        words = [it & _WORD for it in arguments] + [0] * (REGISTERS - len(arguments))
        try:
            self.socket.send(_REPLY.pack(function, *words), socket.MSG_NOSIGNAL)
        except OSError:
            raise ThreadEnded from None
