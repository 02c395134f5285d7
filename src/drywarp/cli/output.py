"""The output of commands: messages, files and a progress bar."""

from __future__ import annotations

import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from drywarp.errors import Error
from drywarp.files import atomic_write, inode_of, note_outputs
from drywarp.text import printable

if TYPE_CHECKING:
    from rich.console import Console

STDOUT = "-"
PROGRESS_DELAY_SECONDS = 1.0  # work that ends sooner shows no progress bar


def escape_controls(text: object) -> str:
    """Returns `text` with its terminal control characters spelled out."""
    return "\n".join(map(printable, str(text).splitlines()))


def print_diagnostic(label: str, message: object) -> None:
    """Prints `label: message` on standard error."""
    print(f"{label}: {escape_controls(message)}", file=sys.stderr)


def make_console(stderr: bool = False) -> Console:
    """Returns a Rich console that prints strings as they are, without markup."""
    from rich.console import Console

    class PipeableConsole(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # rich would exit with 1, which means a kernel fault

    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII locale has no µ
        sys.stdout.reconfigure(errors="backslashreplace")
    return PipeableConsole(stderr=stderr, markup=False, emoji=False, highlight=False)


def check_outputs(*targets: str | Path | None) -> None:
    """Refuses, before any long work, outputs that cannot be written, coincide or are inputs.

    An output that only later turns out to be an input is refused then: see `files.guarding_inputs`.
    """
    taken = set()
    for target in (str(it) for it in targets if it is not None):
        place = "standard output" if target == STDOUT else os.path.realpath(target)
        if target != STDOUT and not _is_stream(Path(target)):
            _check_writable(target, Path(place))
            note_outputs(target)
        if (file := inode_of(place) or place) in taken:
            raise Error(f"Two outputs would go to {place}. Give each its own file.")
        taken.add(file)


def _check_writable(target: str, path: Path) -> None:
    if path.is_dir():
        raise Error(f"Cannot write {target}: it is a directory. Name a file.")
    if not path.parent.is_dir():
        raise Error(f"Cannot write {target}: there is no directory {path.parent}.")
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise Error(f"Cannot write {target}: permission denied.")


@contextmanager
def writing(target: str | Path) -> Iterator[BinaryIO]:
    """Opens a stream that replaces the file on success. A pipe or device is written in place."""
    path = Path(target)
    if not _is_stream(path):
        note_outputs(target)
    try:
        with path.open("wb") if _is_stream(path) else atomic_write(path.resolve()) as stream:
            yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"Cannot write {target}: {error.strerror}.") from None


def write_json(target: str, text: str) -> None:
    """Writes `text` and one final newline to the target of `--json`."""
    write_text(target, text.rstrip("\n") + "\n")


def write_text(target: str, text: str) -> None:
    """Writes exactly `text`, to a file or to standard output."""
    data = text.encode(errors="surrogateescape")
    if target == STDOUT:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
    else:
        with writing(target) as stream:
            stream.write(data)


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[str, float], None] | None]:
    """Yields a callback that moves a bar on standard error, or None if that is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=make_console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(escape_controls(description), total=None)

    def update(step: str, fraction: float) -> None:
        bar.update(task, description=escape_controls(step), completed=fraction, total=1)

    delay = threading.Timer(PROGRESS_DELAY_SECONDS, bar.start)
    delay.start()
    try:
        yield update
    finally:
        delay.cancel()
        delay.join()
        if bar.live.is_started:
            bar.stop()
