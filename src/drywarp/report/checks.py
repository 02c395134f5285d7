"""The result of `check`, and the file of findings to suppress."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import msgspec
from msgspec import Struct

from drywarp.defects import KINDS, Defect
from drywarp.errors import Error, suggest
from drywarp.files import note_inputs, reason_of

FORMAT = 1
_MOST_BYTES = 1 << 20  # of a suppression file
_ENTRY = re.compile(r"([\w*-]+)[\s,;:]+(.+?)(?:\s*:\s*(\d{1,9}))?[\s,;]*")


class Suppression(NamedTuple):
    kind: str  # or "*"
    pattern: str  # for a file's name or path, or a kernel's name
    line: int | None
    origin: str  # where it is written

    def matches(self, defect: Defect) -> bool:
        return self.kind in ("*", defect.kind) and any(
            self._names(it.file, it.kernel) and self.line in (None, it.line) for it in defect.places
        )

    def _names(self, file: str | None, kernel: str | None) -> bool:
        names = [kernel, kernel.partition("<")[0]] if kernel and self.line is None else []
        parts = PurePath(file).parts if file else ()
        names += [str(PurePath(*parts[first:])) for first in range(len(parts))]
        pattern = self.pattern.removeprefix("./")
        return any(it == pattern or fnmatch.fnmatchcase(it, pattern) for it in names)


def read_suppressions(path: str | os.PathLike[str] | None) -> list[Suppression]:
    if path is None:
        return []
    note_inputs(file := Path(path))
    try:
        with file.open("rb") as stream:
            data = stream.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise Error(f"{file} is over the limit of 1 MiB for a suppression file.")
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"{file} is not UTF-8 text. Save it as that.") from None
    except (OSError, ValueError) as error:
        raise Error(f"Cannot read {file}: {reason_of(error)}.") from None
    found = []
    for number, line in enumerate(text.splitlines(), 1):
        if not (entry := re.sub(r"(^|\s)#.*", "", line).strip(" \t\xa0,;")):
            continue
        origin = f"{file}, line {number}"
        if len(entry) > 1000 or not (parts := _ENTRY.fullmatch(entry)):
            raise Error(f"{origin}: write a kind and a place, such as `race reduce.cu:42`.")
        if (kind := parts[1].lower().replace("ized", "ised")) not in ("*", *KINDS):
            raise Error(f"{origin}: there is no kind {parts[1]!r}. {suggest(kind, KINDS)}")
        at = int(parts[3]) if parts[3] else None
        found.append(Suppression(kind, parts[2].strip("\"'"), at, origin))
    return found


class CheckReport(Struct, kw_only=True):
    """What `check` found. `notes` cannot change a result, and so are no findings."""

    format: int = FORMAT
    gpu: str
    checked: str  # a sentence on what was covered
    findings: list[Defect]
    notes: list[Defect]
    suppressed: list[Defect]
    warnings: list[str]

    @classmethod
    def of(
        cls,
        gpu: str,
        checked: str,
        defects: Iterable[Defect],
        warnings: Iterable[str],
        suppressions: Sequence[Suppression],
    ) -> CheckReport:
        report = cls(
            gpu=gpu, checked=checked, findings=[], notes=[], suppressed=[], warnings=[*warnings]
        )
        for defect in defects:
            if not defect.is_fatal and any(it.matches(defect) for it in suppressions):
                report.suppressed.append(defect)
            else:
                (report.notes if defect.is_harmless else report.findings).append(defect)
        report.warnings += [
            f"{it.origin} suppresses nothing."
            + " A fault cannot be suppressed." * any(map(it.matches, report.findings))
            for it in suppressions
            if not any(map(it.matches, report.suppressed))
        ]
        return report

    def __str__(self) -> str:
        from drywarp.report.check_text import check_lines

        return "\n".join(check_lines(self))

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    def to_sarif(self) -> str:
        from drywarp.report.sarif import sarif_log

        return msgspec.json.encode(sarif_log(self)).decode()
