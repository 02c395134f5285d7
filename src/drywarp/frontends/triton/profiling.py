"""`drywarp.triton`"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from drywarp.frontends.python.checks import PathOrName, gpu_name
from drywarp.frontends.python.kernel import Kernel
from drywarp.frontends.python.report import Report
from drywarp.frontends.triton.driver import Driver
from drywarp.frontends.triton.inductor import explaining_torch_compile


@contextmanager
def triton(gpu: PathOrName = "h100", *, run: bool = True) -> Iterator[list[Report]]:
    """Inside it, each Triton launch is profiled, and with `run` also executed on its CPU arrays."""

    reports: list[Report] = []

    def launch(kernel: Kernel, flat: Any) -> None:
        reports.append(kernel.profile(*flat.args, **flat.keywords))
        if run:
            kernel.run(*flat.args, **flat.keywords)

    driver = Driver(gpu_name(gpu), launch, "kept" if run else "deferred")
    with driver.active(), explaining_torch_compile():
        yield reports
