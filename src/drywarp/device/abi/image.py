"""What loading is on any GPU: variables placed, addresses filled in, constants set."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.device.launch import Launch
from drywarp.device.memory import DeviceMemory
from drywarp.engine.encoding import Unresolved
from drywarp.engine.records import Bank, Geometry
from drywarp.isa.instruction import AddressOf, Constant
from drywarp.isa.memory_mode import CODE_WINDOW, HOST_WINDOW
from drywarp.loader.code_object import CodeObject, Variable
from drywarp.machine.schema import Machine

Bytes = NDArray[np.uint8]

DEFAULT_STACK_BYTES = 1024  # what the driver gives each thread at the least
RECURSION_STACK_BYTES = 64 * 1024  # where the compiler cannot tell


class SharedLayout(NamedTuple):
    """A block's shared addresses: those in bounds, the user's, and where the driver's begin."""

    begin: int
    end: int
    user_begin: int
    user_end: int
    reserved_begin: int = 0


class Image:
    """Bank 0 holds the `parameters`."""

    def __init__(
        self,
        code: CodeObject,
        machine: Machine,
        launch: Launch,
        in_place: bool,
        shared: SharedLayout,
        parameters: bytes,
    ) -> None:
        self._code, self.shared = code, shared
        self.memory = DeviceMemory(in_place)
        self.host_functions: list[str] = []
        self._given: dict[str, tuple[Bytes, Bytes]] = {}  # a variable's first contents, and itself
        stack = RECURSION_STACK_BYTES if code.stack is None else code.stack
        stack = -(-max(stack, DEFAULT_STACK_BYTES) // 16) * 16
        self.geometry = Geometry(
            launch.grid,
            launch.block,
            machine.issue.lanes,
            shared.begin,
            shared.end,
            stack,
            launch.cluster,
            -(-code.registers // 8) * 8,
        )
        self._symbols = {name: CODE_WINDOW << 32 | at for name, at in code.labels.items()}
        self._data: dict[int | str, Bytes] = {
            number: padded(data) for number, data in {**code.constant_banks, 0: parameters}.items()
        }
        self._known = np.ones(len(self._data[0]), np.uint8)
        for offset, address in self.memory.add_pointers(launch.pointers).items():
            put(self._data[0], code.parameter_base + offset, address, 8)

    def _place(self, variable: Variable, is_filled_in: bool) -> int:
        if not variable.initial and not is_filled_in:
            return self.memory.add_zeros(variable.name, variable.size)
        data = self._data[variable.symbol] = np.zeros(variable.size, np.uint8)
        data[: len(variable.initial)] = np.frombuffer(variable.initial, np.uint8)
        return self.memory.add_variable(variable.name, data)

    def _set_variables(self, launch: Launch) -> None:
        for variable in self._code.variables:
            if variable.symbol in launch.symbols:
                given = np.frombuffer(launch.symbols[variable.symbol].tobytes(), np.uint8)
                place = (
                    (variable.within or variable.symbol) if variable.bank is None else variable.bank
                )
                own = self._data[place][variable.offset : variable.offset + len(given)]
                own[:] = given
                if variable.bank is None:
                    self._given[variable.symbol] = given, own

    def copy_variables_back(self, launch: Launch) -> None:
        """Puts the `__device__` variables that have changed in the arrays that set them."""
        for symbol, (given, now) in self._given.items():
            array = launch.symbols[symbol]
            if array.flags.writeable and not np.array_equal(now, given):
                array[...] = np.ndarray(array.shape, array.dtype, now)

    def _address(self, symbol: str) -> int:
        """What the module does not define is taken for a function of the driver's."""
        if symbol not in self._symbols:
            self._symbols[symbol] = HOST_WINDOW << 32 | len(self.host_functions)
            self.host_functions.append(symbol)
        return self._symbols[symbol]

    def banks(self) -> list[Bank]:
        numbers = range(max(place for place in self._data if isinstance(place, int)) + 1)
        contents = [self._data[n].tobytes() if n in self._data else b"" for n in numbers]
        known = [self._known.tobytes(), *(b"\1" * len(data) for data in contents[1:])]
        return [Bank(data, flags) for data, flags in zip(contents, known, strict=True)]

    def resolve(self, value: Constant | AddressOf) -> int:
        if isinstance(value, AddressOf):
            return self._address(value.symbol) + value.addend >> 32 * value.word & 0xFFFFFFFF
        bank, offset = value
        word = self._data.get(bank, self._known[:0])[max(offset, 0) : max(offset + 4, 0)]
        if len(word) < 4 or (bank == 0 and not self._known[offset]):
            raise Unresolved(f"the constant c[{bank:#x}][{offset:#x}]")
        return int.from_bytes(word.tobytes(), "little")


def padded(data: bytes) -> Bytes:
    """The compiler reads small constants with wider loads."""
    return np.frombuffer(data + bytes(-len(data) % 16), np.uint8).copy()


def put(data: Bytes, offset: int, value: int, size: int) -> None:
    data[offset : offset + size] = list((value % (1 << 8 * size)).to_bytes(size, "little"))
