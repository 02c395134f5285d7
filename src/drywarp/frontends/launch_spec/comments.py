"""`// drywarp: ...` and `/* drywarp: ... */` comments, which hold a kernel's command line."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from drywarp.errors import Error

Options = dict[str, Any]  # the options that were given, by the name of the command's parameter

TEXT_SUFFIXES = (".cu", ".cuh", ".ptx", ".cpp", ".cc", ".cxx", ".h", ".hpp", ".hip")
MAX_COMMENTS, MAX_CHARACTERS = 1000, 10_000

_STRING_OR_COMMENT = re.compile(
    r"""\bR"(\w{0,16})\(.*?(?:\)\1"|\Z) | "(?:[^"\\\n]|\\.)*"? | '\\?"'
    | (?P<comment> //[^\n]* | /\*.*?(?:\*/|\Z) )""",
    re.DOTALL | re.VERBOSE,
)
_MARKER = re.compile(r"\s*drywarp\s*:", re.IGNORECASE)
_PROSE = re.compile(r"\s*($|[A-Z][a-z]*[,.:]?(\s+\w|\s*$))")  # ends a block comment's options
# A trailing remark's `//` or `#` must start or end a word, since `n//2` is a division.
_QUOTE_OR_REMARK = re.compile(
    r"""(?P<quote>"[^"]*"?|'[^']*'?) | /\*.*?(?:\*/|$) | (?:(?<!\S)(?://|\#)|(?://|\#)(?!\S)).*""",
    re.VERBOSE,
)
_DECLARED = re.compile(
    r"\b__global__\b(?:(?!__global__)[^;{}])*?\b(?!__)(\w+)\s*(?:<[^;{}()]*>\s*)?\("
)
_DECLARATION_LINES = 12
_COMMENT_MARK = "\0"  # replaces each line of a comment


class _MarkedText(NamedTuple):
    """The text after one `drywarp:`. In a block comment it may go on for several lines."""

    line: int  # from 0
    lines: list[str]


class Layer(NamedTuple):
    options: Options
    strict: bool  # False if they may have been written for another kernel


@dataclass(frozen=True)
class Comment:
    options: Options
    kernel: str | None  # the kernel that it names or stands directly above; None for all kernels


@dataclass(frozen=True)
class Comments:
    """The `drywarp:` comments of one source file."""

    comments: tuple[Comment, ...] = ()
    several_kernels: bool = False

    def default_kernel(self) -> str | None:
        """Returns the kernel that the comments single out, for when the command names none."""
        named = {c.options["kernel"] for c in self.comments if "kernel" in c.options}
        owners = {c.kernel for c in self.comments if c.kernel and self.several_kernels}
        candidates = named or owners
        return candidates.pop() if len(candidates) == 1 else None

    def applying_to(self, kernel: str | None) -> list[Layer]:
        """Returns the options for `kernel`. Later layers override earlier ones."""
        general = [
            Layer(c.options, not self.several_kernels) for c in self.comments if not c.kernel
        ]
        owned = [(c.kernel, c.options) for c in self.comments if c.kernel]
        # A template's comment comes before those of its instances.
        owned.sort(key=lambda pair: "<" in pair[0])
        own = [
            Layer(options, True)
            for owner, options in owned
            if not kernel or _names_kernel(kernel, owner)
        ]
        if not own and len({owner for owner, _ in owned}) == 1:
            # Variants of one kernel usually share a file and a launch.
            own = [Layer(options, False) for _, options in owned]
        return general + own


def read_comments(source: Path, parse: Callable[[list[str]], Options]) -> Comments:
    """Reads the comments of a source file, and turns each into options with `parse`."""
    is_python = source.suffix.lower() == ".py"
    if not (is_python or source.suffix.lower() in TEXT_SUFFIXES) or not source.is_file():
        return Comments()
    from drywarp.loader.request import MAX_BYTES

    if source.stat().st_size > MAX_BYTES["ptx" if source.suffix.lower() == ".ptx" else "cuda"]:
        return Comments()  # the loader refuses it
    text = source.read_text(encoding="utf-8-sig", errors="replace")
    text = _as_cuda(text) if is_python else text
    code = _STRING_OR_COMMENT.sub(_blank_comment, text)
    lines = code.split("\n")
    comments: list[Comment] = []
    named, run_end = None, -1  # the kernel that this run of comment lines has named, and its end
    for index, comment_lines in _marked_texts(text):
        if len(comments) == MAX_COMMENTS:
            raise Error(f"{source} has more than {MAX_COMMENTS} drywarp comments.")
        try:
            if sum(map(len, comment_lines)) > MAX_CHARACTERS:
                raise Error(f"It has over {MAX_CHARACTERS:,} characters. Split it.")
            options = parse([word for line in comment_lines for word in _split(line)])
        except (Error, ValueError) as error:
            raise Error(f"{source}:{index + 1}: in the drywarp comment: {error}") from None
        if index > run_end:
            ends = (at for at in range(index, len(lines)) if not _is_comment(lines[at]))
            named, run_end = None, next(ends, len(lines))
        named = options.get("kernel", named)
        comments.append(Comment(options, named or _kernel_at(lines, run_end)))
    return Comments(tuple(comments), len(set(_DECLARED.findall(code))) > 1)


def _marked_texts(text: str) -> Iterator[_MarkedText]:
    index = counted = 0
    for found in (it for it in _STRING_OR_COMMENT.finditer(text) if it["comment"]):
        index, counted = index + text.count("\n", counted, found.start()), found.start()
        is_block = found[0].startswith("/*")
        body = found[0][2:].removesuffix("*/").rstrip("*") if is_block else found[0]
        margin = r"\s*[*!]*" if is_block else r"[/!]*"
        marked = None
        for number, line in enumerate(re.sub(f"^{margin}", "", it) for it in body.split("\n")):
            marker = _MARKER.match(line)
            if marked and (marker or _PROSE.match(line)):
                yield marked
                marked = None
            if marker:
                marked = _MarkedText(index + number, [line[marker.end() :]])
            elif marked:
                marked.lines.append(line)
        if marked:
            yield marked


def _split(line: str) -> list[str]:
    """Splits a line into words as a shell would, without any remark that follows them."""
    return shlex.split(_QUOTE_OR_REMARK.sub(lambda it: it["quote"] or " ", line).rstrip("\\ \t"))


def _as_cuda(python: str) -> str:
    """Rewrites Python's comments and function heads as CUDA's, line for line."""

    def convert(line: str) -> str:
        if line.lstrip().startswith(("#", "@")):
            return f"//{line.lstrip().lstrip('#')}"
        function = re.match(r"def (\w+)", line)
        if function:
            return f"__global__ void {function[1]}("
        return ";" if line.strip() else ""

    return "\n".join(map(convert, python.split("\n")))


def _blank_comment(found: re.Match[str]) -> str:
    """Keeps a string literal, and replaces each line of a comment by a mark."""
    return "\n".join(_COMMENT_MARK for _ in found[0].split("\n")) if found["comment"] else found[0]


def _is_comment(line: str) -> bool:
    return _COMMENT_MARK in line and not line.replace(_COMMENT_MARK, "").strip()


def _kernel_at(lines: Sequence[str], start: int) -> str | None:
    """Returns the name of the kernel whose declaration begins on line `start`, if any."""
    code = "\n".join(line.strip() for line in lines[start : start + _DECLARATION_LINES])
    found = _DECLARED.search(re.split(r"[;{#]|^\n|\n\n", code)[0])
    return found[1] if found else None


def _names_kernel(kernel: str, owner: str) -> bool:
    """Whether a comment written for `owner` is for `kernel`, with or without a namespace."""
    name, _, arguments = kernel.replace(" ", "").partition("<")
    owner, _, owner_arguments = owner.replace(" ", "").partition("<")
    mangled = name.startswith("_Z") and f"{len(owner)}{owner}" in name
    same = f"::{name}".endswith(f"::{owner}") or owner.endswith(f"::{name}")
    return (same or mangled) and owner_arguments in ("", arguments)
