"""Streams, as plain integer handles, and the order between them. Needs an active device."""

import contextlib
from collections.abc import Iterator
from typing import Any

from .driver import call, cu

LEGACY, PER_THREAD = 1, 2


def canonical(handle: int) -> int:
    """The default stream has two handles; DLPack and the CUDA array interface forbid 0."""
    return handle or LEGACY


def is_bare_handle(stream: Any) -> bool:
    """Whether a `stream=` argument is only a number, which does not keep its stream alive."""
    return (type(stream) is int and stream >= 0) or type(stream).__name__ in ("CUstream", "cudaStream_t")


def handle_of(stream: Any) -> int:
    """The handle of a `stream=` argument."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return canonical((protocol() if callable(protocol) else protocol)[1])
    if is_bare_handle(stream):
        return canonical(int(stream))
    raise TypeError(f"stream is {stream!r}; pass a torch or CuPy stream, or a CUDA stream handle")


def is_capturing(stream: int) -> bool:
    status, capture = cu.cuStreamIsCapturing(stream)
    # The legacy stream reports an error while a blocking stream is captured, but is never captured itself.
    return not status and bool(int(capture))


def on_any_thread(stream: int) -> int:
    """A stream that is ordered with this one, and means the same on every thread."""
    return LEGACY if stream == PER_THREAD else stream


def would_disturb_capture(stream: int) -> bool:
    """Whether work on it would go into a graph, or break the capture of a blocking stream."""
    status, capture = cu.cuStreamIsCapturing(stream)
    return status == cu.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT or (not status and bool(int(capture)))


def synchronise(stream: int) -> None:
    call("cuStreamSynchronize", stream)


def order(earlier: int, later: int) -> None:
    """Make `later` wait, on the GPU, for what `earlier` holds now."""
    event = call("cuEventCreate", cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    try:
        call("cuEventRecord", event, earlier)
        call("cuStreamWaitEvent", later, event, 0)
    finally:
        call("cuEventDestroy", event)


def _captured_with(stream: int, current: int, others: set[int]) -> set[int]:
    """Those of the others that can be joined to `stream`, since an event cannot cross the edge of a capture."""
    captured = set(filter(is_capturing, others))
    if is_capturing(stream):
        return captured
    if captured and current not in captured:
        raise ValueError(
            "one array's library is capturing a CUDA graph, but the library of the first device array, whose stream "
            "and memory the call uses, is not; make the captured stream current in both, or use arrays of one library"
        )
    if captured and stream == LEGACY:
        raise ValueError("stream is the default stream, which cannot be captured in a CUDA graph; pass another")
    return captured or others


@contextlib.contextmanager
def joined(stream: int, others: set[int], current: int | None = None) -> Iterator[None]:
    """Work put on `stream` inside the block runs after what `others` hold, and before what they get next.

    `current` is the one that `stream` stands in for, if any. Only its capture may draw `stream` into a graph.
    """
    if others := others - {stream}:
        others = _captured_with(stream, current or stream, others)
    for other in others:
        order(other, stream)
    try:
        yield
    finally:
        for other in others:
            order(stream, other)


@contextlib.contextmanager
def outside_any_capture() -> Iterator[None]:
    """Permit calls that put nothing on a captured stream, which a strict capture would refuse."""
    mode = call("cuThreadExchangeStreamCaptureMode", cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", mode)


@contextlib.contextmanager
def private_stream() -> Iterator[int]:
    stream = int(call("cuStreamCreate", cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
    try:
        yield stream
    finally:
        call("cuStreamDestroy", stream)


def capture_refusal(what: str) -> ValueError:
    return ValueError(f"{what} must wait for the GPU, so it cannot be captured in a CUDA graph; call it before")


@contextlib.contextmanager
def waiting_for(what: str, *awaited: int) -> Iterator[None]:
    """A scope that may wait for these streams while others are captured. It is refused if that would harm a capture."""
    if any(map(would_disturb_capture, awaited)):
        raise capture_refusal(what)
    with outside_any_capture():
        yield
