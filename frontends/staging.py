"""Host arrays on their way to the GPU and back."""

import contextlib
from collections.abc import Iterator

import numpy as np

from ..problem import ArraySpec
from ..runtime import memory, streams
from ..runtime.device import Device


def _memory_order(array: np.ndarray) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _dense_like(array: np.ndarray) -> np.ndarray:
    """Uninitialised, gapless and native-endian, with its axes in the same order in memory."""
    order = _memory_order(array)
    dense = np.empty([array.shape[axis] for axis in order], array.dtype.newbyteorder("="))
    return dense.transpose(np.argsort(order).tolist())


def _is_dense(array: np.ndarray) -> bool:
    return array.dtype.isnative and array.transpose(_memory_order(array)).flags.c_contiguous


class Staged:
    """A host array, and the one block of memory that crosses the bus for it.

    The block is the array itself if it has no gaps, and holds what is broadcast only once.
    """

    def __init__(self, array: np.ndarray) -> None:
        self._distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        self._block = self._distinct if _is_dense(self._distinct) else _dense_like(self._distinct)
        strides = np.broadcast_to(self._block, array.shape).strides
        self.spec = ArraySpec(array.shape, strides, array.dtype.name, array.itemsize)

    def gather(self) -> int:
        """Fill the block from the array, and return its host address."""
        if self._block is not self._distinct:
            self._block[...] = self._distinct
        return self.host_address

    def scatter(self) -> None:
        if self._block is not self._distinct:
            self._distinct[...] = self._block

    @property
    def host_address(self) -> int:
        return self._block.ctypes.data

    @contextlib.contextmanager
    def on_device(self, device: Device, stream: int, *, read: bool, written: bool) -> Iterator[int]:
        """Its device address. If `written`, it comes back when the block ends without an error."""
        size = self._block.nbytes
        with memory.temporary(device, size, stream) as address:
            if read:
                memory.upload(address, self.gather(), size, stream)
            yield address
            if written:
                memory.download(self.host_address, address, size, stream)
                streams.synchronise(stream)
                self.scatter()
