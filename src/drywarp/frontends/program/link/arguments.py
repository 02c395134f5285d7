"""Finds a call's arguments in registers and on the stack, by the System V ABI of x86-64."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from drywarp.frontends.program.link.channel import REGISTERS, HostMemory, Ref, Request
from drywarp.frontends.program.link.declarations import CType, Declarations, Signature

Decoder = Callable[[HostMemory, tuple[int, ...]], Any]  # of an argument, from all the call's words
_STACK_OFFSET = 16  # past the saved frame pointer and the return address
_MOST_REGISTER_WORDS = 2  # of a struct that is passed in registers


class ArgumentReader:
    """Gives integers and handles as `int`, typed pointers as `Ref`, and structs as NumPy records.

    A function that returns a large struct has a `Ref` to that as its first argument. No call that
    drywarp serves takes a floating-point argument.
    """

    def __init__(self, declarations: Declarations, signature: Signature) -> None:
        hidden = [f"*{signature.result}"] if signature.result in declarations.layouts else []
        self._decoders: list[Decoder] = []
        registers = self._stack_words = 0
        for ctype in (*hidden, *signature.parameters):
            words = -(-declarations.dtype(ctype).itemsize // 8)
            if words <= _MOST_REGISTER_WORDS and registers + words <= REGISTERS:
                first, registers = registers, registers + words
            else:
                first, self._stack_words = REGISTERS + self._stack_words, self._stack_words + words
            self._decoders.append(_decoder(declarations, ctype, first, words))

    def read(self, memory: HostMemory, request: Request) -> list[Any]:
        words = request.registers
        if count := self._stack_words:
            stack = memory.read(request.frame + _STACK_OFFSET, 8 * count)
            words += struct.unpack(f"{count}Q", stack)
        return [decode(memory, words) for decode in self._decoders]


def return_address(memory: HostMemory, request: Request) -> int:
    return int.from_bytes(memory.read(request.frame + 8, 8), "little")


def _decoder(declarations: Declarations, ctype: CType, first: int, count: int) -> Decoder:
    if ctype.startswith("*"):
        pointee = declarations.dtype(ctype[1:])
        return lambda memory, words: Ref(memory, words[first], pointee)
    dtype = declarations.dtype(ctype)
    if dtype.names:
        pack = struct.Struct(f"{count}Q").pack
        return lambda _, words: np.frombuffer(pack(*words[first : first + count]), dtype, 1)[0]
    mask, sign = (1 << 8 * dtype.itemsize) - 1, (dtype.kind == "i") << 8 * dtype.itemsize - 1
    return lambda _, words: (words[first] & mask ^ sign) - sign
