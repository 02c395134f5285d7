"""The functions that a driver supplies to device code: printf, assert, malloc and free."""

from __future__ import annotations

import struct
from functools import partial
from itertools import count
from typing import Any

from drywarp.device.abi.image import Image
from drywarp.device.printf import MAX_ARGUMENTS, Reader, format_call, read_string
from drywarp.engine.records import Stop
from drywarp.errors import Unsupported

OUTPUT_BYTES = 8 << 20
HEAP_BYTES = 8 << 20  # the driver's default


_TITLES = {"__drywarp_begin": "printf", "__drywarp_append": "printf"}
_TITLES |= {"__drywarp_malloc": "malloc", "__drywarp_free": "free"}


class CallFailed(Exception):
    """A thread's call ends the launch. The text says why."""

    def __init__(self, text: str, place: Stop) -> None:
        super().__init__(text)
        self.place = place


class _Failure(Exception):
    pass


def _assertion(read: Reader, address: int) -> _Failure:
    return _Failure(f"Assertion `{read_string(read, address).decode(errors='replace')}` failed")


class _Heap:
    """Pieces come in powers of two, and a freed one serves the next request of its size."""

    def __init__(self, address: int) -> None:
        self._next, self._end = address, address + HEAP_BYTES
        self._sizes: dict[int, int] = {}
        self._free: dict[int, list[int]] = {}

    def allocate(self, request: int, alignment: int = 16) -> int:
        size = (
            max(16, 1 << (request - 1).bit_length()) if request < 4096 else -(-request // 16) * 16
        )
        fresh = self._next + -self._next % alignment
        if self._free.get(size) and self._free[size][-1] % alignment == 0:
            address = self._free[size].pop()
        elif fresh + size <= self._end:
            address, self._next = fresh, fresh + size
        else:
            return 0
        self._sizes[address] = size
        return address

    def release(self, address: int) -> None:
        if address and address not in self._sizes:
            raise _Failure(f"free({address:#x}) of memory that is not allocated")
        if address:
            self._free.setdefault(self._sizes.pop(address), []).append(address)


class HostFunctions:
    """Answers the engine's calls. Without `prints`, printf does nothing."""

    def __init__(self, image: Image, heap_address: int, prints: bool) -> None:
        self._names = image.host_functions
        self._heap = _Heap(heap_address)
        self._prints = prints
        self._output = bytearray()
        self._messages: dict[int, tuple[bool, list[int]]] = {}  # whether it asserts, and its words
        self._numbers = count(1)
        self.called: set[str] = set()

    @property
    def output(self) -> str:
        return self._output.decode(errors="replace")

    @property
    def output_is_full(self) -> bool:
        return len(self._output) >= OUTPUT_BYTES

    def __call__(self, call: Any) -> list[int]:
        answers = []
        for thread, words in call.threads:
            try:
                if call.function >= len(self._names):
                    raise _Failure("a call to an address that holds no function")
                name = self._names[call.function]
                self.called.add(_TITLES.get(name, name))
                answers.append(self._answer(name, partial(call.peek, thread), words))
            except _Failure as failure:
                raise CallFailed(str(failure), Stop.read(call.place(thread))) from None
        return answers

    def _print(self, read: Reader, text_address: int, arguments: bytes, least_size: int = 4) -> int:
        if not self._prints or self.output_is_full:
            return 0
        text, taken = format_call(read, text_address, arguments, least_size)
        self._output += text
        return taken

    def _send(self, read: Reader, is_assertion: bool, words: list[int]) -> int:
        """AMD's code hands over a message word by word."""
        if is_assertion:
            raise _assertion(read, words[-1])
        return self._print(read, words[0], struct.pack(f"<{len(words) - 1}Q", *words[1:]), 8)

    def _answer(self, name: str, read: Reader, words: list[int]) -> int:
        first, second, third, _ = (words[i] | words[i + 1] << 32 for i in range(0, 8, 2))
        match name:
            case "vprintf":
                return self._print(read, first, read(second, 8 * MAX_ARGUMENTS))
            case "__assertfail":
                raise _assertion(read, first)
            case "__drywarp_begin":
                self._messages[number := next(self._numbers)] = bool(words[0]), []
                return number
            case "__drywarp_append" if first in self._messages:
                self._messages[first][1].append(second)
                return self._send(read, *self._messages.pop(first)) if third % 2**32 else first
            case "malloc" | "__drywarp_malloc":
                return self._heap.allocate(first)
            case "__cuda_syscall_aligned_malloc":
                return self._heap.allocate(first, max(second, 16))
            case "free" | "__drywarp_free":
                self._heap.release(first)
                return 0
        if name.startswith("__cuda_syscall_cnp"):
            raise Unsupported(
                "The kernel calls the device runtime, and dynamic parallelism is not modelled. "
                "Run the child kernel by itself."
            )
        raise Unsupported(
            f"The kernel calls {name}, which is neither in its module nor modelled. Of the "
            "driver's functions, drywarp has printf, assert, malloc and free."
        )
