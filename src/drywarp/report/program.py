"""The report of a whole program. Its attributes are the keys of its JSON.

Within a format, keys are only ever added, each with a default.
"""

from __future__ import annotations

from typing import Literal

import msgspec
from msgspec import Struct

from drywarp.report.schema import Amount, Count, LaunchReport

FORMAT = 1
CopyKind = Literal[
    "host-to-device", "device-to-host", "device-to-device", "host-to-host", "memset", "migration"
]


class ProgramLaunch(Struct, frozen=True, kw_only=True):
    """One launch. Times are in seconds on the simulated clock, which starts at the first call."""

    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    stream: int  # 0 is the default stream; the others are numbered as they are created
    start: Amount
    seconds: Amount | None  # None if it was not timed
    report: Count | None  # an index into `reports`
    stand_in: bool = False  # it is not the code that a real GPU would run


class ProgramCopy(Struct, frozen=True, kw_only=True):
    kind: CopyKind
    bytes: Count
    stream: int
    start: Amount
    seconds: Amount
    pageable: bool = False  # its host memory is not pinned


class KernelTotal(Struct, kw_only=True):
    """All the launches of one kernel, including any that `launches` has no room for."""

    kernel: str
    launches: Count = 0
    timed: Count = 0
    seconds: Amount = 0.0
    seconds_by_report: dict[int, Amount] = {}


class CopyTotal(Struct, kw_only=True):
    kind: CopyKind
    pageable: bool
    copies: Count = 0
    bytes: Count = 0
    seconds: Amount = 0.0


class ProgramReport(Struct, kw_only=True):
    """What a program's work would take on a GPU, and why."""

    format: int = FORMAT
    command: list[str]
    gpu: str
    exit_status: int = 0  # the program's own
    seconds: Amount = 0.0  # for which the GPU ran a kernel or a copy
    elapsed: Amount = 0.0  # from the first call to the end of the last work; host code takes none
    warnings: list[str] = []
    errors: list[str] = []  # faults, and what is not supported
    kernels: list[KernelTotal] = []  # the longest first
    copy_totals: list[CopyTotal] = []
    copies: list[ProgramCopy] = []
    launches: list[ProgramLaunch] = []
    reports: list[LaunchReport] = []

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self), indent=1).decode()
