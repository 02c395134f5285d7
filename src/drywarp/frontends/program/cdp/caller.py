"""A device thread in a call of the device runtime: its arguments, and the memory that it sees."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from drywarp.engine.native import LOCAL_WINDOW, HostCall
from drywarp.frontends.program.link.channel import HostMemory, Ref
from drywarp.frontends.program.status import require


class Caller:
    def __init__(self, call: HostCall, thread: int, words: list[int], is_per_thread: bool) -> None:
        """`words` has the stack pointer, and then the registers that hold arguments."""
        self._call, self.thread = call, thread
        self._stack, *self._registers = words
        self.block = call.place(thread).block
        self.has_own_default_stream = is_per_thread

    def read(self, address: int, size: int) -> bytes:
        data = self._call.peek(self.thread, address, size)
        require(len(data) == size)
        return data

    def write(self, address: int, data: bytes) -> None:
        require(self._call.poke(self.thread, address, data))

    def ref(self, address: int, dtype: np.dtype[Any] | str) -> Ref:
        """A pointer that the host's form of a call can write through."""
        return Ref(cast(HostMemory, self), address, np.dtype(dtype))

    def arguments(self, layout: str) -> Iterator[int]:
        """`layout` has an `i` for each `int`, a `u` for each `unsigned`, and a `q` for 64 bits.

        An argument takes the first free registers that are aligned to its size, or else the stack.
        """
        free, offset = [*range(len(self._registers))], 0
        for kind in layout:
            count = 2 if kind == "q" else 1
            first = next((at for at in free if at % count == 0 and at + count - 1 in free), None)
            if first is None:
                offset += -offset % (4 * count)
                data = self.read((LOCAL_WINDOW << 32) + self._stack + offset, 4 * count)
                offset += 4 * count
            else:
                free = [at for at in free if not first <= at < first + count]
                data = np.array(self._registers[first : first + count], "<u4").tobytes()
            yield int.from_bytes(data, "little", signed=kind == "i")
