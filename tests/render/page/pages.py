"""Reports for the page's tests: the launch on paper, with waits and a timeline written out."""

from msgspec import structs
from report.paper_launch import WARPS, paper_report

from drywarp.counts import Wait
from drywarp.report.schema import WarpTimeline

WAITS = [Wait(1, 0, "long_scoreboard", 5990.0 * WARPS), Wait(3, 2, "short_scoreboard", 2e3 * WARPS)]


def warp(block, number, start):
    """LDG, STS, LDS, STG and EXIT, of which the stores wait for the loads."""
    issued = [start + it for it in (0, 600, 601, 801, 802)]
    return WarpTimeline(
        block=block,
        warp=number,
        scheduler=number,
        offsets=[0, 16, 32, 48, 64],
        waiting=[start, *(it + 1 for it in issued[:-1])],
        issued=issued,
        done=[start + it for it in (600, 630, 801, 900, 803)],
        reasons=["selected", "long_scoreboard", "selected", "short_scoreboard", "selected"],
        causes=[0, 0, 32, 32, 64],
    )


def timed_report(**changes):
    """Two schedulers, on each of which a second block follows the first."""
    timeline = [warp(block, number, 850 * block + number) for block in (0, 1) for number in (0, 1)]
    return structs.replace(paper_report(waits=WAITS, **changes), timeline=timeline)
