"""Tells drywarp the line, module and operator that each launch or copy comes from.

The stand-ins call `_observe` just before they forward such work. It only reads the stacks, so the
program runs as it would without it.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import re
import sys
import sysconfig
import threading
import weakref
from bisect import bisect
from functools import cache
from types import FrameType
from typing import Any

from .calls import LIBRARY, call
from .operators import current_operators

_MOST_REMEMBERED = 100_000  # forward operators, for their backward work
# Code that is not the user's: the GPU libraries, these hooks, and what is generated.
_LIBRARIES = re.compile(
    r"-packages/(torch|triton|cupyx?|numba|numba_cuda|cuda|kernel_tuner)/"
    r"|/drywarp_hooks/|/torchinductor_\w*/|^<(?!string|stdin)"
)
# Code that launches kernels only to choose among them.
_TUNERS = re.compile(
    r"/torch/_inductor/(runtime/benchmarking\.py:|compile_fx\.py:compile_fx$)"
    r"|/triton_heuristics\.py:bench$|/triton/runtime/autotuner\.py:_bench$"
)
# The operators that a real GPU would give to cuDNN: always, and from Hopper on.
_BY_CUDNN = re.compile("batch_norm|lstm|gru|rnn")
_BY_CUDNN_FROM_HOPPER = re.compile("flash_attention")

_OBSERVER = ctypes.c_void_p.in_dll(LIBRARY, "drywarp_observer")
_sent = threading.local()
_paths: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()


class _Origins:
    """The sites of one thread's forward operators, by autograd's sequence numbers."""

    def __init__(self) -> None:
        self._numbers: list[int] = []  # ascending
        self._sites: list[dict[str, Any]] = []

    def add(self, number: int, site: dict[str, Any]) -> None:
        if not self._numbers or number > self._numbers[-1]:
            if len(self._numbers) > 2 * _MOST_REMEMBERED:
                del self._numbers[:_MOST_REMEMBERED], self._sites[:_MOST_REMEMBERED]
            self._numbers.append(number)
            self._sites.append(site)

    def site_of(self, node: Any) -> dict[str, Any]:
        place = bisect(self._numbers, node._sequence_nr())
        site = dict(self._sites[place - 1]) if place else {}
        if not place or self._numbers[place - 1] != node._sequence_nr():
            site["operator"] = node.name().rpartition("::")[2]  # its operator launched nothing
        return site


_forward, _recomputed = _Origins(), _Origins()  # checkpointing runs operators in autograd's thread


def adapt(_: object) -> None:
    if "DRYWARP_PROFILES" in os.environ or "DRYWARP_CHECKS" in os.environ:
        start()


def start() -> None:
    if not _OBSERVER.value:
        _OBSERVER.value = ctypes.cast(_observe, ctypes.c_void_p).value
        atexit.register(setattr, _OBSERVER, "value", None)


@ctypes.CFUNCTYPE(None)  # type: ignore[untyped-decorator]
def _observe() -> None:
    # Within torch.compile's reach, the functions called from here would be compiled too.
    dynamo = getattr(getattr(sys.modules.get("torch._C"), "_dynamo", None), "eval_frame", None)
    before = dynamo and dynamo.set_eval_frame(None)
    try:
        site = _site(sys._getframe().f_back)
        if site != getattr(_sent, "site", None):
            _sent.site = site
            call("SetSite", site)
    finally:
        if dynamo:
            dynamo.set_eval_frame(before)


def _site(frame: FrameType | None) -> dict[str, Any]:
    (site, kinds), torch = _python_site(frame), sys.modules.get("torch")
    if not torch or not hasattr(torch, "autograd") or not torch.version.cuda:
        return site
    operators = current_operators(torch)
    node, operator = torch._C._current_autograd_node(), next(iter(operators), None)
    if "tuning" in kinds:
        site["operator"] = operator
    elif not node or "module" in kinds or ("checkpoint" in kinds and torch.is_grad_enabled()):
        site = {"phase": "backward" if node else "forward", **site, "operator": operator}
        # An operator's node is made before its kernels are launched, so it has the last number.
        (_recomputed if node else _forward).add(torch._C._autograd._get_sequence_nr() - 1, site)
    elif "AccumulateGrad" in node.name():  # it belongs to a parameter, and has no number
        site = {"phase": "backward", "operator": "AccumulateGrad"}
    else:
        site |= (_recomputed if "checkpoint" in kinds else _forward).site_of(node)
        site["phase"] = "backward"
        if "CompiledFunction" in node.name():  # one node stands for all of the module's operators
            site["operator"] = operator
    name = " ".join(operators)
    is_hopper = int(os.environ["DRYWARP_ARCH"][3:]) >= 90
    site["stand_in"] = bool(
        _BY_CUDNN.search(name) or (is_hopper and _BY_CUDNN_FROM_HOPPER.search(name))
    )
    return site


def _python_site(frame: FrameType | None) -> tuple[dict[str, Any], set[str]]:
    """Also returns the kinds of all frames on the stack."""
    site: dict[str, Any] = {}
    modules, kinds = [], set()  # the innermost module first
    while frame:
        kinds.add(kind := _kind_of(frame.f_code.co_filename, frame.f_code.co_name))
        if kind == "user" and "file" not in site:
            site |= {"file": frame.f_code.co_filename, "line": frame.f_lineno}
        elif kind == "module":
            modules.append(frame.f_locals["self"])
        frame = frame.f_back
    if "tuning" in kinds or "optimizer" in kinds:
        site["phase"] = "tuning" if "tuning" in kinds else "optimizer"
    if modules and "tuning" not in kinds:
        site["module"] = _path(modules[-1], modules[0], "checkpoint" in kinds)
    return site, kinds


@cache
def _kind_of(file: str, function: str) -> str:
    if function == "_call_impl" and file.endswith("/torch/nn/modules/module.py"):
        return "module"
    if "/torch/optim/" in file:
        return "optimizer"
    if file.endswith("/torch/utils/checkpoint.py"):
        return "checkpoint"
    if _TUNERS.search(f"{file}:{function}"):
        return "tuning"
    generated = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    is_standard = file.startswith(sysconfig.get_path("stdlib")) and "-packages/" not in file
    is_generated = bool(generated and file.startswith(generated))
    return "library" if is_standard or is_generated or _LIBRARIES.search(file) else "user"


def _path(root: Any, module: Any, may_be_inner: bool) -> str:
    """A checkpointed module runs again with none of its parents on the stack."""
    if may_be_inner:
        root = next((it for it, paths in _paths.items() if id(root) in paths), root)
    if root not in _paths:
        prefix = type(getattr(root, "_orig_mod", root)).__name__
        _paths[root] = {id(it): name for name, it in root.named_modules(prefix=prefix)}
    return _paths[root].get(id(module), type(module).__name__).replace("._orig_mod", "")
