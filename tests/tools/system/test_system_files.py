"""Shipped systems, and those that users write."""

import re

import pytest
from support import ROOT

import drywarp
from drywarp.machine.catalog import find_system

MANUAL = ROOT / "docs" / "reference" / "machine-files.md"
OWN = re.search(r"## Systems\n.*?```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
HEIR = 'format = 1\ninherit = "hgx-h100-8"\n'


@pytest.fixture
def written(tmp_path):
    def write(text):
        (path := tmp_path / "mine.toml").write_bytes(text.encode())
        return path

    return write


@pytest.mark.parametrize(
    ("name", "gpus", "pair", "host"),
    [
        ("hgx-a100-8", 8, 600, 64),
        ("hgx-h100-8", 8, 900, 128),
        ("hgx-h200-8", 8, 900, 128),
        ("hgx-h100-4", 4, 300, 128),
        ("hgx-b200-8", 8, 1800, 128),
        ("gb200-nvl72", 72, 1800, 450),
        ("pcie5-8", 8, 128, 128),
    ],
)
def test_the_vendors_figures_add_both_directions(name, gpus, pair, host):
    system = find_system(name)
    topology = system.topology

    def both_ways(route):
        return 2e-9 * min(topology.specs[link.spec].bytes_per_second for link in route)

    assert system.gpus == gpus
    assert both_ways(topology.route(0, gpus - 1)) == pytest.approx(pair)
    assert both_ways(topology.to_host(gpus - 1)) == pytest.approx(host)


def test_evidence_is_not_inherited():
    grades = [
        find_system(it).figures["nccl.launch_us"].grade for it in ("hgx-h100-8", "hgx-h200-8")
    ]
    assert grades == ["fitted", "assumed"]


def test_the_manuals_system_uses_its_bridges(written):
    path = written(OWN)
    pair, whole = (drywarp.collective("all-reduce", 1 << 30, path, gpus) for gpus in (2, 4))
    assert pair.link == "gpu0 > gpu1 (bridge_a)" and whole.link.endswith("(host)")
    host_link = 64e9 * 0.8  # and two of them leave each pair
    assert pair.bus_bandwidth > 3 * host_link
    assert whole.bus_bandwidth == pytest.approx(2 * host_link, rel=0.1)


def test_files_may_be_typed_freely(written):
    expected = drywarp.collective("all-gather", 1 << 20, written(OWN))
    typed = OWN.replace('"gpu0"', '"GPU 0"').replace('"nvlink"', '"NVLink"').replace("\n", "\r\n")
    assert drywarp.collective("all-gather", 1 << 20, written(f"\ufeff{typed}")) == expected


def test_an_edited_file_is_read_again(written):
    def seconds(count):
        path = written(f"{HEIR}links.nvlink.count = {count}")
        return drywarp.collective("all-reduce", 1 << 33, path, algorithm="ring").seconds

    assert seconds(9) == pytest.approx(2 * seconds(18), rel=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('drop = ["links.nvlink", "links.socket"]', "disconnected: .* from gpu0 to gpu4"),
        ('drop = ["links.host"]', "disconnected: .* from gpu0 to a CPU"),
        ("links.nvlink.both_ways = 50e9", "exactly one of each_way and both_ways"),
        ("links.nvlink.each_way = 25", "each_way"),
        ('links.nvlink.joins = ["gpu", "nvswich"]', "Did you mean nvswitch"),
        ('links.nvlink.joins = ["gpu0-8", "nvswitch"]', "from gpu0 to gpu7"),
        ('links.nvlink.joins = ["gpu"]', "names two ends"),
        ('links.nvlink.joins = ["gpu0-4", "gpu4-7"]', "overlap"),
        ('links.b = {joins = ["gpu0", "cpu0"], kind = "pcie", each_way = 1e9}', "both join"),
        ("links.b.each_way = 1e9", "lacks links.b.joins"),
        ('gpus = 256\nlinks.nvlink.joins = ["gpu", "gpu"]', "at most 2,048 pairs"),
        ("links.my-link.each_way = 1e9", "only letters, digits and underscores"),
        ("switches.nvswich.reduces = false", "Did you mean nvswitch"),
        ("links.nvlnk.each_way = 1e9", "Did you mean nvlink"),
        ('links.nvlink.joins = ["gpu0", "gpu0"]', "to itself"),
        ('gpu = "mi300x"', "is AMD's"),
        ('inherits = "x"', "Did you mean inherit"),
        ("gpus = 257", "256"),
        ('gpu = "h1000"', "no GPU 'h1000'"),
        ('gpu = "mine.toml"', "is a system"),
    ],
)
def test_mistakes_are_named(written, text, message):
    with pytest.raises(drywarp.Error, match=message):
        drywarp.Step(written(HEIR + text))
