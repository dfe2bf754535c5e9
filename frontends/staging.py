"""Host arrays on their way to the GPU and back."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np

from ..problems import dtypes
from ..problems.arrays import ArraySpec, dense_strides
from ..runtime import memory, pinned_staging, streams
from ..runtime.compaction import Compaction
from ..runtime.device import Device


def new_host_array(spec: ArraySpec) -> np.ndarray:
    return np.ndarray(spec.shape, dtypes.numpy_dtype(spec.dtype), strides=spec.strides if spec.span else None)


def downloaded(address: int, spec: ArraySpec, device: Device, stream: int) -> np.ndarray:
    """A host copy of a device array, for which its gaps do not cross the bus. The device must be active."""
    compaction = Compaction(spec)
    span, dtype = compaction.spec.span, dtypes.numpy_dtype(spec.dtype)
    data = np.empty(len(span), np.uint8)
    if compaction.saves_bytes:
        with memory.temporary(device, len(span), stream) as compact:
            compaction.copy(compact - span.start, address, stream)
            pinned_staging.download(data, compact, stream)
    else:
        pinned_staging.download(data, address + span.start, stream)
    return np.ndarray(spec.shape, dtype, data, -span.start, compaction.spec.strides if span else None)


class Staged:
    """A host array, and the one block of memory that stands for it on the GPU.

    The block is gapless and native-endian, has the axes in the same order, and holds what is broadcast only once.
    """

    def __init__(self, array: np.ndarray) -> None:
        distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        self._distinct, self.size = distinct.transpose(order), distinct.nbytes
        gapless = dense_strides(distinct.shape, array.itemsize, order)
        strides = tuple(stride * (extent > 1) for stride, extent in zip(gapless, distinct.shape, strict=True))
        self.spec = ArraySpec(array.shape, strides, dtypes.name_of(array.dtype), array.itemsize)

    @property
    def contents(self) -> tuple[object, ...]:
        """Equal for two arrays that give the same block, such as x and x.T."""
        own = self._distinct
        return own.ctypes.data, own.shape, own.strides, own.dtype

    @property
    def is_its_own_block(self) -> bool:
        return self._distinct.flags.c_contiguous and self._distinct.dtype.isnative

    @functools.cached_property
    def _host_block(self) -> np.ndarray:
        own = self._distinct
        return own if self.is_its_own_block else np.empty(own.shape, own.dtype.newbyteorder("="))

    def gather(self) -> int:
        """Fill a block on the host, for the reference back end, and return its address."""
        if self._host_block is not self._distinct:
            self._host_block[...] = self._distinct
        return self.host_address

    def scatter(self) -> None:
        if self._host_block is not self._distinct:
            self._distinct[...] = self._host_block

    @property
    def host_address(self) -> int:
        return self._host_block.ctypes.data

    def upload(self, address: int, stream: int) -> None:
        pinned_staging.upload(address, self._distinct, stream)

    @contextlib.contextmanager
    def on_device(self, device: Device, stream: int, *, read: bool, written: bool) -> Iterator[int]:
        """Its device address. If `written`, it comes back when the block ends without an error."""
        with memory.temporary(device, self.size, stream) as address:
            try:
                if read:
                    self.upload(address, stream)
                yield address
            except BaseException:
                streams.synchronise(stream)  # the bus may still be reading the array
                raise
            if written:
                pinned_staging.download(self._distinct, address, stream)
