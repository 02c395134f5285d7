"""Reads tuning problems in the T1 format, as Kernel Tuner and KTT do.

The two tuners differ. Kernel Tuner takes the grid from `ProblemSize`, which only its files have,
and KTT takes it from `GlobalSize`.
"""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from drywarp.errors import Error, Unsupported, suggest
from drywarp.frontends.launch_spec.request import CODE_FLAG, Request
from drywarp.tools.sweep.expressions import Expression, Names
from drywarp.tools.sweep.input_files import read_json
from drywarp.tools.sweep.result import Value
from drywarp.tools.sweep.space import as_value
from drywarp.tools.sweep.t1_arguments import Argument, Arguments, evaluate_size

_Size = int | str


class _TuningParameter(Struct, rename="pascal"):
    name: str
    values: str | list[Any]


class _Condition(Struct, rename="pascal"):
    expression: str


class _ConfigurationSpace(Struct, rename="pascal"):
    tuning_parameters: list[_TuningParameter]
    conditions: list[_Condition] | None = None


class _Sizes(Struct, rename="pascal"):
    x: _Size
    y: _Size = 1
    z: _Size = 1


class _KernelSpecification(Struct, rename="pascal"):
    kernel_name: str
    kernel_file: str
    local_size: _Sizes
    global_size: _Sizes | None = None
    global_size_type: str = "CUDA"
    language: str = "CUDA"
    compiler_options: list[str] | None = None
    shared_memory: _Size | None = None
    problem_size: list[_Size] | _Size | None = None
    grid_div_x: list[_Size] | None = None
    grid_div_y: list[_Size] | None = None
    grid_div_z: list[_Size] | None = None
    arguments: list[Argument] | None = None


class _T1File(Struct, rename="pascal"):
    configuration_space: _ConfigurationSpace
    kernel_specification: _KernelSpecification


class T1Launch(NamedTuple):
    """The launch options of a variant, and the macros that its tuner would define."""

    options: dict[str, str]
    macros: dict[str, str]


class T1Problem:
    """A T1 file: the `axes` and `constraints` of its space, its `source` and its data `files`."""

    def __init__(self, path: Path) -> None:
        self.path, document = path, read_json(path)
        try:
            file = msgspec.convert(document, _T1File, strict=False)
        except msgspec.ValidationError as error:
            raise Error(f"{path} is not a T1 file: {error}.") from None
        try:
            _check_keys(document, file)
            self._read(file.configuration_space, file.kernel_specification)
        except Error as error:
            raise type(error)(f"{path}: {error}") from None

    def _read(self, space: _ConfigurationSpace, kernel: _KernelSpecification) -> None:
        self._kernel = kernel
        self.axes: dict[str, list[Value]] = {}
        for parameter in space.tuning_parameters:
            values = parameter.values
            values = Expression(values)({}) if isinstance(values, str) else values
            if (name := parameter.name.strip()) in self.axes or not isinstance(values, list):
                raise Error(f"Give {name} once, with a list of Values such as [1, 2].")
            self.axes[name] = list(map(as_value, values))
        self.constraints = [Expression(it.expression) for it in space.conditions or ()]
        self._block = _expressions(msgspec.structs.astuple(kernel.local_size))
        self._shared = Expression(str(kernel.shared_memory or 0))
        problem = kernel.problem_size or []
        self._problem_size = problem if isinstance(problem, list) else [problem]
        self._grid_divisors: list[list[Expression]]
        if self._problem_size:
            self._global_size = _expressions([*self._problem_size, 1, 1][:3])
            named = kernel.grid_div_x, kernel.grid_div_y, kernel.grid_div_z
            pairs = zip(named, self._block, strict=True)
            self._grid_divisors = [_expressions(it) if it else [block] for it, block in pairs]
        elif kernel.global_size is not None:
            self._global_size = _expressions(msgspec.structs.astuple(kernel.global_size))
            kind = kernel.global_size_type.strip().lower()
            if kind not in ("cuda", "opencl", "vulkan"):
                raise Error(f"GlobalSizeType is CUDA, OpenCL or Vulkan, not {kind!r:.40}.")
            self._grid_divisors = [[block] if kind == "opencl" else [] for block in self._block]
        else:
            raise Error("It has neither a GlobalSize nor a ProblemSize.")
        sizes = self.axes | {"ProblemSize": list(map(as_value, self._problem_size))}
        folder = self.path.absolute().parent
        is_kernel_tuner = bool(self._problem_size)
        self._arguments = Arguments(kernel.arguments or [], sizes, folder, is_kernel_tuner)
        self.files = self._arguments.files

    @property
    def kernel_name(self) -> str:
        return self._kernel.kernel_name

    @property
    def source(self) -> Path:
        """Finds the kernel's file beside the T1 file, or in the other places Kernel Tuner tries."""
        if self._kernel.language.strip().upper() not in ("CUDA", "HIP"):
            raise Unsupported(
                f"The kernel of {self.path} is in {self._kernel.language}. Name a CUDA or HIP "
                "source, and give this file with --space."
            )
        name, folder = self._kernel.kernel_file.replace("\\", "/"), self.path.parent
        for place in (folder / name, Path(name), folder.absolute().parent / name):
            if "\0" not in name and place.is_file():
                return place
        raise Error(
            f"{self.path} names the KernelFile {name!r:.200}, which is not there. Name the source, "
            "and give this file with --space."
        )

    def apply(self, request: Request) -> Request:
        """Adds the file's flags and arguments to a request. The command line's take precedence."""
        flags, include = [], list(request.include)
        for flag in map(str.strip, self._kernel.compiler_options or ()):
            if flag.startswith("-I"):
                include.append(self.path.parent / flag[2:].strip())
            elif CODE_FLAG.fullmatch(flag):
                flags.append(flag)
            elif flag and flag not in request.flags:
                raise Error(f"{self.path} asks for {flag}. To allow that, add --flag={flag}.")
        return replace(
            request,
            include=include,
            flags=flags + request.flags,
            comment_words=self._arguments.words or request.comment_words,
            symbols=self._arguments.symbols + request.symbols,
        )

    def launch(self, names: Names) -> T1Launch:
        """Evaluates the launch of the variant whose parameters have the values in `names`."""
        names = {**names, "ProblemSize": list(map(as_value, self._problem_size))}
        block = [evaluate_size(extent, names) for extent in self._block]
        grid = []
        for size, divisors in zip(self._global_size, self._grid_divisors, strict=True):
            total = evaluate_size(size, names)
            per_block = max(1, math.prod(evaluate_size(it, names) for it in divisors))
            grid.append(-(-total // per_block))
        options = {"grid": ",".join(map(str, grid)), "block": ",".join(map(str, block))}
        if shared := evaluate_size(self._shared, names) + self._arguments.shared_bytes:
            options["shared"] = str(shared)
        macros = {}
        if self._problem_size:
            macros["kernel_tuner"] = "1"
            for axis, blocks, threads in zip("xyz", grid, block, strict=True):
                macros |= {f"grid_size_{axis}": str(blocks), f"block_size_{axis}": str(threads)}
        return T1Launch(options, macros)


def _expressions(sizes: Any) -> list[Expression]:
    return [Expression(str(size)) for size in sizes]


def _check_keys(document: Any, parsed: Any) -> None:
    """Rejects a misspelled key, which would otherwise be ignored as a tuner's own extension."""
    if isinstance(parsed, list) and isinstance(document, list):
        for pair in zip(document, parsed, strict=True):
            _check_keys(*pair)
    elif isinstance(parsed, Struct):
        known = dict(zip(parsed.__struct_encode_fields__, parsed.__struct_fields__, strict=True))
        folded = {key.lower() for key in known}
        for key, value in document.items():
            if key in known:
                _check_keys(value, getattr(parsed, known[key]))
            elif re.sub(r"[\W_]", "", key).lower() in folded:
                raise Error(f"T1 has no key {key!r}. {suggest(key.title(), known)}")
