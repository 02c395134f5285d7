"""The progress bar of a program's long launches. It is gone before the program prints again."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from drywarp.cli.output import progress_bar
from drywarp.device.launch import Progress

_DELAY_SECONDS = 0.5  # a bar costs too much to make for every launch


class LaunchProgress:
    def __init__(self) -> None:
        self._kernel, self._start = "", 0.0
        self._cleanup = ExitStack()
        self._update: Progress | None = None

    @contextmanager
    def during(self, kernel: str) -> Iterator[None]:
        self._kernel, self._start, self._update = kernel[:40], time.monotonic(), None
        with self._cleanup:
            yield

    def __call__(self, phase: str, done: float) -> None:
        if not self._update and time.monotonic() - self._start > _DELAY_SECONDS:
            self._update = self._cleanup.enter_context(progress_bar(self._kernel))
        if self._update:
            self._update(f"{phase}: {self._kernel}", done)
