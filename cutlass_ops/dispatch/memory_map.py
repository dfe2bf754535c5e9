"""Which storage an address belongs to, for arrays of any library."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..frontends import transfers
from ..frontends.base import DeviceBuffer, address_and_spec
from ..frontends.registry import frontend_of
from ..problems import dtypes
from ..problems.arrays import ArraySpec
from ..runtime import device as devices
from ..runtime import streams

_PAGE_BYTES = 1 << 20
"""Pointers further apart than this do not bring the memory between them across the bus."""


@dataclass(frozen=True)
class Storage:
    """The allocation behind an array, as it was when that was added."""

    array: Any
    name: str
    addresses: range
    address: int
    """Of the array's first element."""
    spec: ArraySpec
    device: int | None
    described: np.ndarray | DeviceBuffer

    @classmethod
    def of(cls, array: Any, name: str, described: np.ndarray | DeviceBuffer | None = None) -> "Storage":
        frontend = frontend_of(array, name)
        described = frontend.describe(array, name, writable=False) if described is None else described
        device = described.device if isinstance(described, DeviceBuffer) else None
        return cls(array, name, frontend.storage(array, described), *address_and_spec(described), device, described)

    def __str__(self) -> str:
        return f"the {len(self.addresses)} bytes at {self.addresses.start:#x} of {self.name}"

    @property
    def used(self) -> range:
        """By the array."""
        return range(self.address + self.spec.span.start, self.address + self.spec.span.stop)

    def check_unchanged(self) -> None:
        try:
            now = Storage.of(self.array, self.name).addresses
        except ValueError:  # how a frontend refuses a view that reaches past its storage
            now = frontend_of(self.array, self.name).storage(self.array, self.described)
        if len(now) != len(self.addresses):
            raise ValueError(f"a storage was resized to {len(now)} bytes since it was added: {self}; add it again")
        if now != self.addresses:
            raise ValueError(f"a storage was moved to {now.start:#x} since it was added: {self}; add it again")

    @contextlib.contextmanager
    def _idle(self) -> Iterator[None]:
        """Kernels on any stream may be using it."""
        if self.device is None:
            yield
            return
        device = devices.device(self.device)
        with device.active():
            device.synchronise()
            yield
            streams.synchronise(streams.LEGACY)

    def exchange(self, pointers: np.ndarray, values: np.ndarray, writes: bool) -> None:
        """Fill `values` from the pointers, or write them there."""
        order, size = np.argsort(pointers, kind="stable"), self.spec.item_size
        with self._idle():
            for places in np.split(order, np.flatnonzero(np.diff(pointers[order] // _PAGE_BYTES)) + 1):
                page = range(int(pointers[places[0]]), int(pointers[places[-1]]) + size)
                with transfers.opened(page, self.device is not None, streams.LEGACY, writes) as data:
                    elements, numbers = data.view(values.dtype), (pointers[places] - page.start) // size
                    if writes:
                        elements[numbers] = values[places]
                    else:
                        values[places] = elements[numbers]


def _addresses(pointers: Any, mask: Any) -> tuple[np.ndarray, np.ndarray]:
    """Both as host arrays of one shape."""
    addresses = transfers.to_host(pointers, "pointers")
    if addresses.size and not (addresses.dtype.kind in "iu" and addresses.itemsize == 8):
        raise TypeError(f"pointers has dtype {addresses.dtype}, and byte addresses must be int64 or uint64")
    wanted = _broadcast("mask", True if mask is None else mask, addresses.shape).astype(bool)
    return addresses.astype(np.int64), wanted


def _broadcast(name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = transfers.to_host(given, name)
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {values.shape}, which does not broadcast to that of pointers, {shape}"
        ) from None


class MemoryMap:
    """A registry of the storages behind arrays, on the host or a GPU. It keeps the arrays alive.

    `load` and `store` take arrays of byte addresses, and elements of the dtype of the array that was added.
    """

    def __init__(self) -> None:
        self._storages: dict[int, Storage] = {}

    def add(self, array: Any) -> int:
        """Register the whole storage behind an array, and return the address of the array's first element."""
        return self.register(array, f"array {len(self._storages)}").address

    def register(self, array: Any, name: str, described: np.ndarray | DeviceBuffer | None = None) -> Storage:
        storage = Storage.of(array, name, described)
        self._storages.pop(id(array), None)  # later ones are asked first
        self._storages[id(array)] = storage
        return storage

    def _storage_at(self, pointer: int) -> Storage:
        """Of several views of one storage, the last that covers the pointer says what its elements are."""
        around = [storage for storage in reversed(self._storages.values()) if pointer in storage.addresses]
        if not around:
            raise ValueError(f"the pointer {pointer:#x} is unknown: it lies in no storage that was added")
        storage = next((storage for storage in around if pointer in storage.used), around[0])
        storage.check_unchanged()
        return storage

    def _storage_of(self, pointers: np.ndarray) -> Storage:
        low, high = int(pointers.min()), int(pointers.max())
        storage, other = self._storage_at(low), self._storage_at(high)
        if high not in storage.addresses:
            raise ValueError(f"the pointers span two storages: {low:#x} is in {storage}, and {high:#x} in {other}")
        size = storage.spec.item_size
        if len(misaligned := pointers[(pointers - storage.address) % size != 0]):
            raise ValueError(f"the pointer {misaligned[0]:#x} is misaligned for the {storage.spec.dtype} in {storage}")
        if high + size > storage.addresses.stop:
            raise ValueError(f"the element at {high:#x} reaches past the end of {storage}")
        return storage

    def _dtype(self, storage: Storage) -> np.dtype:
        own = getattr(storage.array, "dtype", None)  # only numpy's knows its byte order
        dtype = own if isinstance(own, np.dtype) else dtypes.numpy_dtype(storage.spec.dtype)
        if dtype.hasobject:
            raise TypeError(f"{storage} hold Python objects; add a numeric array")
        return dtype

    def load(self, pointers: Any, mask: Any = None, other: Any = 0) -> Any:
        """The elements at the pointers, and `other` where `mask` is false. The result is of the pointers' library."""
        addresses, wanted = _addresses(pointers, mask)
        result = _broadcast("other", other, addresses.shape)
        if wanted.any():
            storage = self._storage_of(addresses[wanted])
            values = np.empty(wanted.sum(), self._dtype(storage))
            storage.exchange(addresses[wanted], values, writes=False)
            result = result.astype(values.dtype.newbyteorder("="), order="C")
            result[wanted] = values
        else:  # the pointers need not be valid, but may still tell the dtype
            with contextlib.suppress(ValueError):
                result = result.astype(self._dtype(self._storage_at(int(addresses.min()))).newbyteorder("="))
        return transfers.like(np.array(result, order="C"), pointers)

    def store(self, pointers: Any, values: Any, mask: Any = None) -> None:
        """Write values at the pointers where `mask` is true. Of repeated pointers, the last counts."""
        addresses, wanted = _addresses(pointers, mask)
        given = _broadcast("values", values, addresses.shape)
        if wanted.any():
            storage = self._storage_of(addresses[wanted])
            converted, frontend = given[wanted].astype(self._dtype(storage)), frontend_of(storage.array, storage.name)
            frontend.describe(storage.array, storage.name, writable=True)
            frontend.before_write(storage.array, storage.name)
            storage.exchange(addresses[wanted], converted, writes=True)
