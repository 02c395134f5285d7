"""A check's findings as a log in SARIF 2.1.0, which code scanning reads."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from drywarp.defects import KINDS, Defect, Place

if TYPE_CHECKING:
    from drywarp.report.checks import CheckReport


def sarif_log(report: CheckReport) -> dict[str, Any]:
    results = [*map(_result, (*report.findings, *report.notes))]
    results += [_result(it) | {"suppressions": [{"kind": "external"}]} for it in report.suppressed]
    rules = [{"id": kind, "shortDescription": {"text": text}} for kind, text in KINDS.items()]
    run = {"tool": {"driver": {"name": "drywarp", "rules": rules}}, "results": results}
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": [run]}


def _result(defect: Defect) -> dict[str, Any]:
    locations = [*map(_location, defect.places)]
    # Square brackets would start a link.
    text = defect.message.replace("[", r"\[").replace("]", r"\]")
    return {
        "ruleId": defect.kind,
        "level": "note" if defect.is_harmless else "error",
        "message": {"text": text},
        "occurrenceCount": defect.count,
        "locations": locations[:1],
        "relatedLocations": [it | {"id": n} for n, it in enumerate(locations[1:], 1)],
    }


def _location(place: Place) -> dict[str, Any]:
    location: dict[str, Any] = {}
    if place.file:
        path = Path(place.file)
        if path.is_relative_to(Path.cwd()):
            path = path.relative_to(Path.cwd())
        uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path))
        location["physicalLocation"] = {"artifactLocation": {"uri": uri}}
        if place.line:
            location["physicalLocation"]["region"] = {"startLine": place.line}
    if place.kernel:
        location["logicalLocations"] = [{"fullyQualifiedName": place.kernel, "kind": "function"}]
    return location
