"""Safe file handling: atomic writes, no output over an input, and temporary folders."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from drywarp.errors import Error

MIN_SCRATCH_BYTES = 16 << 20  # a temporary folder with less room counts as full

Inode = tuple[int, int]  # the device and inode numbers, which all links to a file share


@dataclass
class _InputGuard:
    """The existing files that one command reads, and those that it is going to write."""

    inputs: set[Inode] = field(default_factory=set)
    outputs: dict[Inode, str] = field(default_factory=dict)  # each with the path that the user gave

    def check(self) -> None:
        for inode in self.inputs & self.outputs.keys():
            message = f"{self.outputs[inode]} is an input of this command. Write to another file."
            raise Error(message) from None


_active_guards: list[_InputGuard] = []


@contextmanager
def guarding_inputs(outputs: Iterable[str | Path] = ()) -> Iterator[None]:
    """Ensures that, within the block, no file is both an input and an output.

    The later of `note_inputs` and `note_outputs` refuses such a file. If the code in between
    catches or rewords that error, it is raised again here.
    """
    _active_guards.append(guard := _InputGuard())
    try:
        note_outputs(*outputs)
        yield
    finally:
        _active_guards.pop()
        guard.check()


def note_inputs(*paths: str | Path) -> None:
    """Records files that the command reads, or whose contents it takes from a cache."""
    for guard in _active_guards:
        guard.inputs.update(filter(None, map(inode_of, paths)))
        guard.check()


def note_outputs(*paths: str | Path) -> None:
    """Records files that the command is going to write."""
    for guard in _active_guards:
        guard.outputs |= {inode: str(path) for path in paths if (inode := inode_of(path))}
        guard.check()


def noted_outputs() -> list[Path]:
    """Lists the command's outputs that exist already, for a worker process to guard."""
    return [Path(path).absolute() for guard in _active_guards for path in guard.outputs.values()]


def inode_of(path: str | Path) -> Inode | None:
    with suppress(OSError, ValueError):
        status = Path(path).stat()
        return status.st_dev, status.st_ino
    return None


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Opens a stream that atomically replaces `path` if the block ends without an error."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Makes a temporary folder and checks for room: on a full disk, tools may truncate silently."""
    import shutil
    import tempfile

    def check_room() -> None:
        try:
            problem = f"{tempfile.gettempdir()} is full"
            if shutil.disk_usage(tempfile.gettempdir()).free >= MIN_SCRATCH_BYTES:
                return
        except OSError:
            problem = "no folder can be written"
        raise Error(
            f"There is no room for temporary files: {problem}. Make room, or name another folder "
            "in TMPDIR."
        ) from None

    check_room()
    with tempfile.TemporaryDirectory(prefix="drywarp-") as folder:
        try:
            yield Path(folder)
        except Exception:
            check_room()
            raise
        check_room()


def save_text(path: str | os.PathLike[str], text: str) -> None:
    """Writes a result for a Python caller. An existing file is replaced whole or not at all."""
    try:
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise Error(f"Cannot write {path}: it is not a regular file.")
        with atomic_write(target) as stream:
            stream.write(f"{text}\n".encode())
    except (OSError, ValueError) as error:
        raise Error(f"Cannot write {path}: {reason_of(error)}.") from None


def reason_of(error: Exception) -> str:
    """Returns an error's message, without the errno and path that an OSError adds."""
    return getattr(error, "strerror", None) or str(error)
