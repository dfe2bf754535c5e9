"""Stream-ordered GPU memory for callers who bring no allocator, and transfers. Needs an active device."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from ..errors import OutOfMemoryError
from . import streams
from .device import Device
from .driver import call, cu

_KEPT_SHARE = 1 / 16
"""Of the GPU's memory, that the pool keeps when it is freed, since mapping it anew costs more than a product."""


@functools.cache
def _pool(device: Device) -> Any:
    properties = cu.CUmemPoolProps()
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device.ordinal
    with streams.outside_any_capture():
        pool = call("cuMemPoolCreate", properties)
        total = call("cuDeviceTotalMem", call("cuDeviceGet", device.ordinal))
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call("cuMemPoolSetAttribute", pool, threshold, cu.cuuint64_t(int(_KEPT_SHARE * total)))
    return pool


def pool_bytes(device: Device) -> tuple[int, int]:
    """What the pool holds, and how much of that is in use."""
    if not device.has_memory_pools:
        return 0, 0
    names = (getattr(cu.CUmemPool_attribute, f"CU_MEMPOOL_ATTR_{name}_MEM_CURRENT") for name in ("RESERVED", "USED"))
    reserved, used = (int(call("cuMemPoolGetAttribute", _pool(device), name)) for name in names)
    return reserved, used


def available_bytes(device: Device) -> int:
    reserved, used = pool_bytes(device)
    return call("cuMemGetInfo") + reserved - used


def allocate(device: Device, size: int, stream: int) -> int:
    try:
        if device.has_memory_pools:
            return int(call("cuMemAllocFromPoolAsync", max(size, 1), _pool(device), stream))
        if streams.is_capturing(stream):
            raise ValueError(
                f"GPU {device.ordinal} has no memory pools, so a CUDA graph cannot hold this call's memory"
            )
        with streams.outside_any_capture():
            return int(call("cuMemAlloc", max(size, 1)))
    except OutOfMemoryError:
        free = call("cuMemGetInfo")
        raise OutOfMemoryError(
            f"GPU {device.ordinal} is out of memory: {size / 2**20:.0f} MiB are needed and {free / 2**20:.0f} are free"
        ) from None


def free(device: Device, address: int, stream: int) -> None:
    """Frees memory after the work that a stream holds. Without a pool, the host waits for that."""
    if device.has_memory_pools:
        call("cuMemFreeAsync", address, stream)
        return
    with streams.outside_any_capture():
        streams.synchronise(stream)
        call("cuMemFree", address)


def give_back(device: Device, size: int, stream: int) -> None:
    """Hands bytes that were freed on a stream from the pool to other libraries. It waits for that stream."""
    if not device.has_memory_pools:
        return
    reserved, _ = pool_bytes(device)
    streams.synchronise(stream)
    call("cuMemPoolTrimTo", _pool(device), max(0, reserved - size))


@contextlib.contextmanager
def temporary(device: Device, size: int, stream: int) -> Iterator[int]:
    address = allocate(device, size, stream)
    try:
        yield address
    finally:
        free(device, address, stream)


def upload(target: int, host_address: int, size: int, stream: int) -> None:
    if size:
        call("cuMemcpyHtoDAsync", target, host_address, size, stream)


def download(host_address: int, source: int, size: int, stream: int) -> None:
    """The bytes have arrived only once the stream is synchronised."""
    if size:
        call("cuMemcpyDtoHAsync", host_address, source, size, stream)


def copy(target: int, source: int, size: int, stream: int) -> None:
    call("cuMemcpyDtoDAsync", target, source, size, stream)


def copy_rows(target: int, target_pitch: int, source: int, pitch: int, size: int, rows: int, stream: int) -> None:
    """Copies `size` bytes of each row."""
    copy = cu.CUDA_MEMCPY2D()
    copy.srcMemoryType = copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
    copy.dstDevice, copy.dstPitch, copy.srcDevice, copy.srcPitch = target, target_pitch, source, pitch
    copy.WidthInBytes, copy.Height = size, rows
    call("cuMemcpy2DAsync", copy, stream)


def fill(target: int, byte: int, size: int, stream: int) -> None:
    call("cuMemsetD8Async", target, byte, size, stream)


def as_device_pointer(address: int) -> Any:
    return cu.CUdeviceptr(address)
