"""The screen, the source view and `str(report)`."""

import subprocess
import sys

import msgspec
import pytest
from render.screens import screen, source_view
from report.paper_launch import paper_report
from support import STORED_REPORT

from drywarp import text


@pytest.mark.parametrize("width", [60, 80, 100])
def test_the_screen_fits_and_says_what_matters(width):
    shown = screen(paper_report(warnings=["A read is past `in`."]), width)
    assert all(len(line) <= width and line == line.rstrip() for line in shown.splitlines())
    words = " ".join(shown.split())
    for expected in (
        "50 µs (100,000 cycles at 2,000 MHz), bound by DRAM bandwidth (85% of peak)",
        "A prediction: the evidence supports",
        "100% possible (limit: warps), 83% achieved",
        "13.3 warps resident",
        "long_scoreboard 75%",
        "1. uncoalesced at gather.cu:1",
        "return in[8 * i];",
        "two waves were timed",
        "Warning A read is past `in`.",
    ):
        assert expected in words


def test_the_screen_gives_the_error_range_or_says_that_there_is_none():
    report = paper_report()
    shown = screen(msgspec.structs.replace(report, error_range=(45e-6, 60e-6)))
    method = report.method | {"accuracy": "It has no error range."}
    unknown = screen(msgspec.structs.replace(report, error_range=None, method=method))
    assert "45 µs to 60 µs" in shown
    assert "no error range" not in shown
    assert "no error range" in unknown


def test_without_findings_the_lines_that_cause_most_waiting_are_shown():
    shown = screen(msgspec.structs.replace(paper_report(), findings=[]))
    assert "1. waits at gather.cu:1: 75% of warp cycles" in shown
    assert "2. waits at gather.cu:4: 25% of warp cycles" in shown


def test_lines_that_cause_waiting_only_fill_a_short_list_of_findings():
    report = paper_report()
    findings = [msgspec.structs.replace(report.findings[0], offsets=[])] * 4
    shown = screen(msgspec.structs.replace(report, findings=findings, sensitivity={"dram": 0.4}))
    assert "4. uncoalesced" in shown
    assert "waits at" not in shown


def test_many_warnings_do_not_flood_the_screen():
    shown = screen(paper_report(warnings=[f"warning {n}" for n in range(100)]))
    assert shown.count("Warning") == 5
    assert "96 more" in shown


def test_without_line_information_instructions_stand_in():
    report = paper_report(file=None)
    assert (report.findings[0].file, report.findings[0].line) == (None, None)
    assert "uncoalesced at offset 0x0000" in screen(report)
    assert "LDG.E R0, [R2.64]" in screen(report)
    assert "-lineinfo" in source_view(report)


def test_the_source_view_shows_who_waited_and_who_caused_it():
    rows = [" ".join(line.split()) for line in source_view(paper_report()).splitlines()]
    load = rows.index("0000 84,480 0.1% 75.0% long_scoreboard LDG.E R0, [R2.64]")
    assert rows[load - 1].startswith("gather.cu:1 float get")
    assert rows[load + 1] == "global sectors a request 32 (ideal 4); L1 hits 25%"
    assert "1 84,480 0.1% 75.0% long_scoreboard" in "".join(rows)
    assert "+3 169k 75.0% 75.0% long_scoreboard tile[i] = get(i);" in rows


def test_a_wide_terminal_has_source_beside_machine_code():
    rows = [" ".join(line.split()) for line in source_view(paper_report(), 140).splitlines()]
    assert "0010 84,480 74.9% STS [R4], R0 gather.cu:3 tile[i] = get(i);" in rows


@pytest.mark.parametrize("show", [screen, source_view, str])
def test_users_text_stays_text(show):
    markup = "[red]:smile:[/b]\x1b[2J\x9b\u202e"
    shown = show(paper_report(name=markup, file=markup, source=markup, warnings=[markup]))
    assert r"[red]:smile:[/b]\x1b[2J\x9b\u202e" in shown
    assert shown.replace("\n", "").isprintable()


def test_a_report_prints_without_the_heavy_packages():
    script = (
        "import sys; from drywarp import Report; print(Report.load(sys.argv[1]));"
        "assert not {'rich', 'drywarp.render'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, STORED_REPORT]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "uncoalesced at gather.cu:1" in printed


def test_figures_change_unit_where_rounding_would_give_a_thousand():
    assert [text.duration(s) for s in (999.4e-6, 999.6e-6, 4321)] == ["999 µs", "1 ms", "4,321 s"]
    assert [text.amount(n) for n in (99_999, 100_000, 2.5e9)] == ["99,999", "100k", "2.5G"]
    assert [text.percent(s) for s in (0, 0.001, 0.996)] == ["0%", "<1%", "100%"]


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ({"dram": 0.48, "issue": 0.1}, "(48% of peak, 64% without launch overhead)"),
        ({"issue": 0.48, "dram": 0.42}, "(42% of peak; instruction issue 64% without launch"),
    ],
)
def test_a_bound_under_the_threshold_shows_the_figure_that_decided(use, expected):
    report = paper_report()
    summary = report.summary | {"bound": "dram", "utilization": use, "launch_share": 0.25}
    shown = screen(msgspec.structs.replace(report, summary=summary))
    assert f"bound by DRAM bandwidth {expected}" in " ".join(shown.split())
