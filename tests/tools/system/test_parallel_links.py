"""Traffic between groups of GPUs uses all the links that join them."""

from collections import Counter

import pytest

import drywarp
from drywarp.machine.catalog import find_system
from drywarp.tools.system.traffic import Communicator

SIZE = 8 << 30
NIC = 50e9 * 0.8  # at a link's default efficiency


def link(one, other, rate=50e9, kind="pcie"):
    return f'{{ joins = ["{one}", "{other}"], kind = "{kind}", each_way = {rate} }}'


def nodes(count, size, network, switches="", direct=False):
    """NVLink domains with slow host links, and `network` between them."""
    lines = [f'format = 1\ninherit = "nccl-hopper"\ngpu = "h100"\ngpus = {count * size}']
    lines += [f"switches.nv.count = {count}", switches, "[links]"]
    lines += [f"host = {link('gpu', 'cpu', 0.5e9)}"]
    for node in range(count):
        members = f"gpu{node * size}-{node * size + size - 1}"
        inside = (members, 150e9) if direct else (f"nv{node}", 450e9)
        lines += [f"nv{node} = {link(members, *inside, 'nvlink')}"]
    return "\n".join([*lines, *(f"net{n} = {it}" for n, it in enumerate(network))])


NET = "switches.net.count = 1"
TWO_NODES = nodes(2, 8, [link("gpu", "net")], NET)
# Each with its GPUs, those of a node, and the links that leave a node.
SYSTEMS = {
    "a NIC a GPU": (TWO_NODES, 16, 8, 8),
    "four nodes": (nodes(4, 8, [link("gpu", "net")], NET), 32, 8, 8),
    "three nodes of five": (nodes(3, 5, [link("gpu", "net")], NET), 15, 5, 5),
    "direct NVLink inside": (nodes(2, 4, [link("gpu", "net")], NET, direct=True), 8, 4, 4),
    "cables between GPUs": (nodes(2, 8, [link("gpu0-7", "gpu8-15")]), 16, 8, 8),
    "rails": (
        nodes(
            3,
            4,
            [link(f"gpu{at}-{at + 3}", "rail") for at in (0, 4, 8)],
            "switches.rail.count = 4",
        ),
        *(12, 4, 4),
    ),
    "two NICs a node": (
        nodes(2, 8, [link(f"gpu{n}", "net") for n in (0, 4, 8, 12)], NET),
        16,
        8,
        2,
    ),
    "two planes": (
        nodes(2, 4, [link("gpu", "net0", 25e9), link("gpu", "net1", 25e9)], NET.replace("1", "2")),
        *(8, 4, 4),
    ),
    "three spines": (
        nodes(2, 8, [link(f"nv{n}", "spine") for n in (0, 1)], "switches.spine.count = 3"),
        *(16, 8, 3),
    ),
}


@pytest.fixture
def written(tmp_path):
    def write(text):
        (path := tmp_path / "system.toml").write_text(text)
        return path

    return write


@pytest.mark.parametrize("name", SYSTEMS)
def test_every_collective_fills_the_links_between_nodes(written, name):
    text, n, size, links = SYSTEMS[name]
    comm = Communicator(find_system(written(text)), tuple(range(n)))
    leaving_a_node = {  # for each byte of the size
        ("all-reduce", "ring"): 2 * (n - 1) / n,
        ("all-gather", "ring"): (n - 1) / n,
        ("reduce-scatter", "ring"): (n - 1) / n,
        ("broadcast", "ring"): 1,
        ("all-to-all", "direct"): size * (n - size) / n,
    }
    for (op, algorithm), amount in leaving_a_node.items():
        traffic = comm.traffic(op, algorithm)
        assert traffic.seconds_per_byte == pytest.approx(amount / (links * NIC)), op
    assert comm.traffic("all-reduce", "tree").seconds_per_byte <= 2 / (links * NIC) * 1.001


def test_an_all_reduce_on_two_nodes_is_bound_by_eight_nics(written):
    result = drywarp.collective("all-reduce", 1 << 30, written(TWO_NODES))
    assert result.bus_bandwidth == pytest.approx(8 * NIC, rel=0.05)
    assert "net" in result.link


def test_only_the_nics_of_the_gpus_that_take_part_are_used(written):
    comm = Communicator(find_system(written(TWO_NODES)), (9, 0, 8, 1))
    assert comm.traffic("all-gather", "ring").seconds_per_byte == pytest.approx(0.75 / (2 * NIC))


def test_a_broadcast_reaches_every_gpu_but_its_root(written):
    received = Counter()
    comm = Communicator(find_system(written(TWO_NODES)), (3, *range(4, 16), 0, 1, 2))
    for it, amount in comm.traffic("broadcast", "ring").links.items():
        received[it.target] += amount
    assert [received[f"gpu{n}"] for n in range(16)] == pytest.approx(
        [int(n != 3) for n in range(16)]
    )


def test_unequal_links_share_by_their_rates(written):
    cables = [link("gpu0-3", "gpu8-11"), link("gpu4-7", "gpu12-15", 25e9)]
    result = drywarp.collective("all-gather", SIZE, written(nodes(2, 8, cables)))
    assert result.bus_bandwidth == pytest.approx(6 * NIC, rel=0.1)


def test_a_step_spreads_copies_and_collectives_alike(written):
    path = written(SYSTEMS["three spines"][0])
    step = drywarp.Step(path)
    step.copy(SIZE, source=0, target=8)
    step.collective("all-gather", SIZE)
    copy, gather = (it.alone for it in step.predict().operations)
    assert copy == pytest.approx(SIZE / (3 * NIC), rel=0.01)
    assert gather == pytest.approx(SIZE * 15 / 16 / (3 * NIC), rel=0.05)


def test_nvls_uses_every_switch_that_reduces(written):
    half = "count = 9, each_way = 25e9, nccl_efficiency = 0.81"
    text = f"""format = 1
        inherit = "hgx-h100-8"
        switches.other.reduces = true
        links.nvlink.count = 9
        links.other = {{ joins = ["gpu", "other"], kind = "nvlink", {half} }}"""
    for algorithm in ("nvls", "ring"):
        split, whole = (
            drywarp.collective("all-reduce", SIZE, it, algorithm=algorithm).seconds
            for it in (written(text), "hgx-h100-8")
        )
        assert split == pytest.approx(whole)
