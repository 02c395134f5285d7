"""Outputs that replace no input and survive a crash; temporary folders."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from drywarp.errors import Error

SCRATCH_BYTES = 16 << 20  # a temporary folder with less room counts as full

Inode = tuple[int, int]  # device and number, which all links to a file share


@dataclass
class _Ledger:
    """The existing files that one command reads, and those that it is going to write."""

    inputs: set[Inode] = field(default_factory=set)
    outputs: dict[Inode, str] = field(default_factory=dict)  # to the path that the user gave

    def check(self) -> None:
        for inode in self.inputs & self.outputs.keys():
            message = f"{self.outputs[inode]} is an input of this command. Write to another file."
            raise Error(message) from None


_ledgers: list[_Ledger] = []


@contextmanager
def guarding_inputs(outputs: Iterable[str | Path] = ()) -> Iterator[None]:
    """The span of one command, in which no file may be both an input and an output.

    The later of `note_inputs` and `note_outputs` refuses such a file. If the code in between
    catches or rewords that error, it is raised again here.
    """
    _ledgers.append(ledger := _Ledger())
    try:
        note_outputs(*outputs)
        yield
    finally:
        _ledgers.pop()
        ledger.check()


def note_inputs(*paths: str | Path) -> None:
    """Records files that the command reads, or whose contents it takes from a cache."""
    for ledger in _ledgers:
        ledger.inputs.update(filter(None, map(inode_of, paths)))
        ledger.check()


def note_outputs(*paths: str | Path) -> None:
    """Records files that the command is going to write."""
    for ledger in _ledgers:
        ledger.outputs |= {inode: str(path) for path in paths if (inode := inode_of(path))}
        ledger.check()


def noted_outputs() -> list[Path]:
    """The command's outputs that exist already, for a worker process to guard."""
    return [Path(path).absolute() for ledger in _ledgers for path in ledger.outputs.values()]


def inode_of(path: str | Path) -> Inode | None:
    with suppress(OSError, ValueError):
        status = Path(path).stat()
        return status.st_dev, status.st_ino
    return None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose contents take the place of `path` if the block ends without an error."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder. Tools cut their output short on a full disk, and may not say so."""
    import shutil
    import tempfile

    def check_room() -> None:
        try:
            problem = f"{tempfile.gettempdir()} is full"
            if shutil.disk_usage(tempfile.gettempdir()).free >= SCRATCH_BYTES:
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
        with replacing(target) as stream:
            stream.write(f"{text}\n".encode())
    except (OSError, ValueError) as error:
        raise Error(f"Cannot write {path}: {reason_of(error)}.") from None


def reason_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
