"""A GPU's state between launches: its memory, its heap and the contents of L2."""

from __future__ import annotations

from functools import cached_property
from itertools import count

from drywarp.device.abi.cuda import CudaFunction
from drywarp.device.abi.hsa import HsaFunction
from drywarp.device.heap import HEAP_BYTES, CheckedHeap, Heap
from drywarp.device.memory import DeviceMemory
from drywarp.device.module import Function, Module
from drywarp.engine import native
from drywarp.engine.machine_tables import l2_shape
from drywarp.isa.instruction import Program
from drywarp.machine.schema import Machine

_ABIS: dict[str, type[Function]] = {"cuda": CudaFunction, "hsa": HsaFunction}


class Device:
    """One simulated GPU. `execute.run` and `timing.profile` launch its functions, one at a time."""

    def __init__(self, machine: Machine, is_checked: bool = False) -> None:
        self.machine = machine
        self.memory = DeviceMemory(is_checked)
        self.l2: native.L2Cache | None = None  # as the next launch finds it; None while it is cold
        self.function_numbers = count()  # no two modules give a function the same address
        self.heap_bytes = HEAP_BYTES

    def load(self, program: Program, module: Module | None = None) -> Function:
        """Loads a kernel into a new module, or into that of another kernel of the same binary."""
        return _ABIS[self.machine.vendor.abi](module or Module(self), program)

    @cached_property
    def heap(self) -> Heap:
        """What `malloc` in device code draws on."""
        if self.memory.is_checked:
            return CheckedHeap(self.memory, self.heap_bytes)
        return Heap(
            self.memory.allocate("the device heap", self.heap_bytes).address, self.heap_bytes
        )

    def copy_of_l2(self, line_stride: int = 1) -> native.L2Cache:
        """L2 as the next launch will find it, for a pass over that launch to change.

        With a `line_stride` it is a smaller cache for one line in so many, and starts cold.
        """
        if self.l2 and line_stride == 1:
            return self.l2.copy()
        return native.L2Cache(l2_shape(self.machine, line_stride))
