"""`drywarp.triton`: profiles the Triton launches of existing Python code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from drywarp.frontends.python.checks import PathOrName, gpu_name
from drywarp.frontends.python.kernel import Kernel
from drywarp.frontends.python.report import Report
from drywarp.frontends.triton.driver import Driver
from drywarp.frontends.triton.inductor import explaining_torch_compile
from drywarp.frontends.triton.launcher import KernelLaunch


@contextmanager
def triton(gpu: PathOrName = "h100", *, run: bool = True) -> Iterator[list[Report]]:
    """Profiles each Triton launch in the block, and with `run` also executes it on CPU arrays."""
    reports: list[Report] = []

    def launch(kernel: Kernel, given: KernelLaunch) -> None:
        reports.append(kernel.profile(*given.args, **given.keywords))
        if run:
            kernel.run(*given.args, **given.keywords)

    driver = Driver(gpu_name(gpu), launch, "kept" if run else "deferred")
    with driver.active(), explaining_torch_compile():
        yield reports
