"""Cooperative groups, libcu++ and CUB."""

import numpy as np
import pytest
from execute.topics import INPUT, builds, check, fault, kernel_of, launch
from support import line_of, load_text

import drywarp

build = builds("h100")
cub_build = builds("rtx5090")
X, T = INPUT[:64].astype(np.int64), np.arange(64)


def groups(keys):
    """Whether two threads are of one warp and have the same key."""
    return (keys == keys[:, None]) & (T[:, None] // 32 == T // 32)


@pytest.mark.parametrize("size", [1, 4, 16, 32, 64, 128])
def test_tiles(size, build):
    tiles = INPUT[:256].reshape(-1, size)
    expected = [
        tiles.sum(1).repeat(size),
        tiles.cumsum(1).ravel(),
        tiles[:, -1].repeat(size),
        (tiles % 16 == 0).any(1).repeat(size),
    ]
    check("libraries", f"tiles_{size}", build, expected, block=256, waits=size > 32)


def test_a_debug_build_finds_the_scratch_space_and_the_line_of_a_fault():
    source = """#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __global__ void total(int* out) {
        const auto tile = cg::tiled_partition<64>(cg::this_thread_block());
        if (threadIdx.x < out[2]) {
            out[tile.meta_group_rank()] = cg::reduce(tile, int(threadIdx.x), cg::plus<int>());
        }
    }"""
    kernel, out = load_text(source, "a100", flags=["-G"]), np.int32([0, 0, 128])
    kernel.run(out, grid=1, block=128)
    assert list(out[:2]) == [sum(range(64)), sum(range(64, 128))]
    with pytest.raises(drywarp.KernelFault, match="Deadlock") as error:
        kernel.run(np.int32([0, 0, 96]), grid=1, block=128)
    assert error.value.line == line_of(source, "cg::reduce(")


def test_tiles_that_diverge(build):
    rounds, sums = T // 8 % 3, X.reshape(8, 8).sum(1).repeat(8)
    check("libraries", "tiles_that_diverge", build, np.choose(rounds, [X, sums, 8 * sums]))


def test_coalesced_threads(build):
    same = groups(X % 2)
    expected = np.array([np.tril(same, -1) @ X, (same * X).max(1)]) * (X % 2)
    check("libraries", "coalesced_threads", build, expected)


def test_partitions(build):
    expected = [groups(X % 3) @ X, np.tril(groups(X % 2), -1).sum(1)]
    check("libraries", "labeled_partition", build, expected)


def test_grid_sync(build):
    check("libraries", "grid_sync", build, np.roll(INPUT[:1280], -300) + 3, grid=20, waits=True)


@pytest.mark.parametrize("method", ["run", "profile"])
def test_grid_sync_needs_every_block_resident(method):
    kernel = kernel_of("libraries", "t4")
    shared = 40_000  # one block an SM
    blocks = kernel.machine.sms
    launch("libraries", "only_grid_sync", ("t4",), method, grid=blocks, shared=shared)
    with pytest.raises(drywarp.KernelFault, match=f"these {blocks} fill the GPU") as error:
        launch("libraries", "only_grid_sync", ("t4",), method, grid=blocks + 1, shared=shared)
    assert error.value.kind == "deadlock"


def test_atomic_references(build):
    expected = [
        X.sum(),
        X.max(),
        -64,
        -1,
        0x10101010,
        np.float32(63).view(np.uint32),
        T.sum() + 320,
    ]
    check("libraries", "atomic_references", build, np.int64(expected), waits=True)


@pytest.mark.parametrize(
    ("name", "grid", "expected"),
    [
        ("atomic_wait", 3, [9] * 192),
        ("barrier", 1, np.roll(X, -35)),
        ("barrier_with_a_timeout", 1, [1] * 64),
        ("latch", 3, [192] * 193),
        ("semaphores", 2, [INPUT[:128].sum()]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_waits(name, grid, expected, build):
    check("libraries", name, build, expected, grid=grid, waits=True)


def test_a_barrier_that_backs_off_still_deadlocks(build):
    fault("libraries", "barrier_short_of_one", build, "deadlock", grid=50_000)


CUB = {
    "radix_sort": np.sort(INPUT[:512]),
    "merge_sort": np.sort(INPUT[:512])[::-1],
    "histogram": np.tile(np.bincount(INPUT[:512] % 32), 2),
    "reductions": [INPUT[:100].sum(), INPUT[:128].sum()],
    "logical_warps": np.append(
        INPUT[:128].reshape(16, 8).cumsum(1), INPUT[:128].reshape(4, 32)[:, :7].sum(1)
    ),
}


@pytest.mark.parametrize("name", CUB)
def test_cub(name, cub_build):
    check("cub", name, cub_build, CUB[name], block=128)


@pytest.mark.parametrize("tiles", [50, 4000])
def test_look_back_scan(tiles, cub_build):
    expected = np.resize(INPUT, 128 * tiles).cumsum()[127::128]
    check("cub", "look_back_scan", cub_build, expected, grid=tiles, block=128, waits=True)
