"""The GPU memory behind DeviceArrays, which is allocated and freed on the legacy default stream."""

import collections
import functools
from typing import ClassVar

from ..runtime import finalisers, memory, streams
from ..runtime.device import Device
from .readers import Readers

_SMALLEST_GIVEN_BACK = 2 << 30
"""Smaller arrays stay in the pool, since mapping their memory again takes longer than a product."""
LARGEST_RECYCLED, _RECYCLED_SIZES, _SPARES_PER_SIZE = 4 << 20, 32, 2


def _free(device: Device, addresses: range, readers: Readers) -> None:
    readers.precede(streams.LEGACY)
    memory.free(device, addresses.start, streams.LEGACY)
    if len(addresses) >= _SMALLEST_GIVEN_BACK:
        memory.give_back(device, len(addresses), streams.LEGACY)


class DeviceStorage:
    """An allocation, which is freed with the last of its views."""

    def __init__(self, device: Device, size: int) -> None:
        finalisers.run_postponed()
        with device.active(), streams.outside_any_capture():
            start = memory.allocate(device, size, streams.LEGACY)
        self.addresses, self.readers = range(start, start + size), Readers(device.ordinal)
        free = functools.partial(_free, device, self.addresses, self.readers)
        finalisers.on_drop(self, device, self.readers.handles, free)


class BorrowedStorage:
    """Another library's allocation on the legacy stream, which that gets back only after its readers' work."""

    def __init__(self, device: Device, addresses: range, owner: object) -> None:
        self.addresses, self.readers = addresses, (readers := Readers(device.ordinal))

        def give_back(_held: object = owner) -> None:
            readers.precede(streams.LEGACY)

        finalisers.on_drop(self, device, readers.handles, give_back)


@functools.lru_cache(_RECYCLED_SIZES)
def _spares(_device: Device, _size: int) -> collections.deque[DeviceStorage]:
    return collections.deque(maxlen=_SPARES_PER_SIZE)


class Lease:
    """Holds a small storage, and hands it on to a later result. The driver's pool takes longer than a launch."""

    __slots__ = ("_spares", "storage")

    _leased: ClassVar[set[DeviceStorage]] = set()
    """Keeps them reachable: in a garbage cycle, a storage would be freed before its lease could hand it on."""

    def __init__(self, device: Device, size: int) -> None:
        self._spares = _spares(device, size)
        try:
            self.storage = self._spares.pop()
        except IndexError:
            self.storage = DeviceStorage(device, size)
        self._leased.add(self.storage)

    def __del__(self) -> None:
        if storage := getattr(self, "storage", None):  # the allocation may have failed
            self._leased.discard(storage)
            if storage.readers.is_empty:
                self._spares.append(storage)
