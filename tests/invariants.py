"""What no report may contradict, whatever was sampled."""

from drywarp.vendors import AMD

ROUNDING = 1.001


def assert_possible(report, machine):
    summary, warp_slots = report.summary, next(iter(report.occupancy_curves.values())).slots
    resident = summary["occupancy"] * warp_slots / machine.issue.schedulers
    assert summary["issued_warps"] <= ROUNDING * summary["eligible_warps"] or machine.vendor is AMD
    assert summary["eligible_warps"] <= summary["resident_warps"] <= ROUNDING * resident
    assert summary["achieved_occupancy"] <= ROUNDING * summary["occupancy"]
    assert summary["active_lanes"] <= machine.issue.lanes
    assert max(report.residency) <= summary["resident_blocks"]
    assert summary["dram_bytes"] <= machine.dram.bytes_per_second * report.seconds
    for level, traffic in report.traffic.items():
        assert traffic.read <= ROUNDING * (traffic.peak or float("inf")) * report.seconds, level
    for precision, operations in report.operations.items():
        assert operations.count <= ROUNDING * operations.peak * report.seconds, precision
    if machine.vendor is not AMD:
        assert report.metrics["sm__cycles_active.avg"] <= report.cycles
        slots = report.cycles * machine.sms * machine.issue.schedulers
        assert summary["warp_instructions"] <= slots
    if report.error_range:
        assert report.error_range[0] <= report.seconds <= report.error_range[1]
