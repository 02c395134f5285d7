"""Replays many reports on several processes, for the table of errors."""

from __future__ import annotations

import functools
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from drywarp.device.launch import Progress
from drywarp.errors import Error
from drywarp.loader.nsight import NsightFile
from drywarp.machine.from_device import compute_capability
from drywarp.tools.replay.agreement import score, total
from drywarp.tools.replay.predict import predict
from drywarp.tools.replay.result import ErrorTable, Row, Skipped

_FEW_FILES = 3  # up to this many, starting processes costs more than it saves


class _Launch(NamedTuple):
    """A launch to replay. Those of one `identity` count as repeats."""

    path: Path
    number: int
    identity: tuple[str, str]  # the GPU, and a digest of the kernel's code


class _Failure(NamedTuple):
    """A launch that cannot be replayed, or a whole file if `number` is None."""

    path: Path
    number: int | None
    reason: str


def error_table(
    files: list[Path], kernel: str | None, every: bool, jobs: int | None, progress: Progress | None
) -> ErrorTable:
    """Scores the first launch of each kernel on each GPU, or `every` launch."""
    cores = 1 if len(files) <= _FEW_FILES else len(os.sched_getaffinity(0))
    failures: list[_Failure] = []
    chosen: dict[object, _Launch] = {}
    rows: list[Row] = []
    repeats = 0
    try:
        with _parallel_map(jobs or cores) as run_all:
            for done, found in enumerate(
                run_all(functools.partial(_list_launches, kernel), files), 1
            ):
                for launch in found:
                    if isinstance(launch, _Failure):
                        failures.append(launch)
                    elif chosen.setdefault(launch if every else launch.identity, launch) != launch:
                        repeats += 1
                if progress:
                    progress("Reading reports", done / len(files))
            for done, row in enumerate(run_all(_replay, chosen.values()), 1):
                if isinstance(row, _Failure):
                    failures.append(row)
                else:
                    rows.append(row)
                if progress:
                    progress("Replaying", done / len(chosen))
    finally:
        _opened.cache_clear()
    architectures = sorted({row.arch for row in rows}, key=lambda arch: (len(arch), arch))
    return ErrorTable(
        launches=rows,
        repeats=repeats,
        skipped=_grouped(failures),
        totals=total([row.agreement for row in rows]),
        by_arch={
            arch: total([row.agreement for row in rows if row.arch == arch])
            for arch in architectures
        },
    )


_opened = functools.lru_cache(maxsize=1)(NsightFile)


def _list_launches(kernel: str | None, path: Path) -> list[_Launch | _Failure]:
    try:
        file = _opened(path)
        if not len(file):
            file.heading(0)  # raises the error that explains an empty report
        numbers = range(len(file)) if kernel is None else file.launches_of(kernel)
    except Error as error:
        return [_Failure(path, None, str(error))]
    found: list[_Launch | _Failure] = []
    for number in numbers:
        try:
            identity = file.heading(number).device, file.code_digest(number)
            found.append(_Launch(path, number, identity))
        except Error as error:
            found.append(_Failure(path, number, str(error)))
    return found


def _replay(launch: _Launch) -> Row | _Failure:
    try:
        file = _opened(launch.path)
        recording = file.recording(launch.number)
        report = predict(recording, what_if="none")
        agreement = score(report, file.measurement(launch.number))
    except Error as error:
        return _Failure(launch.path, launch.number, str(error))
    major, minor = compute_capability(recording.device)
    return Row(
        file=_text(launch.path),
        index=launch.number,
        kernel=report.summary["kernel"],
        gpu=report.summary["gpu"],
        arch=f"sm_{major}{minor}",
        agreement=agreement,
    )


def _grouped(failures: list[_Failure]) -> list[Skipped]:
    groups: dict[tuple[str, str], list[int]] = {}
    for path, number, reason in failures:
        indices = groups.setdefault((_text(path), _text(reason)), [])
        if number is not None:
            indices.append(number)
    return [
        Skipped(file=file, indices=sorted(indices), reason=reason)
        for (file, reason), indices in sorted(groups.items())
    ]


def _text(name: str | Path) -> str:
    """Makes a file's name valid UTF-8, as JSON requires."""
    return os.fsencode(name).decode(errors="replace")


@contextmanager
def _parallel_map(processes: int) -> Iterator[Callable[..., Iterator[Any]]]:
    if processes == 1:
        yield map
        return
    # Workers are spawned, since the progress bar has a thread. Only this process handles Ctrl-C.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(processes, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        yield pool.map
    except BrokenProcessPool:
        raise Error("A worker process was ended, perhaps for memory. Try --jobs 1.") from None
    finally:
        pool.shutdown(cancel_futures=True)
