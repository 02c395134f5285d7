"""`// drywarp: ...` and `/* drywarp: ... */` comments, which hold a kernel's command line."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from drywarp.errors import Error

Options = dict[str, Any]  # by the name of a command's parameter; only those that were given

TEXT_SUFFIXES = (".cu", ".cuh", ".ptx", ".cpp", ".cc", ".cxx", ".h", ".hpp", ".hip")
MAX_COMMENTS, MAX_CHARACTERS = 1000, 10_000

_STRING_OR_COMMENT = re.compile(
    r"""\bR"(\w{0,16})\(.*?(?:\)\1"|\Z) | "(?:[^"\\\n]|\\.)*"? | '\\?"'
    | (?P<comment> //[^\n]* | /\*.*?(?:\*/|\Z) )""",
    re.DOTALL | re.VERBOSE,
)
_MARKER = re.compile(r"\s*drywarp\s*:", re.IGNORECASE)
_PROSE = re.compile(r"\s*($|[A-Z][a-z]*[,.:]?(\s+\w|\s*$))")  # which ends a /* drywarp: */ list
# A remark starts a word or is followed by a space, since `n//2` is a division.
_QUOTE_OR_REMARK = re.compile(
    r"""(?P<quote>"[^"]*"?|'[^']*'?) | /\*.*?(?:\*/|$) | (?:(?<!\S)(?://|\#)|(?://|\#)(?!\S)).*""",
    re.VERBOSE,
)
_DECLARED = re.compile(
    r"\b__global__\b(?:(?!__global__)[^;{}])*?\b(?!__)(\w+)\s*(?:<[^;{}()]*>\s*)?\("
)
_DECLARATION_LINES = 12
_GONE = "\0"  # where a comment was


class Marked(NamedTuple):
    """The text after one `drywarp:`. In a block comment it may go on for several lines."""

    line: int  # from 0
    words: list[str]


@dataclass(frozen=True)
class Comment:
    options: Options
    kernel: str | None  # that it names or stands directly above; None if it is for all


@dataclass(frozen=True)
class Comments:
    comments: tuple[Comment, ...] = ()
    several_kernels: bool = False

    def default_kernel(self) -> str | None:
        """The kernel that is meant when the command line names none."""
        named = {c.options["kernel"] for c in self.comments if "kernel" in c.options}
        owners = {c.kernel for c in self.comments if c.kernel and self.several_kernels}
        candidates = named or owners
        return candidates.pop() if len(candidates) == 1 else None

    def applying_to(self, kernel: str | None) -> list[tuple[Options, bool]]:
        """The options for `kernel`, weakest first, and whether each was written for it alone."""
        general = [(c.options, not self.several_kernels) for c in self.comments if not c.kernel]
        owned = [(c.kernel, c.options) for c in self.comments if c.kernel]
        # A template's comment comes before those of its instances.
        owned.sort(key=lambda pair: "<" in pair[0])
        own = [(options, True) for owner, options in owned if not kernel or _is(kernel, owner)]
        if not own and len({owner for owner, _ in owned}) == 1:
            # Variants of one kernel usually share a file and a launch.
            own = [(options, False) for _, options in owned]
        return general + own


def read_comments(source: Path, parse: Callable[[list[str]], Options]) -> Comments:
    """The comments of a source file, each turned into options by `parse`."""
    is_python = source.suffix.lower() == ".py"
    if not (is_python or source.suffix.lower() in TEXT_SUFFIXES) or not source.is_file():
        return Comments()
    from drywarp.loader.request import MAX_BYTES

    if source.stat().st_size > MAX_BYTES["ptx" if source.suffix.lower() == ".ptx" else "cuda"]:
        return Comments()  # the loader refuses it
    text = source.read_text(encoding="utf-8-sig", errors="replace")
    text = _as_cuda(text) if is_python else text
    code = _STRING_OR_COMMENT.sub(_without_comment, text)
    lines = code.split("\n")
    comments: list[Comment] = []
    named, run_end = None, -1  # the kernel that this run of comment lines has named, and its end
    for index, words in _marked(text):
        if len(comments) == MAX_COMMENTS:
            raise Error(f"{source} has more than {MAX_COMMENTS} drywarp comments.")
        try:
            if sum(map(len, words)) > MAX_CHARACTERS:
                raise Error(f"It has over {MAX_CHARACTERS:,} characters. Split it.")
            options = parse([word for line in words for word in _split(line)])
        except (Error, ValueError) as error:
            raise Error(f"{source}:{index + 1}: in the drywarp comment: {error}") from None
        if index > run_end:
            ends = (at for at in range(index, len(lines)) if not _is_comment(lines[at]))
            named, run_end = None, next(ends, len(lines))
        named = options.get("kernel", named)
        comments.append(Comment(options, named or _kernel_at(lines, run_end)))
    return Comments(tuple(comments), len(set(_DECLARED.findall(code))) > 1)


def _marked(text: str) -> Iterator[Marked]:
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
                marked = Marked(index + number, [line[marker.end() :]])
            elif marked:
                marked.words.append(line)
        if marked:
            yield marked


def _split(line: str) -> list[str]:
    """The words of a line as a shell would split them, less any remark that follows them."""
    return shlex.split(_QUOTE_OR_REMARK.sub(lambda it: it["quote"] or " ", line).rstrip("\\ \t"))


def _as_cuda(python: str) -> str:
    """Line for line, its comments and the heads of its functions as CUDA would have them."""

    def convert(line: str) -> str:
        if line.lstrip().startswith(("#", "@")):
            return f"//{line.lstrip().lstrip('#')}"
        function = re.match(r"def (\w+)", line)
        return f"__global__ void {function[1]}(" if function else ";" * bool(line.strip())

    return "\n".join(map(convert, python.split("\n")))


def _without_comment(found: re.Match[str]) -> str:
    """A string stays, and each line of a comment becomes a mark."""
    return "\n".join(_GONE for _ in found[0].split("\n")) if found["comment"] else found[0]


def _is_comment(line: str) -> bool:
    return _GONE in line and not line.replace(_GONE, "").strip()


def _kernel_at(lines: Sequence[str], start: int) -> str | None:
    """The kernel whose declaration starts on this line."""
    code = "\n".join(line.strip() for line in lines[start : start + _DECLARATION_LINES])
    found = _DECLARED.search(re.split(r"[;{#]|^\n|\n\n", code)[0])
    return found[1] if found else None


def _is(kernel: str, owner: str) -> bool:
    """Whether a comment written for `owner` is for `kernel`, with or without a namespace."""
    name, _, arguments = kernel.replace(" ", "").partition("<")
    owner, _, owner_arguments = owner.replace(" ", "").partition("<")
    mangled = name.startswith("_Z") and f"{len(owner)}{owner}" in name
    same = f"::{name}".endswith(f"::{owner}") or owner.endswith(f"::{name}")
    return (same or mangled) and owner_arguments in ("", arguments)
