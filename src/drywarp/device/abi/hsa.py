"""A kernel as AMD's runtime would load it: with hidden arguments and a dispatch packet."""

from __future__ import annotations

import struct

from drywarp.device.abi.image import Image, SharedLayout, padded, put
from drywarp.device.launch import Launch
from drywarp.errors import Error
from drywarp.isa.amdgpu.entry import BANKS, WAVES
from drywarp.isa.instruction import Program
from drywarp.isa.memory_mode import HOST_WINDOW, LOCAL_WINDOW, SHARED_WINDOW
from drywarp.machine.schema import Machine

_WIDEST_LOAD = 64  # bytes, which may start at the last argument


class HsaImage(Image):
    def __init__(self, program: Program, machine: Machine, launch: Launch, in_place: bool) -> None:
        code, setup = program.code, program.code.wave
        assert setup
        lds = code.static_shared + launch.shared
        size = max([setup.argument_bytes, *setup.preloaded]) + _WIDEST_LOAD
        arguments = launch.parameters.ljust(size, b"\0")
        super().__init__(code, machine, launch, in_place, SharedLayout(0, lds, 0, lds), arguments)
        hidden = _hidden_arguments(launch)
        for name, (offset, size) in setup.hidden.items():
            # The others lead to the host. The engine stops at an access there.
            put(
                self._data[0],
                offset,
                hidden.get(name.removeprefix("hidden_"), HOST_WINDOW << 32),
                size,
            )
        address = self.memory.add_private("the arguments", self._data[0])
        packet = self._data[BANKS["dispatch_ptr"]] = padded(
            _packet(launch, code.stack or 0, lds, address)
        )
        self._symbols |= {
            "kernarg_segment_ptr": address,
            "dispatch_ptr": self.memory.add_private("the dispatch packet", packet),
            WAVES: -(-launch.threads_per_block // machine.issue.lanes),
        }
        filled_in = {it.within for it in code.variables if it.symbol in launch.symbols}
        filled_in |= {str(relocation.place) for relocation in code.relocations}
        for segment in code.segments:
            self._symbols[segment.symbol] = self._place(segment, segment.symbol in filled_in)
        for variable in code.variables:
            self._symbols[variable.symbol] = self._symbols[variable.within or ""] + variable.offset
        for entry in code.relocations:
            put(
                self._data[entry.place],
                entry.offset,
                self._address(entry.symbol) + entry.addend,
                entry.size,
            )
        self._set_variables(launch)


def _dimensions(launch: Launch) -> int:
    pairs = enumerate(zip(launch.grid, launch.block, strict=True), 1)
    return max((axis for axis, pair in pairs if pair != (1, 1)), default=1)


def _hidden_arguments(launch: Launch) -> dict[str, int]:
    values = {"grid_dims": _dimensions(launch), "dynamic_lds_size": launch.shared, "none": 0}
    values |= {"shared_base": SHARED_WINDOW, "private_base": LOCAL_WINDOW}
    for axis, blocks, threads in zip("xyz", launch.grid, launch.block, strict=True):
        values |= {f"block_count_{axis}": blocks, f"group_size_{axis}": threads}
        values |= {f"remainder_{axis}": 0, f"global_offset_{axis}": 0}
    return values


def _packet(launch: Launch, scratch: int, lds: int, arguments: int) -> bytes:
    threads = [blocks * each for blocks, each in zip(launch.grid, launch.block, strict=True)]
    if max(threads) >> 32:
        raise Error("On AMD, a dimension of the grid holds fewer than 2**32 threads.")
    fields = (_dimensions(launch), *launch.block, *threads, scratch, lds, arguments)
    return struct.pack("<2x4H2x5I8xQ16x", *fields)
