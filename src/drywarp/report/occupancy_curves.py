"""How the launch's occupancy would change with each of its needs."""

from __future__ import annotations

from drywarp.machine.occupancy import occupancy_steps
from drywarp.report.evidence import Evidence
from drywarp.report.schema import OccupancyCurve


def occupancy_curves(evidence: Evidence) -> dict[str, OccupancyCurve]:
    needs = {
        **evidence.code.occupancy_resources,
        "threads": evidence.launch.threads_per_block,
        "shared": evidence.shared_bytes,
    }
    found = occupancy_steps(evidence.machine, needs | {"carveout": evidence.options.carveout})
    return {
        name: OccupancyCurve(
            now=needs.get(name, 0),
            up_to=list(warps),
            warps=list(warps.values()),
            slots=evidence.occupancy.max_warps,
        )
        for name, warps in found.items()
    }
