"""What all the variants of a sweep share, and digests of all that a result depends on."""

from __future__ import annotations

import hashlib
import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import drywarp
from drywarp.errors import Error
from drywarp.files import note_inputs, noted_outputs
from drywarp.frontends.launch_spec import arrays
from drywarp.frontends.launch_spec.request import Request, Word
from drywarp.frontends.launch_spec.settings import profile_settings
from drywarp.loader import cache as code_cache
from drywarp.loader.amd import toolchain
from drywarp.loader.cuda import toolkit
from drywarp.loader.cuda.compilers import host_compiler
from drywarp.loader.options import parse_options
from drywarp.loader.request import Request as LoadRequest
from drywarp.loader.source import includes
from drywarp.machine import find_machine
from drywarp.vendors import AMD

_PACKAGE = Path(drywarp.__file__).parent
_UNFOLLOWED = re.compile(rb'#[ \t]*include[ \t]*+[^"<]|\.inc(lude|bin)\b')


@dataclass(frozen=True)
class Variant:
    """How one launch differs from the plan's request."""

    gpu: str
    defines: dict[str, str]
    options: dict[str, str] = field(default_factory=dict)


class Plan:
    """It is sent to each worker once. Its paths hold in any working directory."""

    def __init__(self, request: Request, gpus: Sequence[str], data: Sequence[Path] = ()) -> None:
        self.request = request = replace(
            request,
            source=request.source.absolute(),
            include=[folder.absolute() for folder in request.include],
            comment_words=_anchored(request.comment_words),
            words=_anchored(request.words),
            symbols=_anchored(request.symbols),
        )
        self.settings: dict[str, Any] = profile_settings(request) | {"what_if": "none"}
        machines = {gpu: find_machine(gpu, request.overrides) for gpu in gpus}
        self._gpus = {
            gpu: str(Path(gpu).absolute()) if Path(gpu).is_file() else gpu for gpu in gpus
        }
        words = [*request.comment_words, *request.words, *request.symbols]
        arches = sorted({machine.arch for machine in machines.values()})
        sources, self.follows_sources = _sources(request, arches)
        data = [*data, *(path for word in words for path in _array_files(word))]
        own_files = {gpu: [Path(it).absolute() for it in machines[gpu].files] for gpu in gpus}
        files = [*sources, *data, *(it for own in own_files.values() for it in own)]
        note_inputs(*files)
        self.outputs = noted_outputs()  # a worker may read files that cannot be foreseen here
        # drywarp's own may lie elsewhere on a worker, and count in `release`.
        self.files = {it: _file_digest(it) for it in files if not it.is_relative_to(_PACKAGE)}
        self.release = release()
        try:
            values = [pickle.dumps(word.make) for word in words if word.make]
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise Error(f"An argument cannot go to a worker ({error}). Use NumPy's.") from None
        self._data = digest(
            self.release,
            [hashlib.sha256(value).digest() for value in values],
            list(map(_file_digest, data)),
            sorted(self.settings.items()),
        )
        self._machines = {gpu: digest(*map(_file_digest, own_files[gpu])) for gpu in gpus}
        self._sources = digest([(it, _file_digest(it)) for it in sources], host_compiler())
        self._amd_tools = {
            gpu: _versions(toolchain.fingerprint())
            for gpu, machine in machines.items()
            if machine.vendor is AMD
        }

    def request_for(self, variant: Variant) -> Request:
        defines = dict(sorted((self.request.defines | variant.defines).items()))
        name, bracket, arguments = (self.request.kernel or "").partition("<")
        arguments = re.sub(r"\w+", lambda word: defines.get(word[0], word[0]), arguments)
        return replace(
            self.request,
            kernel=name + bracket + arguments or None,
            gpu=self._gpus[variant.gpu],
            defines=defines,
            options=self.request.options | variant.options,
        )

    def key(self, variant: Variant) -> str:
        """Of all that goes into a variant, as far as that is known before it is compiled."""
        it = self.request_for(variant)
        launch = [it.options.get(name) for name in (*COUNTS, "allow_overread")]
        build = it.kernel, it.defines, it.include, it.flags, self._amd_tools.get(variant.gpu)
        return self.identity(variant, self._sources, build, self._words, launch)

    def identity(self, variant: Variant, *more: object) -> str:
        """Of `more`, and of the machine, the data and the settings that it meets."""
        return digest(self._data, self._machines[variant.gpu], more)

    @cached_property
    def _words(self) -> list[list[tuple[str, bool]]]:
        groups = self.request.comment_words, self.request.words, self.request.symbols
        return [[(word.text, word.strict) for word in group] for group in groups]

    def check_here(self) -> None:
        """In a worker: that it would give the results which the keys stand for."""
        if release() != self.release:
            raise Error(
                "A worker has another drywarp or other compilers than this command. "
                "Install the same everywhere."
            )
        for path, known in self.files.items():
            if _file_digest(path) != known:
                raise Error(
                    f"{path} has changed since the sweep began, or a worker does not see it. "
                    "Run the sweep again, with the same files at the same paths for all workers."
                )


COUNTS = ("grid", "block", "cluster", "shared", "carveout", "max_instructions")


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


@cache
def release() -> str:
    """Of drywarp's own code and figures, and of the compilers' versions."""
    kinds = (".py", ".toml", ".json", ".h", ".so")
    own = sorted(path for path in _PACKAGE.rglob("*") if path.suffix in kinds)
    return digest(list(map(code_cache.digest, own)), _versions(toolkit.fingerprint()))


def _versions(tools: list[str]) -> list[str]:
    """The same wherever they are installed."""
    return sorted({Path(tool).name for tool in tools})


def _file_digest(path: Path) -> bytes | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return _digest_when(path, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _digest_when(path: Path, *_: Any) -> bytes | None:
    return code_cache.digest(path)


def _anchored(words: list[Word]) -> list[Word]:
    return [replace(word, directory=word.directory.absolute()) for word in words]


def _array_files(word: Word) -> Iterator[Path]:
    text = re.sub(r"^[^@=]*=", "", word.text)
    if "@" in text and word.make is None:
        if text.lower().startswith(arrays.TENSOR_MAP):
            text = arrays.split_tensor_map(text)[0]
        yield arrays.locate(arrays.split_type(text)[0], word.directory)[0]


def _sources(request: Request, arches: Sequence[str]) -> tuple[list[Path], bool]:
    """The source with its headers, and whether those are sure to be all that it reads."""
    if request.source.suffix.lower() == ".py":
        if not request.source.is_file():
            raise Error(f"Cannot read {request.source}: there is no such file.")
        return [request.source], False
    options = parse_options(None, request.include, request.flags)
    loads = [LoadRequest.checked(request.source, arch, None, options) for arch in arches]
    if loads[0].kind not in ("cuda", "hip", "assembly"):
        return [request.source], True
    scan = includes.scan(loads[0])
    return [request.source, *scan.inputs], not any(map(_UNFOLLOWED.search, scan.texts))
