"""GPU memory of our own, for results whose library offers no allocator."""

import collections
import math
import weakref
from typing import Any

import numpy as np

from ..dtypes import DType
from ..problem import dense_strides
from ..runtime import device as devices
from ..runtime import memory, streams
from . import capsule, registry
from .base import DeviceBuffer, Frontend, spec_of

# A finaliser may run during a graph capture or inside another library's stream callback, where
# CUDA must not be called. So it only leaves a note for the next allocation.
_dropped: dict[int, list[int]] = collections.defaultdict(list)


def _free_dropped(device: devices.Device) -> None:
    dropped, addresses = _dropped[device.ordinal], []
    while dropped:
        addresses.append(dropped.pop())
    if addresses:
        device.synchronise()  # other libraries may still be reading them, on streams that we cannot know
    for address in addresses:
        memory.free(address, streams.LEGACY)


class DeviceArray:
    """A gapless array on the GPU. It offers np.asarray, DLPack and __cuda_array_interface__.

    Its work is ordered on the legacy default stream.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: DType, device: int, strides: tuple[int, ...] | None = None
    ) -> None:
        self.shape, self.dtype = shape, dtype.numpy
        is_c_ordered = strides in (None, dense_strides(shape, dtype.size)) or 0 in shape
        self._strides = None if is_c_ordered else strides
        self._dtype, self._device = dtype, devices.device(device)
        with self._device.active():
            _free_dropped(self._device)
            self._address = memory.allocate(self._device, self.nbytes, streams.LEGACY)
        weakref.finalize(self, _dropped[device].append, self._address)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self._device.ordinal})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a DeviceArray cannot reach the host without a copy")
        host = np.ndarray(self.shape, self.dtype, strides=self._strides)
        with self._device.active():
            memory.download(host.ctypes.data, self._address, self.nbytes, streams.LEGACY)
            streams.synchronise(streams.LEGACY)
        return np.asarray(host, dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self._address if self.nbytes else 0, False)
        layout = {"shape": self.shape, "strides": self._strides, "typestr": self.dtype.str}
        return {"version": 3, **layout, "data": data, "stream": streams.LEGACY}

    def __dlpack_device__(self) -> tuple[int, int]:
        return capsule.CUDA, self._device.ordinal

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is exported only where it lies, without a copy")
        if stream is not None and stream > streams.LEGACY:
            with self._device.active():
                streams.order(streams.LEGACY, stream)
        return capsule.export(
            self, self._address, self.shape, self._strides, self._dtype, self.__dlpack_device__(), max_version
        )


class DeviceArrayFrontend(Frontend):
    def describe(self, array: DeviceArray, name: str, writable: bool) -> DeviceBuffer:
        spec = spec_of(array._address, array.shape, array._strides, array._dtype.name, array._dtype.size)
        return DeviceBuffer(array._address, spec, array._device.ordinal, streams.LEGACY, array)

    def storage(self, array: DeviceArray, described: Any) -> range:
        return range(array._address, array._address + array.nbytes)


frontend = registry.by_type[DeviceArray] = DeviceArrayFrontend()
