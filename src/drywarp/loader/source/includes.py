"""The user's headers that a source file can include, found without a preprocessor.

NVRTC does not say what it read. This scan ignores conditions, so it errs towards too many files.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from drywarp.errors import Error
from drywarp.files import note_inputs
from drywarp.loader.cache import Inputs
from drywarp.loader.cuda import toolkit
from drywarp.loader.request import MAX_BYTES, Request
from drywarp.loader.source import libraries

MAX_HEADERS = 20_000

_STRING_OR_COMMENT = re.compile(
    rb"""("(?:[^"\\\n]|\\.)*"|'\\?"')|//[^\n]*|/\*.*?(?:\*/|\Z)""", re.DOTALL
)
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>|)')
# Host code, which NVRTC refuses, and tests whose outcome differs between it and nvcc.
_NVCC_ONLY = re.compile(
    rb"<<<|\bmain\s*\(|__has_include|__(NVCC|CUDACC_RTC|GNUC|linux|unix|x86_64|aarch64)(__)?\b"
)


class Scan(NamedTuple):
    inputs: Inputs  # with the places where a header would be found first if it appeared
    needs_nvcc: bool
    absent_headers: set[str]  # that only the host compiler may still find
    slow_headers: list[str]  # of libraries that take a minute to compile, and are not followed
    texts: list[bytes]  # of the source and the headers, without comments


def without_comments(text: bytes) -> bytes:
    """C++ or PTX, with each comment as a space and its line breaks."""
    return _STRING_OR_COMMENT.sub(
        lambda match: match[1] or b" " + b"\n" * match[0].count(b"\n"), text
    )


def scan(request: Request) -> Scan:
    folders = [Path(folder) for folder in request.options.include]
    library = toolkit.include_folders()
    inputs: Inputs = {}
    texts: list[tuple[Path, bytes]] = []
    absent: set[str] = set()
    slow: dict[str, None] = {}
    stripped: list[bytes] = []

    def visit(header: str, places: list[Path]) -> bool:
        for place in places:
            path = (place / header).parent.resolve() / Path(header).name
            if libraries.is_slow(header, path):
                slow[header] = None
                return False
            if path not in inputs:
                text = _read(path)
                inputs[path] = None if text is None else hashlib.sha256(text).digest()
                texts.extend([(path, text)] if text else [])
            if inputs[path]:
                return True
        if not (is_found := any((folder / header).is_file() for folder in library)):
            absent.add(header)
        return is_found

    visit(request.path.name, [request.path.parent])
    needs_nvcc = False
    for header in request.options.pre_include:
        needs_nvcc |= not visit(
            header, [request.path.parent] if Path(header).is_absolute() else folders
        )
    while texts:
        if len(inputs) > MAX_HEADERS * (len(folders) + 1):
            raise Error(f"{request.path.name} includes more than {MAX_HEADERS:,} headers.")
        path, text = texts.pop()
        text, bare_returns = re.subn(rb"\r(?!\n)", b"\n", text)
        needs_nvcc |= bare_returns > 0  # NVRTC does not end a line there
        text = without_comments(re.sub(rb"\\\r?\n|\0", b"", text))
        stripped.append(text)
        needs_nvcc |= bool(_NVCC_ONLY.search(text))
        for quoted, angled in _INCLUDE.findall(text):
            # One that is not found is the host's. One that a macro names cannot be followed.
            places = [path.parent, *folders] if quoted else folders
            header = os.fsdecode(quoted or angled)
            needs_nvcc |= not (header and len(header) < 256 and visit(header, places))
    note_inputs(*inputs)
    return Scan(inputs, needs_nvcc, absent, list(slow), stripped)


def source_texts(files: Iterable[str]) -> dict[str, str]:
    """Of those that can be read. A binary names files of the machine that built it."""
    texts = {}
    for file, path in ((file, Path(file)) for file in files):
        with suppress(OSError, ValueError):
            if path.is_file() and path.stat().st_size <= MAX_BYTES["cuda"]:
                texts[file] = path.read_text(encoding="utf-8-sig", errors="replace")
    return texts


def _read(path: Path) -> bytes | None:
    try:
        if path.is_file() and path.stat().st_size > MAX_BYTES["cuda"]:
            raise Error(f"{path} is over the limit of {MAX_BYTES['cuda'] >> 20} MiB for source.")
        return path.read_bytes() if path.is_file() else None
    except OSError:
        return None  # the compiler says why, if it does include the file
