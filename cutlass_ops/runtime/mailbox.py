"""A few bytes of host memory that kernels write to, so that the host can read them while later kernels run."""

import collections
import ctypes
from typing import Any

from .device import Device
from .driver import call, cu

_BYTES = 64


class Mailbox:
    """Pinned host memory that kernels write to. `borrow` one with the device active; reading it gives it back."""

    def __init__(self, device: Device) -> None:
        flags = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP
        self.address, self._device = int(call("cuMemHostAlloc", _BYTES, flags)), device
        self._event = call("cuEventCreate", cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def seal(self, stream: int) -> None:
        """Records that every kernel which writes to the mailbox is now queued on this stream."""
        call("cuEventRecord", self._event, stream)

    def read(self, target: ctypes.Structure) -> Any:
        call("cuEventSynchronize", self._event)
        ctypes.memmove(ctypes.addressof(target), self.address, ctypes.sizeof(target))
        _spare[self._device].append(self)
        return target


_spare: dict[Device, list[Mailbox]] = collections.defaultdict(list)


def borrow(device: Device) -> Mailbox:
    """Takes a mailbox from the device's pool. It holds zeros."""
    try:
        box = _spare[device].pop()
    except IndexError:
        box = Mailbox(device)
    ctypes.memset(box.address, 0, _BYTES)
    return box
