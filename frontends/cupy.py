"""CuPy."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import cupy

from ..problems.arrays import ArraySpec, dense_strides
from ..problems.dtypes import BY_NAME
from ..runtime import device as devices
from ..runtime import finalisers, memory, streams
from .base import Allocator, DeviceBuffer, NativeFrontend, spec_of
from .signatures import Signature, SignatureTable

_signatures = SignatureTable()


class _ForeignStream:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


class _GraphScratch:
    """Memory that a graph allocates and frees for itself. CuPy's pool would hand it to others between replays."""

    def __init__(self, device: int, size: int, stream: int) -> None:
        self.address, self._device, self._stream = 0, devices.device(device), stream
        with self._device.active():
            self.address = memory.allocate(self._device, size, stream)

    def __del__(self) -> None:
        if self.address:
            with self._device.active():
                memory.free(self._device, self.address, self._stream)


class _Loan:
    """Owns a result's memory in place of CuPy's pool, which cannot be told of a second stream."""


def _on_device(device: int, allocate: Allocator) -> Allocator:
    def guarded() -> tuple[Any, int]:
        if cupy.cuda.runtime.getDevice() == device:
            return allocate()
        with devices.device(device).active():  # on leaving cupy.cuda.Device, a new thread would open GPU 0
            return allocate()

    return guarded


class CupyFrontend(NativeFrontend):
    def signature(self, array: cupy.ndarray) -> tuple[int, Signature]:
        address = (data := array.data).ptr
        return address, _signatures[array.shape, array.strides, address % 16, array.dtype, data.device_id]

    def describe(self, array: cupy.ndarray, name: str, writable: bool) -> DeviceBuffer:
        address, device = array.data.ptr, array.device.id
        spec = spec_of(address, array.shape, array.strides, array.dtype.name, array.itemsize)
        return DeviceBuffer(address, spec, device, streams.canonical(self.stream_getter(device)()), array)

    def storage(self, array: cupy.ndarray, described: Any) -> range:
        block = array.data.mem
        return range(block.ptr, block.ptr + block.size) if block.size else super().storage(array, described)

    def current_device(self) -> int | None:
        return cupy.cuda.runtime.getDevice()

    def stream_getter(self, device: int) -> Callable[[], int]:
        return lambda: cupy.cuda.get_current_stream(device).ptr

    def current_stream(self, device: int) -> Any:
        return cupy.cuda.get_current_stream(device)

    @contextlib.contextmanager
    def using_stream(self, stream: int, device: int) -> Iterator[None]:
        # The end of a `with stream` block would forget a stream that the caller chose with `use`.
        previous = cupy.cuda.get_current_stream(device)
        own = {streams.LEGACY: cupy.cuda.Stream.null, streams.PER_THREAD: cupy.cuda.Stream.ptds}
        (own.get(stream) or cupy.cuda.Stream.from_external(_ForeignStream(stream))).use()
        try:
            yield
        finally:
            previous.use()

    def handed_back(self, result: cupy.ndarray, stream: Any, device: int) -> cupy.ndarray:
        if not result.size:
            return result
        held = [result.data, stream, current := self.current_stream(device)]
        reader, own = (streams.on_any_thread(streams.handle_of(each)) for each in (current, stream))
        may_be_gone = own != streams.LEGACY and streams.is_bare_handle(stream)

        def give_back() -> None:
            if may_be_gone:
                streams.synchronise(reader)
            else:
                streams.order(reader, own)
            held.clear()

        used = [reader] if may_be_gone else [reader, own]
        finalisers.on_drop(loan := _Loan(), devices.device(device), lambda: used, give_back)
        lent = cupy.cuda.UnownedMemory(result.data.ptr, result.data.mem.size, loan, device)
        return cupy.ndarray(result.shape, result.dtype, cupy.cuda.MemoryPointer(lent, 0), result.strides)

    def allocator(self, spec: ArraySpec, device: int) -> Allocator:
        shape, strides, dtype, size = spec.shape, spec.strides, BY_NAME[spec.dtype], len(spec.span)
        numpy_dtype = dtype.numpy

        def allocate() -> tuple[cupy.ndarray, int]:
            array = cupy.ndarray(shape, numpy_dtype)
            return array, array.data.ptr

        def allocate_and_view() -> tuple[cupy.ndarray, int]:
            pointer = cupy.cuda.alloc(size)  # CuPy takes strides, and float8, only for memory that exists
            return cupy.ndarray(shape, numpy_dtype, pointer, strides if size else None), pointer.ptr

        is_ordinary = strides == dense_strides(shape, dtype.size) and not dtype.is_float8
        return _on_device(device, allocate if is_ordinary else allocate_and_view)

    def scratch_allocator(self, size: int, device: int) -> Allocator:
        current_stream = self.stream_getter(device)

        def allocate() -> tuple[Any, int]:
            stream = current_stream()
            if stream > streams.LEGACY and streams.is_capturing(stream):
                scratch = _GraphScratch(device, size, stream)
                return scratch, scratch.address
            pointer = cupy.cuda.alloc(size)
            return pointer, pointer.ptr

        return _on_device(device, allocate)


frontend = CupyFrontend()
