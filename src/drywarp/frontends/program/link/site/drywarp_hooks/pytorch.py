"""Keeps PyTorch away from cuDNN, which needs a real GPU, and reports its tensors' peak memory."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress
from typing import Any

from . import convolutions, sites
from .calls import call


def adapt(torch: Any) -> None:
    if not torch.version.cuda:
        return
    torch._C._set_cudnn_enabled(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    # Many scripts switch cuDNN on as a matter of course.
    torch._C._set_cudnn_enabled = vars(type(torch.backends.cudnn))["enabled"].setter = _ignore
    torch._C._set_sdp_use_cudnn = _ignore
    convolutions.install(torch)
    sites.adapt(torch)
    if "DRYWARP_CHECKS" in os.environ:
        _allocate_each_tensor(torch)
    reset = torch._C._cuda_resetPeakMemoryStats

    def reset_peak(device: int) -> None:
        note_peak_memory()
        reset(device)

    torch._C._cuda_resetPeakMemoryStats = reset_peak
    atexit.register(note_peak_memory)


def _allocate_each_tensor(torch: Any) -> None:
    """Bypasses the pool, so that each tensor has its own bounds. A graph's capture needs it."""
    enable, graph = torch._C._cuda_cudaCachingAllocator_enable, torch.cuda.CUDAGraph
    begin, end = graph.capture_begin, graph.capture_end

    def capture_begin(*args: Any, **keywords: Any) -> Any:
        enable(True)
        return begin(*args, **keywords)

    def capture_end(*args: Any, **keywords: Any) -> Any:
        try:
            return end(*args, **keywords)
        finally:
            enable(False)

    graph.capture_begin, graph.capture_end = capture_begin, capture_end
    torch.cuda._lazy_call(lambda: enable(False))


def _ignore(_: bool) -> None:
    pass


def note_peak_memory() -> None:
    torch: Any = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        with suppress(RuntimeError):  # a user's own allocator keeps no statistics
            call("NoteTensorBytes", None, torch.cuda.max_memory_allocated())
