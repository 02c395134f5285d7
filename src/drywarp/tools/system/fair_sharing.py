"""Computes max-min fair speeds for operations that share resources."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Key = TypeVar("Key", bound=Hashable)
Use = dict[int, float]  # resource to the share of it that an operation takes at full speed
_TOLERANCE = 1 - 1e-12  # two levels within this factor count as equal
_EPSILON = 1e-100  # avoids dividing by zero for a resource with no user


def equivalence_classes(columns: Iterable[Mapping[Key, float]]) -> dict[Key, int]:
    """Numbers the keys, so that keys with the same value in every column share a number.

    Resources that all operations use alike behave as one, which makes 72 GPUs as quick as two.
    """
    signatures: dict[Key, list[tuple[int, float]]] = defaultdict(list)
    for number, column in enumerate(columns):
        for key, value in column.items():
            signatures[key].append((number, value))
    numbers: dict[tuple[tuple[int, float], ...], int] = {}
    return {key: numbers.setdefault(tuple(it), len(numbers)) for key, it in signatures.items()}


class FairSharing:
    """The running operations, each in a slot. A speed of 1 is an operation's speed when alone."""

    def __init__(self, slots: int, resources: int) -> None:
        self.capacity = np.ones(resources)
        self._full_speed = np.ones(slots)
        # These parallel arrays have an entry for each use of a resource by an operation.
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
        """Solves by progressive filling: all speed up together until their resource is full.

        A resource's *level* is the speed at which its unsettled users would fill it. Levels only
        rise, so each round settles every resource whose users meet no lower one elsewhere.
        """
        users, resources, uses = self._users, self._resources, self._uses
        speeds, remaining, count = self._full_speed.copy(), self.capacity, len(self.capacity)
        while True:
            levels = (remaining / (np.bincount(resources, uses, count) + _EPSILON))[resources]
            lowest = self._full_speed.copy()
            np.minimum.at(lowest, users, levels)
            limits, is_overfull = lowest[users], levels < 1
            held_elsewhere = np.bincount(resources, limits < levels * _TOLERANCE, count)[resources]
            settled = users[is_overfull & (held_elsewhere == 0)]
            if not len(settled):
                return speeds
            speeds[settled] = lowest[settled]
            is_settled = speeds[users] < 1
            taken = np.bincount(resources, uses * limits * is_settled, count)
            remaining = np.maximum(remaining - taken, 1 - _TOLERANCE)
            rest = (is_overfull > is_settled).nonzero()[0]
            if not len(rest):
                return speeds
            users, resources, uses = users[rest], resources[rest], uses[rest]
