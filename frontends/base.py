"""What an adapter for an array library does."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..problems.arrays import ArraySpec, alignment_of, dense_strides
from ..runtime import device as devices
from .signatures import Signature

Allocator = Callable[[], tuple[Any, int]]
"""Returns new GPU memory, usable on the library's current stream: its owner and its address."""


@dataclass(frozen=True)
class DeviceBuffer:
    """An array in GPU memory, as the kernels see it."""

    address: int
    spec: ArraySpec
    device: int
    stream: int
    """Work that is put here sees the array as its library does."""
    owner: Any
    orders_later_work: bool = True
    """Whether the library's next use of the array waits for that stream. If not, a call must wait itself."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape


def spec_of(address: int, shape: Any, strides: Any, dtype: str, item_size: int) -> ArraySpec:
    """Strides count bytes; None stands for C order."""
    shape = tuple(shape)
    strides = dense_strides(shape, item_size) if strides is None else tuple(strides)
    return ArraySpec(shape, strides, dtype, item_size, alignment_of(address))


def address_and_spec(described: np.ndarray | DeviceBuffer) -> tuple[int, ArraySpec]:
    if isinstance(described, DeviceBuffer):
        return described.address, described.spec
    address = described.ctypes.data
    return address, spec_of(address, described.shape, described.strides, described.dtype.name, described.itemsize)


def read_only(name: str, detail: str = "pass a writable array") -> ValueError:
    return ValueError(f"{name} is read-only: {detail}")


class Frontend:
    integration: str | None = None
    """The name of the dispatch hook that is offered the calls on this library's arrays, as for autograd.

    Warm calls are not offered, so `signature` must set apart what the integration would take.
    """

    def for_type(self, array_type: type) -> "Frontend":
        """The adapter for one of the library's types."""
        return self

    def index_dtype(self) -> str:
        """That of the indices which a reduction returns."""
        return "int64"

    def describe(self, array: Any, name: str, writable: bool) -> np.ndarray | DeviceBuffer:
        """A host array as a numpy view of its memory, or a device array as a buffer.

        Raises if the array cannot be read, or cannot be written though `writable`.
        """
        raise NotImplementedError

    def describe_conjugate(self, array: Any, name: str) -> DeviceBuffer | None:
        """A lazy conjugate on the GPU, where it lies. `describe` would copy it. None for any other array."""
        return None

    def reason_to_copy(self, array: Any) -> str | None:
        """Why `describe` copies an array, or None if it does not."""
        return None

    def storage(self, array: Any, described: np.ndarray | DeviceBuffer) -> range:
        """The addresses of the allocation that a described array is a view of."""
        if isinstance(described, DeviceBuffer):
            with devices.device(described.device).active():
                return devices.allocation_around(described.address)
        owner, ancestor = described, described.base
        while ancestor is not None:  # some views hang on their array through an object that is none
            owner = ancestor if isinstance(ancestor, np.ndarray) else owner
            ancestor = getattr(ancestor, "base", None)
        return range(*np.lib.array_utils.byte_bounds(owner))

    def adopt(self, result: Any, like: Any) -> Any:
        """A finished numpy array or DeviceArray, as an array of the same library as `like`."""
        return result

    def before_write(self, array: Any, name: str) -> None:
        """Told of each write through a raw pointer, which the library would not notice."""

    def was_modified(self, array: Any) -> bool:
        """Whether an array may have been changed in place since it was allocated."""
        return True

    def thread_state(self) -> Hashable:
        """The library's modes that can change what a call does. Raises if the call must take the full path."""
        return None

    def signature(self, array: Any) -> tuple[int, Signature]:
        """An array's address, and all else that `describe` depends on. It is on the warm path, so it must be quick.

        Raises for an array that must take the full path.
        """
        raise LookupError


class AllocatingFrontend(Frontend):
    """A library that lends a stream and an allocator to the calls on its arrays, so that they can be bound."""

    def stream_getter(self, device: int) -> Callable[[], int]:
        raise NotImplementedError

    def allocator(self, spec: ArraySpec, device: int) -> Allocator:
        """An allocator of results, which have no gaps but may have their axes in any order."""
        raise NotImplementedError

    def scratch_allocator(self, size: int, device: int) -> Allocator:
        """An allocator of memory whose owner is dropped as soon as the launches are queued."""
        raise NotImplementedError


class NativeFrontend(AllocatingFrontend):
    """A library whose current stream and device can be changed: torch or CuPy."""

    def current_device(self) -> int | None:
        """None if the library has not started CUDA."""
        raise NotImplementedError

    def current_stream(self, device: int) -> Any:
        """The library's own object for it, which keeps it alive. None if the library has not started CUDA."""
        raise NotImplementedError

    def using_stream(self, stream: int, device: int) -> AbstractContextManager[Any]:
        """Make a stream the library's current one. The device must be active."""
        raise NotImplementedError

    def handed_back(self, result: Any, stream: Any, device: int) -> Any:
        """A result that was allocated on another `stream`, whose memory now also outlasts the current stream's work."""
        raise NotImplementedError
