import json
import shutil
from pathlib import Path

import pytest
from support import ROOT

EXAMPLE = ROOT / "examples" / "block.s"


@pytest.fixture(autouse=True)
def block(drywarp):
    shutil.copy(EXAMPLE, "block.s")


def test_the_tables_name_each_cause(drywarp):
    out = drywarp("schedule block.s --machine simple-core --ready").out
    assert "7 cycles as written, 6 scheduled, which is optimal" in out
    for words in ("unit multiplier", "read after write", "issue width", "Ready lists"):
        assert words in out


def test_every_output_can_be_written_at_once(drywarp):
    result = drywarp("schedule block.s -o fast.s --dot g.dot --mermaid g.mmd --json -")
    found = json.loads(result.out)
    assert (found["format"], found["cycles"], found["proven"]) == (1, 6, True)
    assert found["text"] == Path("fast.s").read_text() != EXAMPLE.read_text()
    edges = found["blocks"][0]["edges"]
    assert {"from": 2, "to": 5, "latency": 0, "kind": "war", "on": "a0"} in edges
    assert Path("g.dot").read_text().count(" -> ") == len(edges)
    assert "WAR a0" in Path("g.mmd").read_text()


def test_only_the_order_of_a_file_changes(drywarp):
    data = b"\xef\xbb\xbf" + EXAMPLE.read_bytes().replace(b"\n", b" # caf\xe9\r\n")
    Path("saved.s").write_bytes(data)
    assert drywarp("schedule saved.s -o fast.s").status == 0
    moved = Path("fast.s").read_bytes()
    assert moved != data and sorted(moved.split(b"\r\n")) == sorted(data.split(b"\r\n"))


def test_text_stays_text_in_graphs(drywarp):
    Path("odd.s").write_text('"<b>]":\nla a0, "<i>"\n')
    drywarp("schedule odd.s --mermaid g.mmd --dot g.dot")
    assert "<" not in Path("g.mmd").read_text() and '\\"<i>\\"' in Path("g.dot").read_text()


def test_a_kernel_is_analysed(drywarp):
    found = json.loads(drywarp("schedule saxpy.cu --gpu a100 --json -").out)
    assert found["bound"] <= found["cycles"] and len(found["blocks"]) >= 2
    assert "Critical path" in drywarp("schedule saxpy.cu --block all").out


def test_a_core_is_shown_and_exported(drywarp):
    assert "classes.div.interval" in drywarp("machines rocket").out
    assert "IssueWidth = 2" in drywarp("machines sifive-u74 --llvm -").out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("schedule block.s -o block.s", "is an input"),
        ("schedule block.s -o x --dot x", "Two outputs"),
        ("schedule absent.s", "Cannot read"),
        ("schedule block.s --method best", "Choose from"),
        ("schedule block.s --machine rockt", "Did you mean rocket"),
        ("schedule block.s --block 2", "no block"),
        ("schedule block.s --gpu h100", "SASS is in capitals"),
        ("schedule saxpy.cu -o x.cubin", "only analysed"),
        ("schedule saxpy.cu --machine rocket", "name a GPU"),
        ("machines h100 --llvm x.td", "Name a core"),
    ],
)
def test_bad_commands(drywarp, line, words):
    result = drywarp(line)
    assert result.status == 2 and words in result.err
    assert Path("block.s").read_text() == EXAMPLE.read_text()
