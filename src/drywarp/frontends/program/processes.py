"""Runs a command under `supervisor.py`, so that none of its processes outlives it."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from drywarp.errors import Error
from drywarp.frontends.program import supervisor


class Command:
    """It starts at once, on our input and output. With a `log` it writes there, and reads none."""

    def __init__(
        self, words: Sequence[str], environment: dict[str, str], log: Path | None = None
    ) -> None:
        self._name = words[0]
        self.ended, pipe = os.pipe()  # `ended` can be read once all its processes are gone
        os.set_inheritable(pipe, True)
        redirections = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, str(log), os.O_WRONLY | os.O_CREAT, 0o600),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        start = [sys.executable, "-I", "-S", supervisor.__file__, str(os.getpid()), str(pipe)]
        sys.stdout.flush()
        try:
            self._supervisor = os.posix_spawn(
                sys.executable,
                [*start, *words],
                environment,
                file_actions=redirections if log else [],
                setsigmask=signal.valid_signals(),
            )
        finally:
            os.close(pipe)

    def wait(self) -> int:
        """Returns its exit status, or minus the signal that ended it."""
        kind, _, number = os.read(self.ended, 64).decode().partition(" ")
        if kind == "errno":
            raise Error(f"Cannot run {self._name}: {os.strerror(int(number))}.")
        return int(number) if kind else -signal.SIGKILL

    def __enter__(self) -> Command:
        return self

    def __exit__(self, *_: object) -> None:
        """Kills whatever is left of it."""
        with suppress(ChildProcessError):  # if SIGCHLD is ignored, nothing is left to wait for
            if not os.waitpid(self._supervisor, os.WNOHANG)[0]:
                os.kill(self._supervisor, supervisor.STOP)
                os.waitpid(self._supervisor, 0)
        os.close(self.ended)
