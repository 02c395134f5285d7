"""A Triton kernel with the methods of a compiled one. It compiles when it is launched."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import triton.language as tl
from triton.errors import TritonError
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction, KernelInterface

from drywarp.device.geometry import dim3
from drywarp.errors import Error, suggest
from drywarp.frontends.python.kernel import Kernel
from drywarp.frontends.python.tensor_map import MAP_BYTES
from drywarp.frontends.triton.driver import Driver
from drywarp.frontends.triton.host_code.files import read_function
from drywarp.frontends.triton.host_code.missing import HostCode
from drywarp.frontends.triton.launcher import Flattened
from drywarp.frontends.triton.roles import likely_descriptors, likely_pointers
from drywarp.loader.code_object import CONSTEXPR, CodeObject, DataType, Parameter
from drywarp.machine import find_machine

if TYPE_CHECKING:
    from drywarp.counts import Outcome
    from drywarp.frontends.python.report import Report

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "enable_fp_fusion", "debug")

_FIXED = ("shared", "cluster", "symbols")


class TritonKernel(Kernel):
    def __init__(
        self, source: object, gpu: str | Path, name: str | None, defines: Mapping[str, object]
    ) -> None:
        self._compiling: Callable[[], AbstractContextManager[object]] = nullcontext
        if isinstance(source, Path):
            with Driver(gpu, _no_launch, "dropped").active():
                source, state = read_function(source, name)
            self._compiling = state.compiling
        self._layers = list(_layers(source))
        if not self._layers or not isinstance(self._layers[-1], JITFunction):
            raise Error(f"The source must be a path or a @triton.jit function, not {source!r:.60}.")
        self._defines = {key: _constant(value) for key, value in defines.items()}
        own = find_machine(gpu).vendor.triton_options
        known = [*self._layers[-1].arg_names, *_OPTIONS, *own]
        for key in self._defines.keys() - set(known):
            raise Error(
                f"{self._layers[-1].__name__} has no constexpr {key}. {suggest(key, known)}"
            )
        while (
            isinstance(self._layers[0], Autotuner)
            and _supplied(self._layers[0]) & self._defines.keys()
        ):
            self._layers.pop(0)  # the user has chosen instead
        supplied = {
            key for layer in self._layers for key in _supplied(layer)
        } | self._defines.keys()
        self._open = [it for it in self._layers[-1].params if it.name not in supplied]
        super().__init__(self._signature(), gpu)

    def _signature(self) -> CodeObject:
        """The parameters that need values. The sizes only shape a suggested command."""
        function = self._layers[-1]
        parameters, tree = [], function.parse()
        pointers, descriptors = likely_pointers(tree), likely_descriptors(tree)
        for it in (it for it in self._open if not it.has_default):
            kind, size = "", 8 if it.name in pointers else 4
            if it.is_constexpr:
                kind, size = CONSTEXPR, 4
            elif it.name in descriptors:
                kind, size = "TensorMap", MAP_BYTES
            parameters.append(
                Parameter(0, size, it.name, DataType("opaque", kind, size, "float32"))
            )
        return CodeObject(
            name=function.__name__,
            symbol=function.__name__,
            arch="",
            compiler="Triton",
            listing=(),
            labels={},
            parameters=tuple(parameters),
            parameter_base=0,
            registers=0,
            static_shared=0,
            stack=0,
            barriers=0,
            required_block=(1, 1, 1),
            user_files=(inspect.getfile(function.fn),),
        )

    def run(self, *args: object, **keywords: Any) -> Outcome:
        outcome: Outcome = self._launch("run", Kernel.run, args, keywords)
        return outcome

    def profile(self, *args: object, **keywords: Any) -> Report:
        report: Report = self._launch("profile", Kernel.profile, args, keywords)
        for tuner in (it for it in self._layers if isinstance(it, Autotuner)):
            chosen = ", ".join(f"{key}={it}" for key, it in tuner.best_config.all_kwargs().items())
            report.method["tuned"] = f"Of {len(tuner.configs)} configurations, chose {chosen}."
        return report

    def compiled(self, *args: object, **keywords: Any) -> tuple[CodeObject, dict[str, Any]]:
        """The code that `profile` would launch, and that launch's keywords."""
        found: tuple[CodeObject, dict[str, Any]] = self._launch(
            "profile", lambda kernel, *_, **named: (kernel.code, named), args, keywords
        )
        return found

    def _launch(
        self,
        method: str,
        action: Callable[..., object],
        args: tuple[object, ...],
        keywords: dict[str, Any],
    ) -> Any:
        names, block, results = [it.name for it in self._open], keywords.pop("block", None), []
        least = len(self.code.parameters)
        for key in keywords.keys() & {*self._layers[-1].arg_names, *_OPTIONS}:
            raise Error(
                f"{method}() has no keyword {key!r}. Arguments go by position, and constexprs and "
                "options may be given to load() as defines."
            )
        if not least <= len(args) <= len(names):
            raise Error(
                f"{self.code.name} takes {', '.join(names)}, but got {len(args)} arguments. "
                "Constexprs may also be given as defines."
            )
        if "grid" not in keywords:
            raise Error(f"{method}() needs a grid.")
        for key in _FIXED:
            if keywords.pop(key, None) not in (None, 0, 1, (1, 1, 1), {}):
                raise Error(f"Triton sets `{key}` itself. Leave it out.")
        grid = keywords.pop("grid")

        def launch(kernel: Kernel, flat: Flattened) -> None:
            threads = flat.keywords["block"]
            if block not in (None, threads, (threads,), (threads, 1, 1)):
                raise Error(
                    f"Triton's block has {threads} threads. Leave it out, or set num_warps."
                )
            results.append(action(kernel, *flat.args, **flat.keywords, **keywords))

        driver = Driver(self._gpu, launch, "dropped" if method == "profile" else "kept")
        with self._compiling(), driver.active(), self._own_errors():
            self._layers[0][_checked(grid)](**dict(zip(names, args, strict=False)), **self._defines)
        return results[-1]

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        try:
            yield
        except HostCode as error:
            raise Error(f"{error.cause}\n{self.code.name} depends on that statement.") from None
        except (
            TritonError,
            TypeError,
            ValueError,
            KeyError,
            AssertionError,
            RuntimeError,
            OverflowError,
        ) as error:
            lines = [str(it) for it in (error, error.__cause__) if it is not None]
            if isinstance(error, KeyError):
                lines[0] = f"KeyError: {error}"
            raise Error(
                f"Triton cannot launch {self.code.name}:\n" + "\n".join(dict.fromkeys(lines))
            ) from None


def _no_launch(kernel: Kernel, launch: Flattened) -> None:
    raise Error("It launches a kernel while the file is read.")


def _layers(function: Any) -> Iterator[Any]:
    while isinstance(function, KernelInterface):
        yield function
        function = function.fn


def _supplied(layer: Any) -> set[str]:
    if isinstance(layer, Autotuner):
        return {key for config in layer.configs for key in config.all_kwargs()}
    return set(layer.values) if isinstance(layer, Heuristics) else set()


def _constant(value: object) -> object:
    """Text from the command line may stand for a number, a truth value or a type."""
    if not isinstance(value, str):
        return value.item() if hasattr(value, "item") else value
    if value.startswith("tl.") and isinstance(kind := getattr(tl, value[3:], None), tl.dtype):
        return kind
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return value


def _checked(grid: Any) -> Any:
    return (lambda meta: dim3("grid", grid(meta))) if callable(grid) else dim3("grid", grid)
