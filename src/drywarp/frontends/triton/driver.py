"""What Triton takes for a GPU's driver. Each launch goes to a function of ours."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Never
from unittest.mock import patch

from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner
from triton.runtime.driver import driver
from triton.runtime.jit import JITFunction, KernelInterface
from triton.tools.tensor_descriptor import TensorDescriptor

from drywarp.device.geometry import dim3
from drywarp.errors import Error, KernelFault
from drywarp.frontends.python.kernel import Kernel
from drywarp.frontends.python.tensors import in_storage
from drywarp.frontends.triton import addresses
from drywarp.frontends.triton.accesses import Accesses
from drywarp.frontends.triton.binary import Binary, binary_of
from drywarp.frontends.triton.cache import own_cache, ttir_path
from drywarp.frontends.triton.compiling import corrected_compiler
from drywarp.frontends.triton.deferred import DeferredLaunches
from drywarp.frontends.triton.launcher import Flattened, flatten
from drywarp.frontends.triton.tensors import Tensor, for_triton
from drywarp.machine import find_machine
from drywarp.machine.occupancy import occupancy

Launch = Callable[[Kernel, Flattened], None]
# What becomes of a launch's writes. Deferred ones reach later launches, but not the user's arrays.
Writes = Literal["kept", "deferred", "dropped"]

_CLEARS = Accesses(frozenset([0]), frozenset(), frozenset(), frozenset())


class Driver:
    """It has the methods that Triton calls on a driver and on its `utils`."""

    def __init__(self, gpu: str | Path, launch: Launch, writes: Writes) -> None:
        self._gpu, self._launch, self._writes = gpu, launch, writes
        self._deferred = DeferredLaunches()
        self._clear = None if writes == "kept" else self._defer_clearing
        self._machine = find_machine(gpu)
        self._trial: list[float] | None = None  # the times of the autotuner's launches
        self._tuners: set[int] = set()
        self.utils = self

    def get_current_target(self) -> Any:
        arch, vendor = self._machine.arch, self._machine.vendor
        number = arch.removeprefix("sm_")  # Triton takes a compute capability as an integer
        target = int(number) if number.isdigit() else arch
        return GPUTarget(vendor.triton_backend, target, vendor.warp_size)

    def get_current_device(self) -> str:
        """Triton keeps compiled kernels by this."""
        return f"drywarp:{self._machine.files[0]}"

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> str:
        return "cpu"

    def get_device_interface(self) -> Never:
        raise Error("There is no GPU to time, as do_bench would. Read `seconds` of the reports.")

    def get_device_properties(self, device: object) -> dict[str, object]:
        machine = self._machine
        return {
            "max_shared_mem": machine.limits.shared_bytes_per_block,
            "max_num_regs": machine.limits.registers,
            "multiprocessor_count": machine.sms,
            "arch": machine.arch,
            "warpSize": machine.issue.lanes,
        }

    def load_binary(self, name: str, cubin: bytes, shared: int, device: object) -> tuple[Any, ...]:
        """No module, so that none is unloaded; the function; its registers, spills and threads."""
        machine = self._machine
        binary = binary_of(cubin, name, self._gpu, machine)
        sizes = range(machine.limits.threads_per_block, 0, -machine.issue.lanes)
        fits = partial(occupancy, machine, **binary.code.needs)
        threads = next(size for size in sizes if fits(threads=size).blocks)
        return None, binary, binary.code.registers, (binary.code.stack or 0) // 4, threads

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        return partial(_launch_on_active_driver, source, metadata)

    def launch(self, binary: Binary, launch: Flattened, ttir: str | None) -> None:
        kernel, accesses = binary.kernel(launch.names), binary.accesses(ttir)
        given = addresses.with_arrays(launch.args, accesses.addresses)
        needed = accesses.steering if self._writes != "kept" and kernel.is_steered_by_data else ()
        launch = replace(launch, args=self._deferred.up_to_date(launch.names, given, needed))
        try:
            if self._trial is None:
                self._launch(kernel, launch)
            else:
                report = kernel.profile(*launch.args, **launch.keywords, what_if="none")
                self._trial.append(report.seconds)
        except KernelFault as fault:
            if accesses.addresses and "in no array" in str(fault):
                fault.args = (f"{fault}\n{addresses.ADVICE}",)
            raise
        if self._writes == "deferred" and self._trial is None:
            self._deferred.defer(partial(kernel.run, **launch.keywords), given, accesses)

    def _defer_clearing(self, tensor: Tensor) -> None:
        view = in_storage(tensor.array, tensor.storage)
        self._deferred.defer(lambda array: array.fill(0), [view], _CLEARS)

    def _benchmark(self, call: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
        self._trial = []
        try:
            call()
            return [1000 * sum(self._trial)] * len(quantiles)
        finally:
            self._trial = None

    @contextmanager
    def active(self) -> Iterator[None]:
        """Triton takes a driver, but no arrays without `data_ptr`, so those are wrapped for it."""
        with ExitStack() as changes, own_cache(), corrected_compiler(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")  # about a later Triton

            def call(function: Any, grid: Any, /, *args: Any, **keywords: Any) -> Any:
                self._take_over_tuners(function, changes)
                args, keywords = for_triton(args, keywords, self._clear)
                return function.run(*args, grid=grid, warmup=False, **keywords)

            def run_afresh(function: Any, /, *args: Any, **keywords: Any) -> Any:
                """Triton keeps kernels in memory by their arguments, whatever else they read."""
                function.device_caches[self.get_current_device()][0].clear()
                function.cache_key  # noqa: B018 (it fills `used_global_vals`)
                with patch.object(function, "used_global_vals", {}):
                    return run(function, *args, **keywords)

            def from_tensor(tensor: Any, *args: Any, **keywords: Any) -> Any:
                return describe(self._wrapped(tensor), *args, **keywords)

            def check_descriptor(descriptor: Any) -> None:
                descriptor.base = self._wrapped(descriptor.base)
                check(descriptor)

            run = JITFunction.run
            describe, check, warm_up = (
                TensorDescriptor.from_tensor,
                TensorDescriptor.__post_init__,
                KernelInterface.warmup,
            )
            replacements = [
                (driver, "_active", self),
                (JITFunction, "run", run_afresh),
                (KernelInterface, "__getitem__", lambda it, grid: partial(call, it, grid)),
                (
                    KernelInterface,
                    "warmup",
                    lambda it, *args, **named: warm_up(it, *for_triton(args, {}, None)[0], **named),
                ),
                (TensorDescriptor, "from_tensor", staticmethod(from_tensor)),
                (TensorDescriptor, "__post_init__", check_descriptor),
            ]
            for replacement in replacements:
                changes.enter_context(patch.object(*replacement))
            yield

    def _wrapped(self, tensor: Any) -> Any:
        return tensor if hasattr(tensor, "data_ptr") else Tensor(tensor, self._clear)

    def _take_over_tuners(self, function: Any, changes: ExitStack) -> None:
        """A choice by predicted time must not stay behind for a real GPU, or for another model."""
        while isinstance(function, KernelInterface):
            if isinstance(function, Autotuner) and id(function) not in self._tuners:
                self._tuners.add(id(function))
                own = vars(function)
                for name, value in (
                    ("cache", {}),
                    ("cache_results", False),
                    ("do_bench", self._benchmark),
                ):
                    changes.callback(
                        *((own.__setitem__, name, own[name]) if name in own else (own.pop, name))
                    )
                    own[name] = value
            function = function.fn


def _launch_on_active_driver(source: Any, metadata: Any, *words: Any) -> None:
    """The words are the grid, a stream, the function, four of Triton's own, and the arguments."""
    if not isinstance(driver._active, Driver):
        raise Error("This kernel was compiled for drywarp. Launch it inside drywarp.triton().")
    if math.prod(grid := words[:3]):
        launch = flatten(source, metadata, dim3("grid", grid), words[9:])
        driver.active.launch(words[4], launch, ttir_path(source, metadata))
