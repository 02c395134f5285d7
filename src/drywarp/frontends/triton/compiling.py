"""Patches to Triton's compiler, for a cache key that is never stale and correct source lines."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from triton._C.libtriton import ir
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import compiler
from triton.runtime.cache import get_cache_key

from drywarp.loader import cache

_INLINE_ASSEMBLY = re.compile(r"// begin inline asm\n.*?// end inline asm", re.DOTALL)
_LOC = re.compile(r"^[ \t]*\.loc\s.*\n", re.MULTILINE)
_make_ptx = CUDABackend.make_ptx


@contextmanager
def patched_compiler() -> Iterator[None]:
    with (
        ExitStack() as cleanup,
        patch.object(compiler, "get_cache_key", partial(_key_with_ir, cleanup)),
        patch.object(CUDABackend, "make_ptx", _ptx_with_correct_lines),
    ):
        yield


def _key_with_ir(cleanup: ExitStack, source: Any, backend: Any, options: Any, env_vars: Any) -> str:
    """Extends Triton's cache key with a digest of the IR that its front end makes of the kernel.

    Triton hashes the kernel's text and some globals. It misses the attributes of modules, what a
    constexpr function reads, and the paths of the files. All of those show in the IR.
    """
    key: str = get_cache_key(source, backend, options, env_vars)
    if not isinstance(source, compiler.ASTSource):
        return key
    cleanup.close()  # frees the previous kernel's IR
    module = _front_end(source, backend, options)
    cleanup.enter_context(patch.object(source, "make_ir", lambda *_: module))  # for a cache miss
    override = getattr(options, "ir_override", None)
    digests = cache.digest(Path(__file__)), override and cache.digest(Path(override))
    return f"{key}-{digests}-{hashlib.sha256(str(module).encode()).hexdigest()}"


def _front_end(source: Any, backend: Any, options: Any) -> Any:
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    try:
        return source.make_ir(backend.target, options, functions, modules, context)
    except Exception as error:
        compiler.filter_traceback(error)
        raise


def _ptx_with_correct_lines(backend: Any, *args: Any) -> str:
    """Makes Triton's PTX, and removes the `.loc` directives inside inline assembly.

    LLVM counts each line of such assembly as a further line of the source. Triton writes loads,
    atomics and waits that way, so they would be shown at the statements below their own.
    """
    ptx = _INLINE_ASSEMBLY.sub(lambda it: _LOC.sub("", it[0]), _make_ptx(backend, *args))
    # The PTX's comments name the source file, and the ptxas of Triton 3.8 accepts only ASCII.
    return ptx.encode("ascii", "replace").decode()
