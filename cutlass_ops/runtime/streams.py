"""Streams, as plain integer handles, and the order between them. Needs an active device."""

import contextlib
from collections.abc import Iterator
from typing import Any

from .driver import call, cu

LEGACY, PER_THREAD = 1, 2


def canonical(handle: int) -> int:
    """The default stream has two handles; DLPack and the CUDA array interface forbid 0."""
    return handle or LEGACY


def handle_of(stream: Any) -> int:
    """The handle of a `stream=` argument."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return canonical((protocol() if callable(protocol) else protocol)[1])
    if hasattr(stream, "cuda_stream"):  # torch before it had the protocol
        return canonical(stream.cuda_stream)
    if (type(stream) is int and stream >= 0) or type(stream).__name__ in ("CUstream", "cudaStream_t"):
        return canonical(int(stream))
    raise TypeError(f"stream is {stream!r}; pass a torch or CuPy stream, or a CUDA stream handle")


def is_capturing(stream: int) -> bool:
    status, capture = cu.cuStreamIsCapturing(stream)
    # The legacy stream reports an error while a blocking stream is captured, but is never captured itself.
    return not status and bool(int(capture))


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


@contextlib.contextmanager
def joined(stream: int, others: set[int]) -> Iterator[None]:
    """Work put on `stream` inside the block runs after what `others` hold, and before what they get next."""
    others = others - {stream}
    if others:  # an event cannot cross the edge of a capture
        capturing = is_capturing(stream)
        others = {other for other in others if is_capturing(other) or not capturing}
    for other in others:
        order(other, stream)
    try:
        yield
    finally:
        for other in others:
            order(stream, other)


@contextlib.contextmanager
def outside_any_capture() -> Iterator[None]:
    """Permit set-up calls that put nothing on a stream, which a strict capture would refuse."""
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
