"""What the page's scripts draw from."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import msgspec

from drywarp.render.page.prose import LEVELS, capital, own_words
from drywarp.render.page.reasons import REASONS
from drywarp.render.source import counter_remarks
from drywarp.render.trace import slots
from drywarp.report.schema import NOT_WAITS, LaunchReport
from drywarp.text import printable, resource_title
from drywarp.vendors import Vendor

_INITIALS = r"^(fma|\w{2,4}\b)(?=\w* (pipe|port)$)"  # of a unit
_LEAST_USE = 0.02  # of a resource that is worth a bar
_ALWAYS_SHOWN = ("issue", "l1", "l2", "dram")


def for_scripts(report: LaunchReport) -> dict[str, Any]:
    own, summary = own_words(report), report.summary
    vendor = report.vendor

    def title(resource: str) -> str:
        words = own(printable(resource_title(resource))).removeprefix("the ")
        return capital(re.sub(_INITIALS, lambda found: found[0].upper(), words))

    named = (it.file for it in report.instructions if it.file is not None)
    callers = (at.file for it in report.instructions for at in it.inlined_at)
    numbers = {file: n for n, file in enumerate(dict.fromkeys((*named, *callers)))}
    needs = {
        "threads": own("Threads a block"),
        "registers": capital(f"{vendor.registers_word} a thread"),
        "sgprs": "SGPRs a wave",
        "shared": own("KiB of shared memory a block"),
    }
    return {
        "words": {word: own(word) for word in ("warp", "block", "an SM", "scheduler")},
        "reasons": REASONS,
        "notWaits": NOT_WAITS,
        "seconds": report.seconds,
        "stalls": report.stalls,
        "utilization": [
            (title(name), use, name == summary["bound"])
            for name, use in summary["utilization"].items()
            if name in _ALWAYS_SHOWN
            or name == summary["bound"]
            or (use >= _LEAST_USE and not name.endswith("_port"))
        ],
        "sensitivity": [(title(name), gain, False) for name, gain in report.sensitivity.items()],
        "operations": [
            (_operations_title(name, vendor), it.count, it.peak, name == "instructions")
            for name, it in report.operations.items()
            if it.count and it.peak
        ],
        "levels": [
            (name, capital(own(LEVELS[name])), it.read + it.written, it.peak)
            for name, it in report.traffic.items()
            if name in LEVELS and it.peak and it.read + it.written
        ],
        "curves": [
            {"need": name, "title": needs[name], **msgspec.structs.asdict(curve)}
            for name in needs
            if (curve := report.occupancy_curves.get(name))
        ],
        "residency": report.residency,
        "residentBlocks": summary["resident_blocks"],
        "files": [
            (printable(file), {n: printable(it) for n, it in report.sources.get(file, {}).items()})
            for file in numbers
        ],
        "instructions": [
            {
                "offset": it.offset,
                "text": printable(it.text),
                "chain": []
                if it.file is None or it.line is None
                else [
                    (numbers[it.file], it.line),
                    *((numbers[at.file], at.line) for at in it.inlined_at),
                ],
                "executed": it.executed,
                "stalls": it.stalls,
                "caused": it.caused,
                "waitsFor": [(wait.offset, wait.reason, wait.cycles) for wait in it.waits_for],
                "remarks": own("; ".join(counter_remarks(Counter(it.counters), it.executed))),
            }
            for it in report.instructions
        ],
        "findings": [(it.kind, it.offsets) for it in report.findings],
        "slots": msgspec.to_builtins([row for rows in slots(report).values() for row in rows]),
    }


def _operations_title(name: str, vendor: Vendor) -> str:
    if name == "instructions":
        return vendor.instructions_title
    cores, _, precision = name.rpartition("_")
    return precision.upper() + vendor.translate(" tensor core").removesuffix(" core") * bool(cores)
