"""Tells the user why `torch.compile` gives no reports."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from drywarp.errors import Error

_ADVICE = (
    "torch.compile gives no reports: Inductor compiles for its tensors' device, and for the CPU it "
    "launches no GPU kernel. To profile its Triton kernels, run the model on a GPU with "
    "TORCH_LOGS=output_code, or here with that and "
    "torch._inductor.config.cpu_backend = 'triton', which prints them before it stops. Copy one to "
    "a file, with its imports and @triton.jit but without Inductor's decorator and "
    "set_driver_to_cpu(), and run: drywarp profile FILE"
)


@contextmanager
def explaining_torch_compile() -> Iterator[None]:
    """Warns at the end of the block if Inductor compiled or ran a graph inside it."""
    graphs, calls = _graphs_compiled(), []
    with ExitStack() as changes:
        if module := sys.modules.get("torch._inductor.output_code"):  # for graphs compiled earlier
            call = module.CompiledFxGraph.__call__

            def counted(graph: Any, *args: Any) -> Any:
                calls.append(True)
                return call(graph, *args)

            changes.enter_context(patch.object(module.CompiledFxGraph, "__call__", counted))
        try:
            yield
        except Exception as error:
            if "compatible backends for target (cpu)" in str(error):
                raise Error(_ADVICE) from None
            raise
    if calls or _graphs_compiled() > graphs:
        warnings.warn(_ADVICE, stacklevel=5)


def _graphs_compiled() -> int:
    utils = sys.modules.get("torch._dynamo.utils")
    return int(utils.counters["stats"]["unique_graphs"]) if utils else 0
