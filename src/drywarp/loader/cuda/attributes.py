"""What the `.nv.info` sections tell a driver about a function.

A record is a format byte, an attribute byte and 16 bits, which are the value itself or the length
of the words that follow. `cuobjdump -elf` prints the same records by name.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from itertools import zip_longest

from drywarp.loader.code_object import Parameter
from drywarp.loader.cuda.cubin import Cubin
from drywarp.loader.tools import Damaged

_EIFMT_SVAL = 4  # the format of a record whose 16 bits are a length
UNBOUNDED = 0xFFFFFFFF
_REGISTER = 5  # in the top byte of a word that names an R register

Words = tuple[int, ...]


class Attribute(IntEnum):
    """The EIATTR_* codes that are read."""

    MAX_THREADS = 0x05
    PARAM_CBANK = 0x0A
    REQNTID = 0x10
    MIN_STACK_SIZE = 0x12
    KPARAM_INFO = 0x17
    COOP_GROUP_INSTR_OFFSETS = 0x28
    COOP_GROUP_MASK_REGIDS = 0x29
    REGCOUNT = 0x2F
    INDIRECT_BRANCH_TARGETS = 0x34
    CTA_PER_CLUSTER = 0x3D
    KPARAM_INFO_V2 = 0x45
    NUM_BARRIERS = 0x4C
    ANNOTATIONS = 0x55


def _records(data: bytes) -> Iterator[tuple[int, Words]]:
    position = 0
    while position < len(data):
        form, attribute, value = struct.unpack_from("<BBH", data, position)
        position += 4
        if form == _EIFMT_SVAL:
            yield attribute, struct.unpack_from(f"<{value // 4}I", data, position)
            position += -(-value // 4) * 4
        else:
            yield attribute, (value,)


def has_annotations(cubin: Cubin, function: str) -> bool:
    """Whether the compiler marked some of a function's instructions, as it does spills."""
    records = _records(cubin.contents(f".nv.info.{function}"))
    return any(attribute == Attribute.ANNOTATIONS for attribute, _ in records)


class Attributes:
    """One function's records: those of its own section, and those of `.nv.info` that name it."""

    def __init__(self, cubin: Cubin, function: str) -> None:
        self._records: dict[int, list[Words]] = defaultdict(list)
        for attribute, words in _records(cubin.contents(f".nv.info.{function}")):
            self._records[attribute].append(words)
        if kernel := cubin.kernels.get(function):
            for attribute, words in _records(cubin.contents(".nv.info")):
                is_wanted = attribute in (Attribute.REGCOUNT, Attribute.MIN_STACK_SIZE)
                if is_wanted and words[0] == kernel.number:
                    self._records[attribute].append(words[1:])

    def number(self, attribute: Attribute, default: int) -> int:
        return max((words[0] for words in self._records[attribute]), default=default)

    def triple(self, attribute: Attribute) -> tuple[int, int, int] | None:
        for x, y, z in self._records[attribute]:
            return x, y, z
        return None

    @property
    def parameter_base(self) -> int | None:
        for _, place in self._records[Attribute.PARAM_CBANK]:
            return place & 0xFFFF
        return None

    @property
    def parameters(self) -> list[Parameter]:
        # The second form is for kernels with more than 4 KiB of parameters.
        sizes = {place: rest >> 18 for _, place, rest in self._records[Attribute.KPARAM_INFO]}
        sizes |= {at: rest & 0xFFFF for _, at, rest in self._records[Attribute.KPARAM_INFO_V2]}
        by_ordinal = {place & 0xFFFF: Parameter(place >> 16, size) for place, size in sizes.items()}
        if sorted(by_ordinal) != list(range(len(by_ordinal))):
            raise Damaged("its table of parameters has gaps")
        return [by_ordinal[ordinal] for ordinal in sorted(by_ordinal)]

    def collectives(self) -> Iterator[tuple[int, int | None]]:
        """The offset of each warp-wide instruction of the source, and its mask's register.

        There is none for a full mask, nor for any mask before sm_90.
        """
        offsets, masks = (
            [word for words in self._records[it] for word in words]
            for it in (Attribute.COOP_GROUP_INSTR_OFFSETS, Attribute.COOP_GROUP_MASK_REGIDS)
        )
        for offset, mask in zip_longest(offsets, masks[: len(offsets)], fillvalue=0):
            yield offset, mask & 0xFF if mask >> 24 == _REGISTER and mask & 0xFF < 255 else None

    def indirect_targets(self) -> Iterator[tuple[int, Words]]:
        for words in self._records[Attribute.INDIRECT_BRANCH_TARGETS]:
            while words:
                jump, _, count = words[:3]
                yield jump, words[3 : 3 + count]
                words = words[3 + count :]
