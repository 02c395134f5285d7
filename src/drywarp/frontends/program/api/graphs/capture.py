"""Beginning, ending and inspecting a stream capture."""

from __future__ import annotations

import struct

from drywarp.frontends.program.api.graphs.handles import (
    check_lossless,
    graph_of,
    read_edges,
    serves_both,
)
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.gpu.graphs.capture import Capture, Mode
from drywarp.frontends.program.gpu.graphs.graph import Edges, Graph, LentBuffer, handles_of
from drywarp.frontends.program.gpu.graphs.state import mode_of
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import CudaError, Status, require

_NONE, _ACTIVE, _INVALIDATED = range(3)  # cudaStreamCaptureStatus
_SET_DEPENDENCIES = 1


def _mode(number: int) -> Mode:
    require(0 <= number < len(Mode))
    return Mode(number)


def _begin(thread: Thread, handle: int, mode: int, graph: Graph | None, edges: Edges) -> None:
    stream = thread.stream(handle)
    if stream is thread.context.default_stream:
        reason = "The legacy stream cannot be captured. Create a stream for the capture."
        raise CudaError(Status.STREAM_CAPTURE_UNSUPPORTED, reason)
    require(not stream.capture and not (graph and graph.is_capturing), Status.ILLEGAL_STATE)
    Capture(thread, stream, _mode(mode), graph, edges)


@serves_both("StreamBeginCapture")
def begin(thread: Thread, handle: int, mode: int) -> None:
    _begin(thread, handle, mode, None, {})


@serves_both("StreamBeginCaptureToGraph")
def begin_in_graph(
    thread: Thread, stream: int, handle: int, nodes: Ref, data: Ref, count: int, mode: int
) -> None:
    graph, edges = graph_of(thread, handle), read_edges(thread, nodes, data, count)
    graph.check_edges(edges)
    _begin(thread, stream, mode, graph, edges)


@serves_both("StreamEndCapture")
def end(thread: Thread, handle: int, out: Ref) -> None:
    stream = thread.stream(handle)
    out.set_if_wanted(0)
    if not (capture := stream.capture):
        raise CudaError(Status.ILLEGAL_STATE)
    if stream is not capture.origin:
        capture.fail(Status.STREAM_CAPTURE_UNMATCHED, "Another stream began the capture.")
    if thread is not capture.thread and capture.mode != Mode.RELAXED:
        capture.abandon(thread)
        raise CudaError(Status.STREAM_CAPTURE_WRONG_THREAD, "Another thread began the capture.")
    out.set_if_wanted(thread.context.handle_of(capture.end(thread)))


@serves_both("StreamIsCapturing")
def is_capturing(thread: Thread, handle: int, status: Ref) -> None:
    context, stream = thread.context, thread.stream(handle)
    if stream is context.default_stream:
        require(not context.graphs.blocking_captures(), Status.STREAM_CAPTURE_IMPLICIT)
    capture = stream.capture
    status.set(_NONE if not capture else _INVALIDATED if capture.is_invalidated else _ACTIVE)


@serves_both("StreamGetCaptureInfo")
def capture_info(
    thread: Thread, handle: int, status: Ref, number: Ref, graph: Ref, *dependencies: Ref
) -> None:
    nodes, data, count = dependencies
    require(nodes or not data)
    is_capturing(thread, handle, status)
    stream = thread.stream(handle)
    if not (capture := stream.capture) or capture.is_invalidated:
        return
    edges = capture.dependencies(stream)
    check_lossless(nodes, data, list(edges.values()))
    number.set_if_wanted(capture.id)
    graph.set_if_wanted(thread.context.handle_of(capture.graph))
    count.set_if_wanted(len(edges))
    if nodes:
        words = struct.pack(f"{2 * len(edges)}Q", *handles_of(thread, edges), *edges.values())
        address = capture.buffers.setdefault(stream, LentBuffer()).reserve(thread, len(words))
        thread.context.host.write(address, words)
        nodes.set(address)
        data.set_if_wanted(address + 8 * len(edges))


@serves_both("StreamUpdateCaptureDependencies")
def update_dependencies(
    thread: Thread, handle: int, nodes: Ref, data: Ref, count: int, flags: int
) -> None:
    stream = thread.stream(handle)
    if not (capture := stream.capture):
        raise CudaError(Status.ILLEGAL_STATE)
    require(flags <= _SET_DEPENDENCIES)
    before, edges = capture.dependencies(stream), read_edges(thread, nodes, data, count)
    capture.graph.check_edges(edges)
    capture.set_dependencies(stream, edges if flags else before | edges)


@serves_both("ThreadExchangeStreamCaptureMode")
def exchange_mode(thread: Thread, mode: Ref) -> None:
    wanted = _mode(mode.get())
    mode.set(mode_of(thread))
    thread.state["capture mode"] = wanted
