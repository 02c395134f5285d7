"""Defers launches until a later launch's addresses or branches depend on what they write.

They then run on snapshots of their arrays from the time of the launch. The user's arrays never
change. This serves `drywarp.triton(run=False)`.
"""

from __future__ import annotations

import copy
import io
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.frontends.python.datatypes import DType
from drywarp.frontends.python.tensor_map import TensorMap
from drywarp.frontends.python.tensors import Storage, in_storage, marked_storage
from drywarp.frontends.triton.accesses import Accesses
from drywarp.frontends.triton.snapshots import Bytes, Snapshot


@dataclass(eq=False)
class _Region:
    """The storage of one or more arguments, as a launch finds it."""

    start: int  # a host address
    end: int
    itemsize: int
    version: int | None  # PyTorch's count of changes to the tensor; None for other arrays
    parameters: set[int]  # the numbers of the arguments that lie in it
    earlier: list[_Write] = field(default_factory=list)  # deferred writes to it, the oldest first
    host: Snapshot = field(init=False)  # the host's bytes, which lack those writes

    def overlaps(self, other: _Region) -> bool:
        return self.start < other.end and other.start < self.end


@dataclass(eq=False)
class _Launch:
    action: Callable[..., object]
    args: list[object]  # with an `_ArrayRef` for each array
    regions: list[_Region]
    results: dict[_Region, Snapshot] | None = None  # of the regions that it writes, once it has run
    written: list[_Region] = field(default_factory=list)


class _Write(NamedTuple):
    launch: _Launch
    region: _Region
    is_update: bool  # the launch reads the region too
    owners: list[Callable[[], object]]  # each gives None once its memory is freed


class _ArrayRef(NamedTuple):
    """The address and layout of an array, which do not keep it alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType


class DeferredLaunches:
    """The launches that have not run. Their arrays must be marked by `tensors.in_storage`."""

    def __init__(self) -> None:
        self._writes: list[_Write] = []  # the latest ones to each live array, the oldest first
        self._snapshots: weakref.WeakValueDictionary[int, Snapshot] = weakref.WeakValueDictionary()

    def defer(
        self, action: Callable[..., object], args: Sequence[object], accesses: Accesses
    ) -> None:
        """Records that `action(*args)` would run now."""
        launch = _Launch(action, _map_arrays(args, _array_ref), [])
        writes = []
        for region, storages in self._regions(args).items():
            self._take_snapshot(region, storages)
            launch.regions.append(region)
            if region.parameters & accesses.written:
                launch.written.append(region)
                owners = [_reference(storage.owner) for storage in storages]
                is_update = bool(region.parameters & accesses.updated)
                writes.append(_Write(launch, region, is_update, owners))
        for write in writes:
            start, end = write.region.start, write.region.end
            kept = (it for it in self._writes if it.region.start < start or end < it.region.end)
            self._writes = [*kept, write]

    def up_to_date(
        self, names: Sequence[str], args: Sequence[object], needed: Collection[int]
    ) -> list[object]:
        """Returns `args`, the `needed` ones replaced by copies that have the deferred writes."""
        copies = {}
        for region, storages in self._regions(args).items():
            if region.earlier and (used := region.parameters.intersection(needed)):
                self._take_snapshot(region, storages)
                _run_earlier(region)
                copies[region] = _contents(region)
                _warn_of_unseen_reset(names[min(used)], region, copies[region])
        return _map_arrays(args, partial(_view_in_copies, copies))

    def _regions(self, args: Sequence[object]) -> dict[_Region, list[Storage]]:
        """Groups the arguments' storages into regions, merging those that overlap."""
        self._writes = [it for it in self._writes if any(own() is not None for own in it.owners)]
        found = [
            (storage.data.ctypes.data, number, array.itemsize, storage)
            for number, value in enumerate(args)
            for array in _arrays(value)
            if (storage := marked_storage(array)) and storage.data.size
        ]
        regions: dict[_Region, list[Storage]] = {}
        region = None
        for start, number, itemsize, storage in sorted(found, key=lambda it: it[:2]):
            if region is None or start >= region.end:
                region = _Region(start, start, itemsize, storage.version, set())
            region.end = max(region.end, start + storage.data.size)
            region.parameters.add(number)
            regions.setdefault(region, []).append(storage)
        for region in regions:
            region.earlier = [it for it in self._writes if it.region.overlaps(region)]
        return regions

    def _take_snapshot(self, region: _Region, storages: list[Storage]) -> None:
        # The storages overlap, so together they hold every byte of the region.
        data = np.lib.stride_tricks.as_strided(storages[0].data, (region.end - region.start,), (1,))
        region.host = Snapshot(data, self._snapshots.get(region.start))
        self._snapshots[region.start] = region.host


def _run_earlier(region: _Region) -> None:
    """Runs the launches that a region's contents depend on, each after those that it needs."""
    pending = [write.launch for write in region.earlier]
    while pending:
        launch = pending[-1]
        inputs = (write.launch for each in launch.regions for write in each.earlier)
        if waited_for := [it for it in inputs if it.results is None]:
            pending += waited_for
        elif pending.pop().results is None:
            copies = {each: _contents(each) for each in launch.regions}
            with redirect_stdout(io.StringIO()):  # hides the kernel's printf
                launch.action(*_map_arrays(launch.args, partial(_view_in_copies, copies)))
            launch.results = {it: Snapshot(copies[it], it.host) for it in launch.written}
            for each in launch.regions:
                each.earlier = []
            launch.regions = []


def _contents(region: _Region) -> Bytes:
    """Applies the deferred writes to the host's bytes, except where the host has written since."""
    data = region.host.read()
    for launch, written, _, _ in region.earlier:
        assert launch.results is not None
        start, end = max(region.start, written.start), min(region.end, written.end)
        here, there = (slice(start - it.start, end - it.start) for it in (region, written))
        size = 1 if (end - start) % region.itemsize else region.itemsize
        differs = region.host.read()[here] != written.host.read()[there]
        is_set = differs.reshape(-1, size).any(axis=1).repeat(size)
        # PyTorch counts a change even if it left the same bytes, as `zero_()` often does here.
        is_reset = (
            None not in (region.version, written.version) and region.version != written.version
        )
        if is_set.any() or not is_reset:
            np.copyto(data[here], launch.results[written].read()[there], where=~is_set)
    return data


def _warn_of_unseen_reset(name: str, region: _Region, contents: Bytes) -> None:
    """Warns if the host may have reset a NumPy array to the same bytes, which leaves no trace."""
    latest = region.earlier[-1]
    is_in_doubt = region.version is None and latest.is_update and latest.region.host == region.host
    if is_in_doubt and Snapshot(contents, region.host) != region.host:
        warnings.warn(
            f"`{name}` is taken as an earlier launch left it. If host code resets it in between, "
            "run=False cannot see that: pass a new array to each launch, or use run=True.",
            stacklevel=2,
        )


def _reference(owner: object) -> Callable[[], object]:
    """Returns a weak reference if the memory dies with `owner`, and otherwise a strong one."""
    owns_memory = (
        owner.flags.owndata if isinstance(owner, np.ndarray) else hasattr(owner, "resize_")
    )
    return weakref.ref(owner) if owns_memory else lambda: owner


def _arrays(value: object) -> Iterator[NDArray[Any]]:
    for member in value if isinstance(value, list) else [value]:
        if isinstance(member, np.ndarray | TensorMap):
            yield member.array if isinstance(member, TensorMap) else member


def _map_arrays(args: Sequence[object], change: Callable[[Any], object]) -> list[object]:
    """Applies `change` to each array or `_ArrayRef` in `args`, also in tensor maps and tables."""

    def mapped(value: object) -> object:
        if isinstance(value, list):
            return _map_arrays(value, change)
        if isinstance(value, TensorMap):
            changed = copy.copy(value)
            vars(changed)["array"] = change(value.array)
            return changed
        return change(value) if isinstance(value, np.ndarray | _ArrayRef) else value

    return [mapped(value) for value in args]


def _array_ref(array: NDArray[Any]) -> _ArrayRef | NDArray[Any]:
    if not array.size or not marked_storage(array):
        return array
    return _ArrayRef(array.ctypes.data, array.shape, array.strides, array.dtype)


def _view_in_copies(copies: dict[_Region, Bytes], array: _ArrayRef | NDArray[Any]) -> object:
    """Returns the same view into the copy of the array's region, or `array` if there is none."""
    ref = array if isinstance(array, _ArrayRef) else _array_ref(array)
    for region, data in copies.items():
        if isinstance(ref, _ArrayRef) and region.start <= ref.address < region.end:
            offset = ref.address - region.start
            view: NDArray[Any] = np.ndarray(ref.shape, ref.dtype, data, offset, ref.strides)
            return in_storage(view, Storage(data, data))
    return array
