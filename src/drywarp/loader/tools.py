"""Running a vendor tool in the background, within limits of time, memory and output."""

from __future__ import annotations

import os
import re
import resource
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from drywarp.errors import Error
from drywarp.files import scratch_folder

TIME_LIMIT_SECONDS = 600
MEMORY_LIMIT_BYTES = 16 << 30
FILE_LIMIT_BYTES = 1 << 30
MESSAGE_LINES = 40

# Any other variable (CPATH, NVCC_APPEND_FLAGS, ...) could change a result behind the cache's back.
_INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH")


class ToolFailure(Exception):
    """A tool ended with an error. The caller knows what that means for the user."""

    def __init__(self, log: str) -> None:
        self.log = log  # the whole log; the message is cut short
        lines = [line[:400] for line in log.strip().splitlines()]
        if len(lines) > MESSAGE_LINES:
            lines[MESSAGE_LINES:] = [f"({len(lines) - MESSAGE_LINES} more lines)"]
        # The log quotes the user's source, whose control characters must not reach the terminal.
        super().__init__(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", "\n".join(lines)))


class Damaged(Exception):
    """A binary contradicts its own format."""


class Job:
    """A tool's process, which starts at once and runs in the background."""

    def __init__(self, title: str, command: Sequence[str | Path], folder: Path) -> None:
        self._title = title
        self._log: bytes | None = None
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        # A pipe would stall the tool while its caller does other work.
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".out", delete=False) as output:
            self._output = Path(output.name)
            try:
                self._process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=environment | {"TMPDIR": ".", "LC_ALL": "C"},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.PIPE,
                    process_group=0,  # nvcc has children, which must stop with it
                )
            except OSError as error:
                raise Error(f"Cannot run {command[0]}: {error.strerror}.") from None
        for limit, maximum in (
            (resource.RLIMIT_AS, MEMORY_LIMIT_BYTES),
            (resource.RLIMIT_FSIZE, FILE_LIMIT_BYTES),
            (resource.RLIMIT_CORE, 0),
        ):
            with suppress(OSError, ValueError):  # the tool has ended, or has a lower limit
                resource.prlimit(self._process.pid, limit, (maximum, maximum))

    def output(self) -> str:
        """Waits for the tool and returns its standard output, or raises `ToolFailure`."""
        try:
            if self._log is None:
                _, self._log = self._process.communicate(timeout=TIME_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise Error(
                f"{self._title} did not finish in {TIME_LIMIT_SECONDS} s. "
                "Put the kernel in a smaller file."
            ) from None
        printed = os.fsdecode(self._output.read_bytes())
        if status := self._process.returncode:
            message = self._log.decode(errors="replace") or printed
            raise ToolFailure(message or f"{self._title} ended with status {status}")
        return printed

    @property
    def log(self) -> str:
        """Its standard error, once `output` has returned."""
        return os.fsdecode(self._log or b"")

    def stop(self) -> None:
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()


class Workspace:
    """A temporary folder in which tools run. They are stopped before it is removed."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder = folder
        self._cleanup = cleanup

    def spawn(self, title: str, command: Sequence[str | Path]) -> Job:
        job = Job(title, command, self.folder)
        self._cleanup.callback(job.stop)
        return job


@contextmanager
def open_workspace() -> Iterator[Workspace]:
    with scratch_folder() as folder, ExitStack() as cleanup:
        yield Workspace(folder, cleanup)
