"""`--html`, `--trace` and `show`."""

import json
from pathlib import Path

import pytest
from report.paper_launch import paper_report
from tools.replay.report_writer import gather, write

SAXPY = "profile saxpy.cu n=1024 a=2 x=ones:n y=ones:n --grid 4 --block 256"


@pytest.mark.parametrize("command", [SAXPY, "replay r.ncu-rep"])
def test_a_saved_report_gives_the_same_page_and_trace(drywarp, command):
    write(Path("r.ncu-rep"), gather())
    status, out, _ = drywarp(f"{command} --json r.json --html a.html --trace a.json")
    assert (status, "bound by" in out) == (0, True)
    assert "bound by" in drywarp("show r.json --html b.html").out
    assert Path("a.html").read_bytes() == Path("b.html").read_bytes()
    trace = drywarp("show r.json --trace -").out
    assert trace == Path("a.json").read_text()
    issued = [it for it in json.loads(trace)["traceEvents"] if it.get("cat") == "issue"]
    assert any(it["name"].startswith("LDG") for it in issued)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{SAXPY} --html saxpy.cu", "is an input"),
        (f"{SAXPY} --trace ./saxpy.cu", "is an input"),
        (f"{SAXPY} --html out --trace ./out", "Two outputs"),
        (f"{SAXPY} --json - --trace -", "Two outputs"),
        (f"{SAXPY} --html - --source", "both need standard output"),
        (f"{SAXPY} --html ''", "name of a file"),
        ("show r.json --html r.json", "is an input"),
        ("show r.json --html out --trace out.json", "no timeline"),
        ("show saxpy.cu --html out", "not a drywarp report"),
        ("replay r.json --trace r.json", "is an input"),
        ("replay r.json --table --html out", "for one launch"),
    ],
)
def test_a_refusal_writes_nothing(drywarp, line, message):
    paper_report().save("r.json")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, err = drywarp(line)
    assert (status, message in err) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("option", ["--html", "--trace"])
def test_a_comment_cannot_ask_for_a_file(drywarp, option):
    source = Path("saxpy.cu")
    source.write_text(f"// drywarp: {option} out\n{source.read_text()}")
    status, _, err = drywarp(SAXPY)
    assert (status, f"{option} can be given only on the command line" in err) == (2, True)
    assert not Path("out").exists()
