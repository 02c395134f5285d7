"""A stand-in for Triton's GPU driver, which hands each launch to a callback."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Never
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
from drywarp.frontends.triton.cache import redirected_cache, ttir_path
from drywarp.frontends.triton.compiling import patched_compiler
from drywarp.frontends.triton.deferred import DeferredLaunches
from drywarp.frontends.triton.launcher import KernelLaunch, to_kernel_launch
from drywarp.frontends.triton.tensors import Tensor, wrap_arguments
from drywarp.machine import find_machine
from drywarp.machine.occupancy import occupancy

LaunchCallback = Callable[[Kernel, KernelLaunch], None]
# What becomes of a launch's writes. Deferred ones reach later launches, but not the user's arrays.
Writes = Literal["kept", "deferred", "dropped"]

_WRITES_FIRST_ARGUMENT = Accesses(frozenset([0]), frozenset(), frozenset(), frozenset())


class _LoadedBinary(NamedTuple):
    """The result of `load_binary`, in the order that Triton expects."""

    module: None  # so that Triton has nothing to unload
    function: Binary
    registers: int
    spilled_words: int
    max_threads: int


class Driver:
    """Implements the methods that Triton calls on a driver and on the driver's `utils`."""

    def __init__(self, gpu: str | Path, launch: LaunchCallback, writes: Writes) -> None:
        self._gpu, self._launch, self._writes = gpu, launch, writes
        self._deferred = DeferredLaunches()
        self._clear = None if writes == "kept" else self._defer_clearing
        self._machine = find_machine(gpu)
        self._trial_seconds: list[float] | None = None  # of each launch, while autotuning
        self._patched_tuners: set[int] = set()
        self.utils = self

    def get_current_target(self) -> Any:
        arch, vendor = self._machine.arch, self._machine.vendor
        number = arch.removeprefix("sm_")  # Triton takes a compute capability as an integer
        target = int(number) if number.isdigit() else arch
        return GPUTarget(vendor.triton_backend, target, vendor.warp_size)

    def get_current_device(self) -> str:
        """Names the device, which Triton uses as a key to its compiled kernels."""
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

    def load_binary(self, name: str, cubin: bytes, shared: int, device: object) -> _LoadedBinary:
        machine = self._machine
        binary = binary_of(cubin, name, self._gpu, machine)
        sizes = range(machine.limits.threads_per_block, 0, -machine.issue.lanes)
        fits = partial(occupancy, machine, **binary.code.occupancy_resources)
        threads = next(size for size in sizes if fits(threads=size).blocks)
        spilled_words = (binary.code.stack or 0) // 4
        return _LoadedBinary(None, binary, binary.code.registers, spilled_words, threads)

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        return partial(_launch_on_active_driver, source, metadata)

    def launch(self, binary: Binary, launch: KernelLaunch, ttir: str | None) -> None:
        """Hands a launch to the callback, or only times it if the autotuner is trying it."""
        kernel, accesses = binary.kernel(launch.names), binary.accesses(ttir)
        given = addresses.resolve_addresses(launch.args, accesses.addresses)
        needs_writes = self._writes != "kept" and kernel.is_data_dependent
        needed = accesses.control_inputs if needs_writes else ()
        launch = replace(launch, args=self._deferred.up_to_date(launch.names, given, needed))
        try:
            if self._trial_seconds is None:
                self._launch(kernel, launch)
            else:
                report = kernel.profile(*launch.args, **launch.keywords, what_if="none")
                self._trial_seconds.append(report.seconds)
        except KernelFault as fault:
            if accesses.addresses and "in no array" in str(fault):
                fault.args = (f"{fault}\n{addresses.ADVICE}",)
            raise
        if self._writes == "deferred" and self._trial_seconds is None:
            self._deferred.defer(partial(kernel.run, **launch.keywords), given, accesses)

    def _defer_clearing(self, tensor: Tensor) -> None:
        view = in_storage(tensor.array, tensor.storage)
        self._deferred.defer(lambda array: array.fill(0), [view], _WRITES_FIRST_ARGUMENT)

    def _benchmark(self, call: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
        """Replaces the autotuner's `do_bench`. Every quantile is the predicted time in ms."""
        self._trial_seconds = []
        try:
            call()
            return [1000 * sum(self._trial_seconds)] * len(quantiles)
        finally:
            self._trial_seconds = None

    @contextmanager
    def active(self) -> Iterator[None]:
        """Installs this driver, and patches Triton to take arrays that have no `data_ptr`."""
        with (
            ExitStack() as patches,
            redirected_cache(),
            patched_compiler(),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")  # about a later Triton

            def call(function: Any, grid: Any, /, *args: Any, **keywords: Any) -> Any:
                self._patch_autotuners(function, patches)
                args, keywords = wrap_arguments(args, keywords, self._clear)
                return function.run(*args, grid=grid, warmup=False, **keywords)

            def run_uncached(function: Any, /, *args: Any, **keywords: Any) -> Any:
                """Bypasses Triton's in-memory cache, whose key omits the globals that are read."""
                function.device_caches[self.get_current_device()][0].clear()
                function.cache_key  # noqa: B018 (it fills `used_global_vals`)
                with patch.object(function, "used_global_vals", {}):
                    return original_run(function, *args, **keywords)

            def from_tensor(tensor: Any, *args: Any, **keywords: Any) -> Any:
                return original_from_tensor(self._wrapped(tensor), *args, **keywords)

            def check_descriptor(descriptor: Any) -> None:
                descriptor.base = self._wrapped(descriptor.base)
                original_post_init(descriptor)

            def warmup(function: Any, /, *args: Any, **keywords: Any) -> Any:
                return original_warmup(function, *wrap_arguments(args, {}, None).args, **keywords)

            original_run, original_warmup = JITFunction.run, KernelInterface.warmup
            original_from_tensor = TensorDescriptor.from_tensor
            original_post_init = TensorDescriptor.__post_init__
            replacements = [
                (driver, "_active", self),
                (JITFunction, "run", run_uncached),
                (KernelInterface, "__getitem__", lambda it, grid: partial(call, it, grid)),
                (KernelInterface, "warmup", warmup),
                (TensorDescriptor, "from_tensor", staticmethod(from_tensor)),
                (TensorDescriptor, "__post_init__", check_descriptor),
            ]
            for replacement in replacements:
                patches.enter_context(patch.object(*replacement))
            yield

    def _wrapped(self, tensor: Any) -> Any:
        return tensor if hasattr(tensor, "data_ptr") else Tensor(tensor, self._clear)

    def _patch_autotuners(self, function: Any, patches: ExitStack) -> None:
        """Makes autotuners use predicted times, and keeps their choices out of their caches."""
        while isinstance(function, KernelInterface):
            if isinstance(function, Autotuner) and id(function) not in self._patched_tuners:
                self._patched_tuners.add(id(function))
                attributes = vars(function)
                patched = {"cache": {}, "cache_results": False, "do_bench": self._benchmark}
                for name, value in patched.items():
                    if name in attributes:
                        patches.callback(attributes.__setitem__, name, attributes[name])
                    else:
                        patches.callback(attributes.pop, name)
                    attributes[name] = value
            function = function.fn


def _launch_on_active_driver(source: Any, metadata: Any, *args: Any) -> None:
    """Takes the grid's x, y and z, a stream, the function, four of Triton's values, arguments."""
    if not isinstance(driver._active, Driver):
        raise Error("This kernel was compiled for drywarp. Launch it inside drywarp.triton().")
    if math.prod(grid := args[:3]):
        launch = to_kernel_launch(source, metadata, dim3("grid", grid), args[9:])
        driver.active.launch(args[4], launch, ttir_path(source, metadata))
