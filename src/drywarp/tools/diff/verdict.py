"""Whether a difference in predicted time is larger than the predictions' errors."""

from __future__ import annotations

import math

from drywarp.machine.accuracy import widest_range
from drywarp.report.schema import LaunchReport
from drywarp.tools.diff.result import Verdict


def judge(
    before: LaunchReport, after: LaunchReport
) -> tuple[Verdict, tuple[float, float], list[str]]:
    """The verdict, the range of the relative change, and what that rests on.

    Errors are factors, and are taken as independent: their logarithms add as squares.
    """
    if _same_work(before, after):
        return "same", (0.0, 0.0), ["Both run the same instructions in the same time."]
    reports = before, after
    ranges = [_factors(report) for report in reports]
    spreads = [math.log(most / least) / 2 for least, most in ranges]
    evidence = [
        f"Each time may be off by a factor of {least:.2f} to {most:.2f}"
        + (f" on {report.method['arch']}." if report.error_range else f", {_BORROWED}")
        for report, (least, most) in zip(reports, ranges, strict=True)
    ]
    if sampled := [it for it in reports if it.method["timing"] == "extrapolated"]:
        # A report's own range has its sampling error in it.
        errors = [it.method.get("sampling_error", 0) for it in sampled if not it.error_range]
        spreads += map(math.log1p, errors)
        which = "Both were" if len(sampled) == 2 else "One was"
        evidence.append(f"{which} sampled, which widens that; --exact does not.")
    evidence += [it.method["unseen"] for it in reports if "unseen" in it.method]
    ratio = after.seconds / before.seconds
    # One architecture's bias cancels. Two architectures' biases may or may not be real.
    bias = math.sqrt(math.prod(ranges[1]) / math.prod(ranges[0]))
    bias = bias if before.error_range and after.error_range else 1
    factor = math.exp(math.hypot(*spreads))
    least, most = ratio * min(1, bias) / factor - 1, ratio * max(1, bias) * factor - 1
    verdict: Verdict = "slower" if least > 0 else "faster" if most < 0 else "too close to call"
    return verdict, (least, most), list(dict.fromkeys(evidence))


_BORROWED = "the widest range of any GPU, taken for a report that has none of its own."


def _factors(report: LaunchReport) -> tuple[float, float]:
    if not report.error_range or not min(report.error_range):
        return widest_range()
    least, most = report.error_range
    return least / report.seconds, most / report.seconds


def _same_work(before: LaunchReport, after: LaunchReport) -> bool:
    def work(report: LaunchReport) -> object:
        code = [(it.text, it.executed, it.counters) for it in report.instructions]
        return report.seconds, report.method["machine"], code

    return work(before) == work(after)
