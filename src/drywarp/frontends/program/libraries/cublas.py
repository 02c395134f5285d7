"""cuBLAS's handles, and its products of matrices and vectors."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from drywarp.frontends.program.api.copies import DEFAULT, submit_copy
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.gpu.copies import Copy, Extent, Pitched
from drywarp.frontends.program.libraries.blas_types import (
    CONJUGATE_TRANSPOSE,
    NO_TRANSPOSE,
    VERSION,
    check_formats,
    compute_formats,
    factor,
    format_of,
    serves_blas,
    transformed,
    usable_precision,
)
from drywarp.frontends.program.libraries.gemm import Gemm
from drywarp.frontends.program.libraries.tensors import Tensor, dtype_of
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import BLAS_STATUS_NAMES, Status, require

_FORMATS = {"S": "f32", "D": "f64", "H": "f16", "C": "c32", "Z": "c64"}  # by a call's letter
_MATH_MODES, _TF32_MATH = 15, 3  # the mask of a cublasMath_t's mode, and one of those
_PEDANTIC = 69  # CUBLAS_COMPUTE_32F_PEDANTIC
_RESULT_BYTES = 16
# What a handle keeps, by the name in its `Set` and `Get` calls, with the type of the value.
_SETTINGS = {"Stream_v2": "p", "PointerMode_v2": "i", "MathMode": "i", "AtomicsMode": "i"}
_SETTINGS |= {"SmCountTarget": "i"}


@dataclass(eq=False)
class Handle:
    settings: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_SETTINGS, 0))
    result: int = 0  # the device's address of a scalar on its way to the host

    @property
    def stream(self) -> int:
        return self.settings["Stream_v2"]

    @property
    def has_device_pointers(self) -> bool:
        return bool(self.settings["PointerMode_v2"])

    @property
    def precision(self) -> str | None:
        return "tf32" if self.settings["MathMode"] & _MATH_MODES == _TF32_MATH else None


def _handle(thread: Thread, handle: int) -> Handle:
    return thread.context.lookup(handle, Handle, Status.NOT_INITIALIZED)


@serves_blas("cublasCreate_v2", "P")
@serves_blas("cublasLtCreate", "P")
def create(thread: Thread, out: Ref) -> None:
    out.set(thread.context.handle_of(Handle()))


@serves_blas("cublasDestroy_v2", "p")
@serves_blas("cublasLtDestroy", "p")
def destroy(thread: Thread, handle: int) -> None:
    thread.context.destroy(handle, Handle, Status.NOT_INITIALIZED)


@serves_blas("cublasGetVersion_v2", "pI")
def version(thread: Thread, handle: int, out: Ref) -> None:
    out.set(VERSION)


@serves_blas("cublasGetProperty", "iI")
@serves_blas("cublasLtGetProperty", "iI")
def version_part(thread: Thread, which: int, out: Ref) -> None:
    require(0 <= which < 3)
    out.set(0 if which else VERSION // 10000)


@serves_blas("cublasGetStatusName", "i")
@serves_blas("cublasGetStatusString", "i")
@serves_blas("cublasLtGetStatusName", "i")
@serves_blas("cublasLtGetStatusString", "i")
def status_name(thread: Thread, status: int) -> int:
    return thread.lend(f"CUBLAS_STATUS_{BLAS_STATUS_NAMES.get(status, 'UNKNOWN')}".encode())


@serves_blas("cublasSetWorkspace_v2", "ppp")
def set_workspace(thread: Thread, handle: int, address: int, size: int) -> None:
    _handle(thread, handle)


def _set(name: str, thread: Thread, handle: int, value: int) -> None:
    _handle(thread, handle).settings[name] = value


def _get(name: str, thread: Thread, handle: int, out: Ref) -> None:
    out.set(_handle(thread, handle).settings[name])


class _Operand(NamedTuple):
    """A column-major matrix as a call gives it."""

    address: int
    format: str
    leading: int
    batch_stride: int = 0

    def shaped(self, batch: int, rows: int, columns: int, operation: int = NO_TRANSPOSE) -> Tensor:
        """`rows` and `columns` are those after the operation."""
        rows, columns = (columns, rows) if operation else (rows, columns)
        require(min(batch, rows, columns) >= 0 and self.leading >= max(rows, 1))
        strides = self.batch_stride, 1, self.leading
        return transformed(
            Tensor(self.address, self.format, (batch, rows, columns), strides), operation
        )


def _enqueue(thread: Thread, handle: Handle, gemm: Gemm) -> None:
    check_formats(thread, gemm.a.format, gemm.b.format, gemm.d.format)
    if all(gemm.d.shape):
        thread.enqueue(handle.stream, gemm)


def _gemm(format: str | None, form: str, thread: Thread, handle: int, *arguments: int) -> None:
    """Serves all forms: with a `format` or one for each matrix, and with or without a batch."""
    own, rest = _handle(thread, handle), iter(arguments)
    op_a, op_b, m, n, k = (next(rest) for _ in range(5))

    def operand() -> _Operand:
        address, kind = next(rest), format or format_of(thread, next(rest))
        return _Operand(address, kind, next(rest), next(rest) if form == "StridedBatched" else 0)

    alpha, a, b, beta, c = next(rest), operand(), operand(), next(rest), operand()
    batch = next(rest) if form else 1
    scale, precision = format or "f32", None
    if (compute_type := next(rest, None)) is not None:
        scale, precision = compute_formats(thread, compute_type, a.format)
    is_pedantic = compute_type == _PEDANTIC
    gemm = Gemm(
        a=a.shaped(batch, m, k, op_a),
        b=b.shaped(batch, k, n, op_b),
        c=c.shaped(batch, m, n),
        d=c.shaped(batch, m, n),
        alpha=factor(thread, alpha, scale, own.has_device_pointers),
        beta=factor(thread, beta, scale, own.has_device_pointers),
        precision=precision
        or usable_precision(thread, None if is_pedantic else own.precision, a.format),
        conjugates=(op_a == CONJUGATE_TRANSPOSE, op_b == CONJUGATE_TRANSPOSE),
        has_tables=form == "Batched",
    )
    _enqueue(thread, own, gemm)


def _vector(address: int, format: str, length: int, step: int) -> Tensor:
    """A column. With a negative step it starts at its highest address."""
    first = address - min(step, 0) * max(length - 1, 0) * dtype_of(format).itemsize
    return Tensor(first, format, (1, length, 1), (0, step, 0))


def _gemv(format: str, thread: Thread, handle: int, operation: int, *arguments: int) -> None:
    m, n, alpha, a, leading, x, x_step, beta, y, y_step = arguments
    own, (rows, depth) = _handle(thread, handle), (n, m) if operation else (m, n)
    require(x_step and y_step)
    result = _vector(y, format, rows, y_step)
    gemm = Gemm(
        a=_Operand(a, format, leading).shaped(1, rows, depth, operation),
        b=_vector(x, format, depth, x_step),
        c=result,
        d=result,
        alpha=factor(thread, alpha, format, own.has_device_pointers),
        beta=factor(thread, beta, format, own.has_device_pointers),
        conjugates=(operation == CONJUGATE_TRANSPOSE, False),
    )
    if depth:  # or else BLAS leaves y as it is
        _enqueue(thread, own, gemm)


def _dot(thread: Thread, handle: int, x: Tensor, y: Tensor, out: int, format: str) -> None:
    own, memory = _handle(thread, handle), thread.context.memory
    if not own.has_device_pointers and not own.result:
        own.result = memory.allocate(thread, "device", _RESULT_BYTES).allocation.address
    result = Tensor.dense(out if own.has_device_pointers else own.result, format, 1, 1, 1)
    conjugates = "dotc" in thread.call.lower(), False
    _enqueue(thread, own, Gemm(a=x.transposed, b=y, c=result, d=result, conjugates=conjugates))
    if not own.has_device_pointers:
        copy = Copy(Pitched(out), Pitched(own.result), Extent(result.area.size))
        used = thread.enqueue(own.stream, copy)
        thread.wait(used.ready, used.after)


def _typed_dot(format: str, thread: Thread, handle: int, length: int, *arguments: int) -> None:
    x, x_step, y, y_step, out = arguments
    vectors = (_vector(at, format, max(length, 0), step) for at, step in ((x, x_step), (y, y_step)))
    _dot(thread, handle, next(vectors), next(vectors), out, format)


@serves_blas("cublasDotEx", "p n pin pin pi i")
@serves_blas("cublasDotcEx", "p n pin pin pi i")
def dot_of_any_type(thread: Thread, handle: int, length: int, *arguments: int) -> None:
    x, y = (
        _vector(address, format_of(thread, kind), max(length, 0), step)
        for address, kind, step in (arguments[:3], arguments[3:6])
    )
    _dot(thread, handle, x, y, arguments[6], format_of(thread, arguments[7]))


def _copy_matrix(thread: Thread, rows: int, columns: int, size: int, *arguments: int) -> None:
    source, source_leading, to, to_leading, *stream = arguments
    require(min(rows, columns) >= 0 and min(size, source_leading, to_leading) > 0)
    sides = Pitched(to, to_leading * size), Pitched(source, source_leading * size)
    is_dense = rows == source_leading == to_leading
    extent = Extent(rows * columns * size) if is_dense else Extent(rows * size, columns)
    submit_copy(thread, Copy(*sides, extent), DEFAULT, stream[0] if stream else None)


def _copy_vector(thread: Thread, length: int, size: int, *arguments: int) -> None:
    _copy_matrix(thread, 1, length, size, *arguments)


def _serve_each_form() -> None:
    for name, kind in _SETTINGS.items():
        serves_blas(f"cublasSet{name}", f"p{kind}")(partial(_set, name))
        serves_blas(f"cublasGet{name}", f"p{kind.upper()}")(partial(_get, name))
    for form, stride, count in (("", "", ""), ("Batched", "", "n"), ("StridedBatched", "l", "n")):
        layout = f"p ii nnn p {{0}}{stride} {{0}}{stride} p {{0}}{stride} {count}"
        serves_blas(f"cublasGemm{form}Ex", layout.format("pin") + "ii")(partial(_gemm, None, form))
        for letter, format in _FORMATS.items():
            name = f"cublas{letter}gemm{form or '_v2' * (letter != 'H')}"
            serves_blas(name, layout.format("pn"))(partial(_gemm, format, form))
    serves_blas("cublasSgemmEx", "p ii nnn p pin pin p pin")(partial(_gemm, None, ""))
    for letter in "SDCZ":
        format = _FORMATS[letter]
        serves_blas(f"cublas{letter}gemv_v2", "p i nn p pn pn p pn")(partial(_gemv, format))
        for dot in ("dot",) if letter in "SD" else ("dotu", "dotc"):
            serves_blas(f"cublas{letter}{dot}_v2", "p n pn pn p")(partial(_typed_dot, format))
    for way in ("Set", "Get"):
        for suffix, stream in (("", ""), ("Async", "p")):
            serves_blas(f"cublas{way}Matrix{suffix}", f"nnn pn pn {stream}")(_copy_matrix)
            serves_blas(f"cublas{way}Vector{suffix}", f"nn pn pn {stream}")(_copy_vector)


_serve_each_form()
