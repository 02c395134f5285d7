"""Locks, flags, warp synchronisation and block barriers."""

import numpy as np
import pytest
from execute.topics import INPUT, builds, check

build = builds("t4", "h100", "rtx5090", debug=("h100",))
X, T = INPUT[:64].astype(np.int64), np.arange(64)
ODD = X % 2 == 1
WARPS = [slice(0, 32), slice(32, 64)]


def ballots(votes):
    return np.repeat([(votes[warp].astype(np.int64) << T[:32]).sum() for warp in WARPS], 32)


def peers(keys):
    """For each thread, the threads of its warp that have the same key."""
    return [np.flatnonzero((keys == keys[t]) & (t // 32 == T // 32)) for t in T]


def exchanged(distance):
    sent = np.where(ODD, X // (T + 1), X)[T ^ distance]
    return np.where(ODD, sent, ~sent)


def shuffled():
    got = np.where(ODD, (X + INPUT[64:128]) % 2**32, X ^ 1)[T ^ 5]
    return np.where(ODD, got, got // (T + 1))


def voted():
    votes = ballots(np.where(T % 3, X & 1, X & 2) != 0)
    return np.where(T % 3, votes // (T + 1), ~votes)


TOTAL = INPUT[:192].sum()
WAITS = {
    "global_lock": ([TOTAL], 3),
    "lock_with_back_off": ([TOTAL], 3),
    "lock_that_counts_its_tries": ([TOTAL], 3),
    "ticket_lock": ([TOTAL, 192, 192], 3),
    "shared_lock": ([(T % 3 * X).sum()], 1),
    "chain_backwards": (192 - np.arange(192), 3),
    "ping_pong_in_a_warp": ([100], 1),
    "wait_for_many_flags": ([7] + [1] * 19, 20),
    "delay_by_the_clock": ([1] * 64, 1),
}
ANSWERS = {
    "shuffles_from_both_sides": (shuffled(), 64),
    "votes_from_both_sides": (voted(), 64),
    "partial_masks": ([X[p[0 if ODD[t] else -1]] for t, p in enumerate(peers(ODD))], 64),
    "masks_that_differ_by_lane": (
        [
            np.repeat(X.reshape(8, 8).sum(1), 8) * 8 ** (T // 8 % 3),
            ballots(ODD) & 0xFF << (T & 24),
            T // 8 % 2 + 2 * (T % 32 < 8),
        ],
        64,
    ),
    "matching_groups": ([[p[0] for p in peers(X % 5)], [len(p) for p in peers(X % 5)]], 64),
    "syncwarp_from_both_sides": (exchanged(1), 64),
    "shuffle_after_exits": (np.repeat(X.reshape(4, 16).sum(1) * [1, 0, 1, 0], 16), 64),
    "lanes_meet_again": ([-1] * 64, 64),
    "barrier_votes": (np.repeat([(INPUT[:80] % 2).sum(), 2, 1], 80), 80),
    "barrier_after_exits": (X[39::-1], 128),
    "barrier_in_a_loop_that_lanes_leave": ([INPUT[:128].sum()], 128),
    "barrier_from_both_sides": (exchanged(33), 64),
    "producer_and_consumer": (INPUT[:160].reshape(5, 32)[:, ::-1], 128),
    "barriers_named_by_registers": (
        [INPUT[np.arange(128) ^ 32], np.repeat((INPUT[:128] % 2).reshape(2, 64).sum(1), 64)],
        128,
    ),
}


@pytest.mark.parametrize("name", WAITS)
def test_spin_waits_end(name, build):
    expected, grid = WAITS[name]
    check("waiting", name, build, expected, grid=grid, waits=True)


@pytest.mark.parametrize("name", ANSWERS)
def test_synchronisation(name, build):
    expected, block = ANSWERS[name]
    check("waiting", name, build, expected, block=block)


def test_the_last_block_sees_what_the_others_wrote(build):
    check("waiting", "last_block_adds_up", build, [X[:40].sum(), 0, *X[:40]], grid=40)
