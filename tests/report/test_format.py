"""The stored format: what is written reads back, and what is not a report is refused."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from render.screens import screen, source_view
from report.paper_launch import paper_report
from support import ROOT

import drywarp.report.schema
from drywarp import Report
from drywarp.errors import Error

STORED = Path(__file__).with_name("format_1.json")  # never regenerate it: users keep such files
DOCS = ROOT / "docs" / "reference" / "json.md"


def test_a_stored_report_of_format_1_opens():
    report = Report.load(STORED)
    assert (report.format, report.cycles, report.error_range) == (1, 100_000, None)
    assert report.summary["bound"] == "dram"
    assert (report.findings[0].kind, report.findings[0].line) == ("uncoalesced", 1)
    assert report.sources["/src/gather.cu"][3] == "tile[i] = get(i);"
    assert "in[8 * i]" in screen(report)


def test_todays_report_has_every_key_of_the_stored_one():
    stored, today = json.loads(STORED.read_text()), json.loads(paper_report().to_json())
    assert stored.keys() <= today.keys()
    for table in ("summary", "method", "metrics"):
        assert stored[table].keys() <= today[table].keys()
    for entries in ("findings", "instructions"):
        assert stored[entries][0].keys() <= today[entries][0].keys()


def test_every_key_is_documented():
    report = json.loads(paper_report().to_json())
    first = report["instructions"][0]
    keys = {*report, *report["summary"], *report["method"], *report["findings"][0], *first}
    assert keys | set(first["counters"]) <= set(re.findall(r"`(\w+)`", DOCS.read_text()))


def test_saving_and_loading_changes_nothing(tmp_path):
    report = paper_report(name="größe<3>")
    report.save(tmp_path / "r.json")
    loaded = Report.load(str(tmp_path / "r.json"))
    assert loaded == report
    assert loaded.to_json() == report.to_json() == paper_report(name="größe<3>").to_json()
    assert [path.name for path in tmp_path.iterdir()] == ["r.json"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_saved_by_a_windows_shell_opens(tmp_path, encoding):
    (tmp_path / "r.json").write_text(STORED.read_text(), encoding, newline="\r\n")
    assert Report.load(tmp_path / "r.json") == Report.load(STORED)


def changed(**changes):
    return json.dumps(json.loads(STORED.read_text()) | changes).encode()


def test_keys_of_a_later_release_are_skipped(tmp_path):
    (tmp_path / "r.json").write_bytes(changed(invented=[1, 2]))
    assert Report.load(tmp_path / "r.json") == Report.load(STORED)


BAD_FILES = {
    "empty": (b"", "not a drywarp report"),
    "binary": (b"\x7fELF\x02\xff\xfe", "not a drywarp report"),
    "list": (b"[1]", "not a drywarp report"),
    "deep": (b"[" * 100_000, "not a drywarp report"),
    "truncated": (STORED.read_bytes()[:900], "damaged"),
    "no format": (changed(format=True), "not a drywarp report"),
    "newer": (b'{"format": 2}', "format 2.*Upgrade"),
    "missing key": (changed(summary={}), "damaged.*kernel"),
    "wrong type": (changed(cycles="many"), "damaged.*cycles"),
    "negative": (changed(seconds=-1), "damaged.*seconds"),
    "not a number": (changed(stalls={"wait": float("nan")}), "damaged.*stalls"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_gets_a_clear_error(tmp_path, case):
    data, message = BAD_FILES[case]
    (tmp_path / "r.json").write_bytes(data)
    with pytest.raises(Error, match=message):
        Report.load(tmp_path / "r.json")


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(drywarp.report.schema, "MAX_FILE_BYTES", 1000)
    with pytest.raises(Error, match="limit"):
        Report.load(STORED)


def test_paths_that_cannot_be_used(tmp_path):
    with pytest.raises(Error, match=r"Cannot read .*No such file"):
        Report.load(tmp_path / "absent.json")
    with pytest.raises(Error, match=r"Cannot write .*No such file"):
        paper_report().save(tmp_path / "absent" / "r.json")
    with pytest.raises(Error, match="not a regular file"):
        paper_report().save(tmp_path)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_report_with_one_value_changed_is_refused_or_shown(tmp_path_factory, data):
    parent = document = json.loads(STORED.read_text())
    while True:
        keys = list(parent) if isinstance(parent, dict) else range(len(parent))
        key = data.draw(st.sampled_from(keys))
        if not (parent[key] and isinstance(parent[key], dict | list) and data.draw(st.booleans())):
            break
        parent = parent[key]
    parent[key] = data.draw(st.sampled_from([None, 0, -1, 1e300, 2**70, "", "\x1b\ud800", [], {}]))
    path = tmp_path_factory.getbasetemp() / "changed.json"
    path.write_text(json.dumps(document))
    try:
        report = Report.load(path)
    except Error as error:
        assert "changed.json" in str(error)
    else:
        assert b"\x1b" not in (screen(report) + source_view(report) + str(report)).encode()
