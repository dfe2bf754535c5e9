"""GPU memory of our own, for users of numpy alone, and for results whose library offers no allocator."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ..problems.arrays import ArraySpec, dense_strides
from ..problems.dtypes import BY_NAME, DType, int8
from ..runtime import device as devices
from ..runtime import streams
from . import capsule, registry
from .base import AllocatingFrontend, Allocator, DeviceBuffer, spec_of
from .device_storage import LARGEST_RECYCLED, BorrowedStorage, DeviceStorage, Lease
from .numpy_protocols import NumpyProtocols
from .signatures import Signature, SignatureTable
from .staging import downloaded

_signatures = SignatureTable()


class DeviceArray(NumpyProtocols):
    """An array on the GPU, with ndarray's operators, methods and indexing. numpy's functions take it, and return it.

    np.asarray brings it to the host. Its work is ordered on the legacy default stream. See docs/numpy.md.
    """

    _product: ClassVar[Callable[[Any, Any], Any]]
    _to_device: ClassVar[Callable[[Any], Any]]
    """The package sets these two, since this layer cannot import them."""

    strides: tuple[int, ...]
    _dtype: DType
    _device: devices.Device
    _address: int
    _lent: Any
    """CuPy's pointer to its memory, if that is from CuPy's pool."""
    _borrow: ClassVar[Callable[[int, int], Any] | None] = None
    """Set once CuPy runs a function. Gives such a pointer for a size and a device, or else None."""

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

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @functools.cached_property
    def _storage(self) -> DeviceStorage | BorrowedStorage:
        """An array with memory of our own has this from the start."""
        block = self._lent.mem
        return BorrowedStorage(self._device, range(block.ptr, block.ptr + block.size), self._lent)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self._device.ordinal})"

    def _stand_in(self) -> np.ndarray:
        """A numpy array of the same layout, at the GPU's address. It must never be read."""
        return capsule.host_view(None, self._address, self.shape, self.strides, self.dtype, writable=False)

    def _view_like(self, layout: np.ndarray, address: int) -> "DeviceArray":
        view = object.__new__(DeviceArray)
        vars(view).update(vars(self), shape=layout.shape, strides=layout.strides, _address=address, _is_view=True)
        vars(view).pop("_in_cupy", None)
        if layout.dtype != self.dtype:
            vars(view).update(dtype=layout.dtype, _dtype=BY_NAME[layout.dtype.name])
        return view

    def _view(self, take: Callable[[np.ndarray], np.ndarray]) -> "DeviceArray":
        """numpy works out the layout."""
        return self._view_like(taken := take(self._stand_in()), taken.ctypes.data)

    @property
    def T(self) -> "DeviceArray":
        view = object.__new__(DeviceArray)  # not by `_view`, which takes about as long as a product's launch
        vars(view).update(vars(self), shape=self.shape[::-1], strides=self.strides[::-1])
        vars(view).pop("_in_cupy", None)
        return view

    @property
    def mT(self) -> "DeviceArray":
        return self._view(lambda own: own.mT)

    def __matmul__(self, other: Any) -> Any:
        return DeviceArray._product(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return DeviceArray._product(other, self)

    def __reduce__(self) -> Any:
        return DeviceArray._to_device, (np.asarray(self),)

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
        own_device = devices.device(device)
        layout = DeviceArray._layout(spec.shape, dtype, own_device, spec.strides)

        def allocate_large() -> tuple[DeviceArray, int]:
            """One pool for a script's arrays takes less memory than two, and CuPy's is quicker than the driver's."""
            if not (size and DeviceArray._borrow) or (lent := DeviceArray._borrow(size, device)) is None:
                return (array := DeviceArray(spec.shape, dtype, device, spec.strides)), array._address
            vars(array := object.__new__(DeviceArray)).update(layout, _lent=lent, _address=lent.ptr)
            return array, lent.ptr

        def allocate() -> tuple[DeviceArray, int]:
            array, lease = object.__new__(DeviceArray), Lease(own_device, size)
            address = lease.storage.addresses.start
            vars(array).update(layout, _lease=lease, _storage=lease.storage, _address=address)
            return array, address

        return allocate if 0 < size <= LARGEST_RECYCLED else allocate_large

    def scratch_allocator(self, size: int, device: int) -> Allocator:
        return self.allocator(ArraySpec.dense((size,), int8), device)


frontend = registry.by_type[DeviceArray] = DeviceArrayFrontend()
