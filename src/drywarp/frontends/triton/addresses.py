"""Maps host addresses from `data_ptr()`, which a kernel casts to pointers, back to arrays."""

from __future__ import annotations

import gc
import sys
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drywarp.errors import Error
from drywarp.frontends.python.tensors import find_storage, in_storage, view_tensor

ADVICE = (
    "The kernel casts integers to pointers. Such an address must be that of a CPU tensor or array "
    "that is still alive, and be passed as an argument or in a table of nothing but addresses."
)
_LOWEST_ADDRESS = 1 << 20  # smaller numbers are sizes or offsets


def resolve_addresses(args: Sequence[object], candidates: Collection[int]) -> list[object]:
    """Replaces each address in `args` by an array, and each table of them by a list of arrays.

    `candidates` are the numbers of the arguments that the kernel casts to pointers.
    """
    held = {number: _integers(args[number]) for number in candidates}
    arrays = _arrays_at({it for values in held.values() for it in values if it >= _LOWEST_ADDRESS})
    changed = list(args)
    for number, values in held.items():
        if arrays.keys() & values and all(it in arrays for it in values if it):
            table = [arrays.get(it) for it in values]
            changed[number] = table if isinstance(args[number], np.ndarray) else table[0]
    return changed


def _integers(value: object) -> list[int]:
    if isinstance(value, np.ndarray) and value.dtype in (np.int64, np.uint64):
        found: list[int] = value.reshape(-1).tolist()
        return found
    return [value] if isinstance(value, int) and value >> 31 else []


def _arrays_at(addresses: set[int]) -> dict[int, NDArray[Any]]:
    """Maps each address in a live storage to the bytes from there to that storage's end."""
    found: dict[int, NDArray[Any]] = {}
    pending = np.array(sorted(addresses), np.uint64)
    for source in _live_arrays() if addresses else ():
        with suppress(Error):  # such as a tensor on another device
            view = source if isinstance(source, np.ndarray) else view_tensor("", source)
            storage = find_storage(source, view)
            start = storage.data.ctypes.data
            is_inside = (start <= pending) & (pending < start + storage.data.size)
            for address in pending[is_inside].tolist():
                found[address] = in_storage(storage.data[address - start :], storage)
            if not (pending := pending[~is_inside]).size:
                break
    return found


def _live_arrays() -> Iterator[Any]:
    """Yields PyTorch's tensors, then NumPy's arrays, which `gc` finds only via their holders."""
    objects = gc.get_objects()
    if torch := sys.modules.get("torch"):
        yield from (it for it in objects if type(it) in (torch.Tensor, torch.nn.Parameter))
    objects += [frame.f_locals for frame, _ in traceback.walk_stack(sys._getframe())]
    while objects := [it for it in gc.get_referents(*objects) if not gc.is_tracked(it)]:
        yield from (it for it in objects if type(it) is np.ndarray and not it.dtype.hasobject)
