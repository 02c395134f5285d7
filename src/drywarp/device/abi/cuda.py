"""A kernel as NVIDIA's driver would load it."""

from __future__ import annotations

from drywarp.device.abi.cuda_driver import (
    DriverMemory,
    all_shared_bytes,
    driver_constants,
    shared_layout,
)
from drywarp.device.abi.image import Image, padded, put
from drywarp.device.launch import Launch
from drywarp.errors import Error
from drywarp.isa.instruction import Program
from drywarp.isa.sass.lifters.special import CLUSTER_SIZE, SHARED_BYTES, WARP_LIMIT
from drywarp.machine.schema import Machine

_GRID_BARRIER_BYTES = 64


class CudaImage(Image):
    def __init__(self, program: Program, machine: Machine, launch: Launch, in_place: bool) -> None:
        code, shared = program.code, shared_layout(program, launch)
        parameters = bytes(code.parameter_base) + launch.parameters
        super().__init__(code, machine, launch, in_place, shared, parameters)
        self._symbols |= {SHARED_BYTES: all_shared_bytes(shared), WARP_LIMIT: machine.limits.warps}
        self._symbols[CLUSTER_SIZE] = launch.cluster_size
        addresses = DriverMemory(
            self.memory.add_private("the parameters", self._data[0]),
            self.memory.add_private("constant memory", self._data.get(3, padded(b""))),
            self.memory.add_zeros("the grid's barrier", _GRID_BARRIER_BYTES),
        )
        self._place_variables(launch, addresses.bank_3)
        self._set_variables(launch)
        self._known[: code.parameter_base] = 0
        stack = self.geometry.local_bytes
        words = driver_constants(program, machine, launch, shared, stack, addresses)
        if max(words) + 4 > code.parameter_base:
            raise Error(
                f"The binary of {code.name} is damaged: its parameters lie in the driver's "
                "constants. Build or copy it again."
            )
        for offset, word in words.items():
            put(self._data[0], offset, word, 4)
            self._known[offset : offset + 4] = 1

    def _place_variables(self, launch: Launch, constant_window: int) -> None:
        code = self._code
        relocated = {relocation.place for relocation in code.relocations}
        for variable in code.variables:
            if variable.bank is not None:
                address = variable.offset
            else:
                address = self._place(variable, variable.symbol in {*launch.symbols, *relocated})
            self._symbols[variable.symbol] = address
        constants = {variable.symbol for variable in code.variables if variable.bank is not None}
        for entry in code.relocations:
            address = self._address(entry.symbol) + entry.addend
            if entry.generic and entry.symbol in constants:
                address += constant_window
            put(self._data[entry.place], entry.offset, address, entry.size)
