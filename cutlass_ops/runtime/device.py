"""A GPU and its primary context, which every array library shares."""

import contextlib
import functools
from collections.abc import Iterator

from ..errors import NoDeviceError
from ..problems.gpu import Gpu
from . import driver
from .driver import call, cu

_ASSUMED_BYTES_PER_SECOND, _ASSUMED_CLOCK_HZ = 273e9, 1.5e9
"""For a driver that reports a clock of 0, as on boards whose GPU shares the host's memory. They only steer planning."""


def _attribute(ordinal: int, name: str) -> int:
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return call("cuDeviceGetAttribute", attribute, call("cuDeviceGet", ordinal))


def describe(ordinal: int) -> Gpu:
    driver.require()
    attribute = functools.partial(_attribute, ordinal)
    transfers_per_second = 2e3 * attribute("MEMORY_CLOCK_RATE")  # kHz, at double data rate
    return Gpu(
        name=call("cuDeviceGetName", 256, call("cuDeviceGet", ordinal)).split(b"\0")[0].decode(),
        capability=(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        bytes_per_second=transfers_per_second * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8 or _ASSUMED_BYTES_PER_SECOND,
        clock_hz=1e3 * attribute("CLOCK_RATE") or _ASSUMED_CLOCK_HZ,
    )


class Device:
    def __init__(self, ordinal: int) -> None:
        if reason := driver.why_unsuitable():
            raise NoDeviceError(reason)
        self.ordinal = ordinal
        self.gpu = describe(ordinal)
        self.has_memory_pools = bool(_attribute(ordinal, "MEMORY_POOLS_SUPPORTED"))
        """Many virtual GPUs lack them."""
        self.has_pdl = self.gpu.capability >= (9, 0) and driver.version() >= 12030
        """Programmatic dependent launch, which older drivers cannot capture in a graph."""

    @functools.cached_property
    def context(self) -> int:
        """Opened on first use, since a context takes hundreds of megabytes of a GPU that may not be the caller's."""
        return int(call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", self.ordinal)))

    def activate(self) -> None:
        """Bind the context, which a new thread lacks. `deactivate` restores the caller's."""
        call("cuCtxPushCurrent", self.context)

    def deactivate(self) -> None:
        call("cuCtxPopCurrent")

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        self.activate()
        try:
            yield
        finally:
            self.deactivate()

    def synchronise(self) -> None:
        """Wait for all of its streams."""
        with self.active():
            call("cuCtxSynchronize")


_open = functools.cache(Device)


def device(ordinal: int) -> Device:
    driver.require()
    return _open(ordinal)


def current_device() -> Device:
    """The GPU that this thread last selected, through any library, or else the first."""
    driver.require()
    status, handle = cu.cuCtxGetDevice()
    return device(0 if status else int(handle))


def ordinal_of_pointer(address: int) -> int | None:
    """The GPU whose memory this is, or None if CUDA does not know the address. It needs no context."""
    driver.require()
    status, ordinal = cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    return None if status else int(ordinal)


def allocation_around(address: int) -> range:
    """The addresses of the allocation that CUDA knows this one to be in. Needs an active device."""
    names = (f"CU_POINTER_ATTRIBUTE_RANGE_{name}" for name in ("START_ADDR", "SIZE"))
    answers = [cu.cuPointerGetAttribute(getattr(cu.CUpointer_attribute, name), address) for name in names]
    if any(status for status, _ in answers):
        return range(0)
    start, size = (int(value) for _, value in answers)
    return range(start, start + size)
