"""Clusters: their places, their barriers, and one another's shared memory."""

import numpy as np
import pytest
from isa.tensor.launching import execute, kernel, races
from support import KERNELS

import drywarp

DATA = np.random.default_rng(0).integers(0, 1000, (8, 64), np.int32)


def test_ranks_and_places():
    out = np.zeros((4, 6, 4), np.uint32)
    kernel("cluster_groups", "places").run(out, grid=(6, 4), block=1, cluster=(3, 2))
    y, x = np.indices((4, 6))
    rank, size, cluster, sm = out.transpose(2, 0, 1)
    np.testing.assert_array_equal(rank, y % 2 * 3 + x % 3)
    np.testing.assert_array_equal(cluster, y // 2 * 2 + x // 3)
    assert np.all(size == 6)
    assert len(set(sm[cluster == 1])) == 6


@pytest.mark.parametrize("gpu", ["h100", "rtx5090"])
@pytest.mark.parametrize("size", [1, 4])
def test_atomics_and_reads_in_other_blocks(size, gpu):
    out = np.zeros_like(DATA)
    execute(
        kernel("cluster_groups", "neighbours", gpu), DATA, out, 1, grid=8, block=64, cluster=size
    )
    pairs = np.pad(DATA.reshape(8, 32, 2).sum(axis=2), [(0, 0), (0, 32)]).reshape(-1, size, 64)
    np.testing.assert_array_equal(out, np.roll(pairs, 2, axis=1).reshape(8, 64))


def test_a_block_must_outlive_those_that_read_it():
    args = DATA, np.zeros_like(DATA), 0
    report = kernel("cluster_groups", "neighbours").profile(*args, grid=8, block=64, cluster=4)
    assert ["exiting" in race.message for race in races(report)] == [True]


def test_stores_and_copies_between_blocks():
    out = np.zeros_like(DATA)
    execute(kernel("clusters", "exchange"), DATA, out, grid=8, block=64, cluster=2)
    theirs = DATA[np.arange(8) ^ 1]
    np.testing.assert_array_equal(out, theirs[:, ::-1] + 3 * theirs)


def test_multicast_reads_l2_once():
    out = np.zeros_like(DATA)
    report = execute(kernel("clusters", "broadcast"), DATA, out, grid=8, block=64, cluster=8)
    assert np.all(out == DATA[0])
    assert report.metrics["lts__t_sectors_op_read.sum"] == 8
    assert report.summary["cluster"] == [8, 1, 1]


def test_large_clusters_leave_sms_idle():
    """The H100's GPCs have 16 or 18 SMs, so clusters of 10 use 80 of its 132."""
    busy, out = kernel("clusters", "busy"), np.zeros(64, np.float32)
    launch = {"grid": 1320, "block": 64, "shared": 200_000}
    alone = busy.profile(out, **launch)
    with pytest.warns(UserWarning, match="opt-in"):
        together = busy.profile(out, **launch, cluster=10)
    assert together.cycles / alone.cycles == pytest.approx(17 / 10, rel=0.05)
    assert any("52 of 132 SMs" in note for note in together.method["assumptions"])


@pytest.mark.parametrize(
    ("gpu", "grid", "cluster", "rule"),
    [
        ("h100", 32, 32, "at most 8 blocks, or 16 by opt-in"),
        ("rtx5090", 16, 16, "at most 8 blocks"),
        ("h100", 6, 4, "must be a multiple of the cluster's"),
        ("a100", 2, 2, "need sm_90 or later"),
    ],
)
def test_an_illegal_size_is_told_its_rule(gpu, grid, cluster, rule):
    saxpy, x = drywarp.load(KERNELS / "saxpy.cu", gpu), np.zeros(1, np.float32)
    with pytest.raises(drywarp.Error, match=rule):
        saxpy.run(1, 1.0, x, x, grid=grid, block=32, cluster=cluster)


def test_a_forgotten_cluster_is_suggested():
    with pytest.raises(drywarp.KernelFault, match="Is --cluster given"):
        kernel("clusters", "exchange").run(DATA, np.zeros_like(DATA), grid=8, block=64)
