"""Device pointers for users' own kernels."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..runtime import device as devices
from ..runtime import memory, streams
from .base import NativeFrontend
from .registry import frontend_of
from .staging import Staged


@contextlib.contextmanager
def _uploaded(array: np.ndarray, writable: bool) -> Iterator[int]:
    if array.dtype.hasobject:
        raise TypeError("x holds Python objects; cast it to a numeric dtype")
    dense = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    device = devices.current_device()
    with device.active(), Staged(dense).on_device(device, streams.PER_THREAD, read=True, written=writable) as address:
        # The caller's kernel may run on any stream, so only the host can order it with the copies.
        streams.synchronise(streams.PER_THREAD)
        try:
            yield address
        finally:
            device.synchronise()
    if writable and not np.may_share_memory(dense, array):
        array[...] = dense


@contextlib.contextmanager
def device_pointer(x: Any, writable: bool = False) -> Iterator[Any]:
    """A CUdeviceptr to the first element of any array, valid inside the block, with its GPU current.

    A device array is neither copied nor waited for: it keeps its strides, and kernels belong on its
    library's current stream. For other libraries than torch and CuPy, any stream will do.

    A host array is uploaded in C order. If `writable`, it is copied back when the block ends
    without an error.
    """
    frontend = frontend_of(x, "x")
    described = frontend.describe(x, "x", writable)
    if writable:
        frontend.before_write(x, "x")
    if isinstance(described, np.ndarray):
        with _uploaded(described, writable) as address:
            yield memory.as_device_pointer(address)
        return

    device, stream_is_known = devices.device(described.device), isinstance(frontend, NativeFrontend)
    with device.active():
        if not stream_is_known:
            streams.synchronise(described.stream)
        try:
            yield memory.as_device_pointer(described.address)
        finally:
            if not stream_is_known:
                device.synchronise()
