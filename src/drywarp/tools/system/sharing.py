"""Max-min fair speeds for operations that share resources."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Key = TypeVar("Key", bound=Hashable)
Use = dict[int, float]  # resource to the share of it that an operation takes at full speed
_ALIKE = 1 - 1e-12  # levels that differ only by rounding
_NOTHING = 1e-100  # so that a resource with no user has a level


def merge_alike(columns: Iterable[tuple[int, Mapping[Key, float]]]) -> dict[Key, int]:
    """Numbers the keys, those alike that have the same value in every column.

    Resources that all operations use alike behave as one, which makes 72 GPUs as quick as two.
    """
    signatures: dict[Key, list[tuple[int, float]]] = defaultdict(list)
    for number, column in columns:
        for key, value in column.items():
            signatures[key].append((number, value))
    numbers: dict[tuple[tuple[int, float], ...], int] = {}
    return {key: numbers.setdefault(tuple(it), len(numbers)) for key, it in signatures.items()}


class Sharing:
    """Running operations, each in a slot. A speed is a share of the speed that one has alone."""

    def __init__(self, slots: int, resources: int) -> None:
        self.capacity = np.ones(resources)
        self._full = np.ones(slots)
        # An entry for each use of a resource by an operation.
        self._users, self._resources = np.empty(0, np.intp), np.empty(0, np.intp)
        self._uses = np.empty(0)

    def start(self, slot: int, use: Use) -> None:
        self._users = np.concatenate((self._users, [slot] * len(use)))
        self._resources = np.concatenate((self._resources, list(use)))
        self._uses = np.concatenate((self._uses, list(use.values())))

    def stop(self, slot: int) -> None:
        others = self._users != slot
        self._users, self._resources = self._users[others], self._resources[others]
        self._uses = self._uses[others]

    def speeds(self) -> NDArray[np.float64]:
        """All speed up together, and those on a resource that fills stay at the speed reached.

        A resource's *level* is the speed at which its unsettled users would fill it. Levels only
        rise, so each round settles every resource whose users meet no lower one elsewhere.
        """
        users, resources, uses = self._users, self._resources, self._uses
        speeds, left, count = self._full.copy(), self.capacity, len(self.capacity)
        while True:
            levels = (left / (np.bincount(resources, uses, count) + _NOTHING))[resources]
            lowest = self._full.copy()
            np.minimum.at(lowest, users, levels)
            limits, is_short = lowest[users], levels < 1
            is_held = np.bincount(resources, limits < levels * _ALIKE, count)[resources]
            settled = users[is_short & (is_held == 0)]
            if not len(settled):
                return speeds
            speeds[settled] = lowest[settled]
            is_settled = speeds[users] < 1
            taken = np.bincount(resources, uses * limits * is_settled, count)
            left = np.maximum(left - taken, 1 - _ALIKE)
            rest = (is_short > is_settled).nonzero()[0]
            if not len(rest):
                return speeds
            users, resources, uses = users[rest], resources[rest], uses[rest]
