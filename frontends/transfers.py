"""Small, finished transfers between any array and numpy, for checks and debugging."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..problems import dtypes
from ..problems.arrays import ArraySpec
from ..runtime import device as devices
from ..runtime import memory, pinned_staging, streams
from .base import DeviceBuffer, NativeFrontend
from .device_array import DeviceArray
from .registry import frontend_of
from .staging import downloaded

_PLAIN = (bool, int, float, complex, list, tuple, range, np.generic)


@contextlib.contextmanager
def opened(addresses: range, on_device: bool, stream: int, writes: bool = False) -> Iterator[np.ndarray]:
    """The bytes at these addresses. Those of the active device are copied, and copied back if it `writes`."""
    if not on_device and addresses:
        yield np.ctypeslib.as_array((ctypes.c_uint8 * len(addresses)).from_address(addresses.start))
        return
    data = np.empty(len(addresses), np.uint8)
    if addresses:
        pinned_staging.download(data, addresses.start, stream)
    yield data
    if writes:
        pinned_staging.upload(addresses.start, data, stream)
        streams.synchronise(stream)


def read(buffer: DeviceBuffer, stream: int) -> np.ndarray:
    """The values of a device array, as they are after the work that a stream holds."""
    with (device := devices.device(buffer.device)).active(), streams.waiting_for("a copy to the host", stream):
        return downloaded(buffer.address, buffer.spec, device, stream)


def to_host(array: Any, name: str) -> np.ndarray:
    """Of an array, a number or a list."""
    if isinstance(array, _PLAIN):
        return np.asarray(array)
    described = frontend_of(array, name).describe(array, name, writable=False)
    return described if isinstance(described, np.ndarray) else read(described, described.stream)


def like(values: np.ndarray, model: Any) -> Any:
    """Dense values, as an array of the model's library and device."""
    if isinstance(model, _PLAIN):
        return values
    frontend = frontend_of(model, "model")
    described = frontend.describe(model, "model", writable=False)
    if not isinstance(described, DeviceBuffer):
        return frontend.adopt(values, model)
    dtype = dtypes.BY_NAME[values.dtype.name]
    with devices.device(described.device).active(), streams.waiting_for("a copy to the GPU", described.stream):
        if isinstance(frontend, NativeFrontend):
            result = frontend.allocator(ArraySpec.dense(values.shape, dtype), described.device)()[0]
        else:
            result = DeviceArray(values.shape, dtype, described.device)
        target: Any = frontend_of(result, "result").describe(result, "result", writable=True)
        memory.upload(target.address, values.ctypes.data, values.nbytes, target.stream)
        streams.synchronise(target.stream)
    return frontend.adopt(result, model) if isinstance(result, DeviceArray) else result
