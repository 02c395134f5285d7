"""From a source file to the compiled kernel that was asked for, with nvcc and clang alike."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Generic, TypeVar

from msgspec.structs import replace

from drywarp.errors import Error, NotCompiled
from drywarp.loader import names
from drywarp.loader.code_object import CodeObject
from drywarp.loader.cpp import defaults, tokens
from drywarp.loader.request import Request
from drywarp.loader.source import missing, templates
from drywarp.loader.source.compiler import Built, Driver
from drywarp.loader.source.includes import Scan
from drywarp.loader.source.without_libraries import NeedsHeaders, WithoutLibraries
from drywarp.loader.source.wrapper import without_wrapper_lines
from drywarp.loader.tools import ToolFailure, Workshop

B = TypeVar("B", bound=Built)
_MAY_HAVE_DEFAULTS = re.compile(rb"__global__[^;{]{0,4000}?\([^;{]{0,4000}?=")


def build_source(shop: Workshop, request: Request, scan: Scan, driver: Driver[B]) -> SourceBuild[B]:
    try:
        return SourceBuild(shop, request, scan, driver)
    except NotCompiled:
        flags = driver.eager_template_flags
        if flags and driver.can_preprocess and missing.unused_templates(request):
            # The compiler skipped the unused templates. Its error should cover their bodies too.
            options = replace(request.options, nvcc=[*request.options.nvcc, *flags])
            SourceBuild(shop, request._replace(options=options), scan, driver)
        raise


class SourceBuild(Generic[B]):
    """`built` holds the kernel `symbol`. `headers` are the user's that the compiler read."""

    def __init__(self, shop: Workshop, request: Request, scan: Scan, driver: Driver[B]) -> None:
        self._shop, self._request, self._driver = shop, request, driver
        self._scan, self._slow_headers = scan, scan.slow_headers
        self._text: str | None = None  # that was compiled in place of the source
        self._notes: list[str] = []
        advice = ""
        built = None
        if instance := templates.named_instance(request, scan):
            try:
                built = self._build(instance)
            except ToolFailure as failure:
                # The name may be at fault. The file's own instances may match it, or be offered.
                advice = f"Asked for it, the compiler says:\n{without_wrapper_lines(failure)}"
        built = built or self._explained(None)
        if not instance and not names.matching(built.kernels, request.name):
            kernels = templates.meant(templates.declared_kernels(scan), request.name)
            advice = templates.advice(kernels)
            if default := templates.default_instance(kernels):
                built = self._explained(default)
        self.built: B = built
        self.symbol = self._choose(advice)

    @property
    def headers(self) -> list[Path]:
        if self._text is None:
            return self.built.headers
        return [Path(file) for file in tokens.files_in(self._text) if tokens.is_own(file)]

    def completed(self, code: CodeObject) -> CodeObject:
        """`code` with its default arguments, and a note on what was left out."""
        request, driver = self._request, self._driver
        code = replace(code, notes=(*code.notes, *self._notes))
        if not driver.can_preprocess or not any(map(_MAY_HAVE_DEFAULTS.search, self._scan.texts)):
            return code
        try:
            text = self._text or driver.preprocess(request, None)
        except ToolFailure:  # only NVRTC can compile it
            return code
        return defaults.with_defaults(code, text, lambda text: driver.variables(request, text))

    def _choose(self, advice: str) -> str:
        built, request = self.built, self._request
        if built.symbol is not None and built.symbol in built.kernels:
            return built.symbol
        try:
            return names.choose(built.kernels, request.name, request.path.name, advice).symbol
        except Error as error:
            raise missing.not_compiled(request, str(error)) from None

    def _explained(self, instance: str | None) -> B:
        try:
            return self._build(instance)
        except ToolFailure as failure:
            lines = self._driver.explain(self._request, failure)
            undefined = missing.undefined_names(failure.log)
            raise missing.not_compiled(self._request, lines, *undefined) from None

    def _build(self, instance: str | None) -> B:
        """The whole file if its headers are there and quick, or else its device code."""
        request, driver = self._request, self._driver
        self._text, self._notes = None, []
        if not (left_out := self._slow_headers):
            try:
                return driver.build(request, instance, None)
            except ToolFailure as failure:
                if not (absent := missing.absent_header(failure.log)) or not driver.can_preprocess:
                    raise
                left_out = [absent]
        partial = WithoutLibraries(self._shop, request, driver, left_out)
        try:
            built = partial.build(instance)
        except NeedsHeaders as reason:
            if (whole := partial.with_real_headers()) is None:
                raise missing.not_compiled(request, *reason.lines) from None
            self._request, self._slow_headers = whole, []
            return driver.build(whole, instance, None)
        self._request = partial.request
        self._text, self._notes = partial.text, partial.notes
        return built
