"""GPU memory of our own, for users of numpy alone, and for results whose library offers no allocator."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ..problems.arrays import ArraySpec, dense_strides
from ..problems.dtypes import BY_NAME, DType, int8
from ..runtime import device as devices
from ..runtime import streams
from . import capsule, registry
from .base import AllocatingFrontend, Allocator, DeviceBuffer, spec_of
from .device_storage import LARGEST_RECYCLED, DeviceStorage, Lease
from .signatures import Signature, SignatureTable
from .staging import downloaded

_signatures = SignatureTable()


def _is_basic(index: Any) -> bool:
    is_number = isinstance(index, numbers.Integral) and not isinstance(index, bool)
    return is_number or index is None or index is Ellipsis or isinstance(index, slice)


class DeviceArray:
    """An array on the GPU. It offers `@`, `.T`, basic slices, np.asarray, DLPack and __cuda_array_interface__.

    Its work is ordered on the legacy default stream.
    """

    __array_priority__ = 100  # so that numpy's `@` defers to ours
    _product: ClassVar[Callable[[Any, Any], Any]]
    """`gemm`, which the package sets, since this layer cannot import it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    _dtype: DType
    _device: devices.Device

    def __init__(
        self, shape: tuple[int, ...], dtype: DType, device: int, strides: tuple[int, ...] | None = None
    ) -> None:
        vars(self).update(self._layout(shape, dtype, devices.device(device), strides))
        span = self._spec.span
        self._storage = DeviceStorage(self._device, len(span))
        self._address = self._storage.addresses.start - span.start

    @staticmethod
    def _layout(
        shape: tuple[int, ...], dtype: DType, device: devices.Device, strides: tuple[int, ...] | None
    ) -> dict[str, Any]:
        """The attributes that do not depend on the array's memory."""
        strides = dense_strides(shape, dtype.size) if strides is None or 0 in shape else strides
        return {"shape": shape, "strides": strides, "dtype": dtype.numpy, "_dtype": dtype, "_device": device}

    @property
    def _spec(self) -> ArraySpec:
        return ArraySpec(self.shape, self.strides, self._dtype.name, self._dtype.size)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a DeviceArray without axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"a DeviceArray of {self.size} elements has no truth value; use np.asarray(x).any()")
        return bool(np.asarray(self))

    def __eq__(self, other: object) -> Any:
        """Python would otherwise compare identities, and answer False for the whole array."""
        if isinstance(other, numbers.Number | np.generic | list | tuple) or hasattr(other, "shape"):
            raise TypeError("a DeviceArray cannot be compared; compare np.asarray of it")
        return NotImplemented

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self._device.ordinal})"

    def _view(self, take: Callable[[np.ndarray], np.ndarray]) -> "DeviceArray":
        """numpy works out the layout, on a stand-in that it never reads."""
        taken = take(capsule.host_view(None, self._address, self.shape, self.strides, self.dtype, writable=False))
        view = object.__new__(DeviceArray)
        vars(view).update(vars(self), shape=taken.shape, strides=taken.strides, _address=taken.ctypes.data)
        return view

    @property
    def T(self) -> "DeviceArray":
        return self._view(np.transpose)

    def transpose(self, axes: Sequence[int] | None = None) -> "DeviceArray":
        return self._view(lambda own: own.transpose(axes))

    def __getitem__(self, key: Any) -> "DeviceArray":
        parts = key if isinstance(key, tuple) else (key,)
        if not all(map(_is_basic, parts)):
            raise IndexError("a DeviceArray takes only numbers, slices, ... and None; gather_gemm picks rows")
        return self._view(lambda own: own[parts if Ellipsis in parts else (*parts, ...)])

    def __matmul__(self, other: Any) -> Any:
        return DeviceArray._product(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return DeviceArray._product(other, self)

    def __reduce__(self) -> Any:
        raise TypeError("a DeviceArray cannot be pickled or copied; take np.asarray of it")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a DeviceArray cannot reach the host without a copy")
        with self._device.active(), streams.waiting_for("copying a DeviceArray to the host", streams.LEGACY):
            host = downloaded(self._address, self._spec, self._device, streams.LEGACY)
        is_gapless = len(self._spec._replace(strides=host.strides).span) == self.nbytes
        return np.array(host, dtype, copy=None if is_gapless else True)

    def _exported_strides(self) -> tuple[int, ...] | None:
        return None if self.strides == dense_strides(self.shape, self._dtype.size) or not self.size else self.strides

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        with self._device.active():
            self._storage.readers.add()
        data = (self._address if self.nbytes else 0, False)
        layout = {"shape": self.shape, "strides": self._exported_strides(), "typestr": self.dtype.str}
        return {"version": 3, **layout, "data": data, "stream": streams.LEGACY}

    def __dlpack_device__(self) -> tuple[int, int]:
        return capsule.CUDA, self._device.ordinal

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is exported only where it lies, without a copy")
        if min(self.strides, default=0) < 0:  # torch would abort the process
            raise BufferError("a DeviceArray that runs backwards cannot be exported through DLPack")
        reader = stream if stream is not None and stream > streams.LEGACY else streams.LEGACY
        with self._device.active():
            self._storage.readers.add(reader)
            if reader != streams.LEGACY:
                streams.order(streams.LEGACY, reader)
        return capsule.export(
            self,
            self._address,
            self.shape,
            self._exported_strides(),
            self._dtype,
            self.__dlpack_device__(),
            max_version,
        )


class DeviceArrayFrontend(AllocatingFrontend):
    def signature(self, array: DeviceArray) -> tuple[int, Signature]:
        address = array._address
        return address, _signatures[array.shape, array.strides, address % 16, array.dtype, array._device]

    def describe(self, array: DeviceArray, name: str, writable: bool) -> DeviceBuffer:
        spec = spec_of(array._address, array.shape, array.strides, array._dtype.name, array._dtype.size)
        return DeviceBuffer(array._address, spec, array._device.ordinal, streams.LEGACY, array)

    def storage(self, array: DeviceArray, described: Any) -> range:
        return array._storage.addresses

    def stream_getter(self, device: int) -> Callable[[], int]:
        return lambda: streams.LEGACY

    def allocator(self, spec: ArraySpec, device: int) -> Allocator:
        dtype, size = BY_NAME[spec.dtype], len(spec.span)
        if not 0 < size <= LARGEST_RECYCLED:
            return lambda: ((array := DeviceArray(spec.shape, dtype, device, spec.strides)), array._address)
        own_device = devices.device(device)
        layout = DeviceArray._layout(spec.shape, dtype, own_device, spec.strides)

        def allocate() -> tuple[DeviceArray, int]:
            array, lease = object.__new__(DeviceArray), Lease(own_device, size)
            address = lease.storage.addresses.start
            array.__dict__ = {**layout, "_lease": lease, "_storage": lease.storage, "_address": address}
            return array, address

        return allocate

    def scratch_allocator(self, size: int, device: int) -> Allocator:
        return self.allocator(ArraySpec.dense((size,), int8), device)


frontend = registry.by_type[DeviceArray] = DeviceArrayFrontend()
