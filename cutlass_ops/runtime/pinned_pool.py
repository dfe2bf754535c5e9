"""A bounded pool of page-locked staging buffers, which the GPU reaches at the full speed of the bus.

No result lives in one: other libraries copy from page-locked memory without waiting, and we could not tell when it may
be reused.
"""

import collections
import contextlib
import itertools
import mmap
import os
import threading
import weakref

import numpy as np

from .. import settings
from ..errors import CudaError
from . import streams
from .driver import call, cu

BUFFER_BYTES = 48 << 20


class _Buffer:
    def __init__(self) -> None:
        self.mapping = mmap.mmap(-1, BUFFER_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        with contextlib.suppress(OSError):
            self.mapping.madvise(mmap.MADV_HUGEPAGE)
        self.address, self.era = np.frombuffer(self.mapping, np.uint8).ctypes.data, _era
        with streams.outside_any_capture():
            call("cuMemHostRegister", self.address, BUFFER_BYTES, cu.CU_MEMHOSTREGISTER_PORTABLE)

    def release(self) -> None:
        _buffers.remove(self)
        with streams.outside_any_capture():
            call("cuMemHostUnregister", self.address)


_lock, _eras = threading.Lock(), itertools.count()
_era = next(_eras)
_buffers: list[_Buffer] = []
_idle = collections.deque[_Buffer]()  # a finaliser may run anywhere, so it appends without the lock


def _retire_all() -> None:
    """After a fork, older kernels may give this process new pages, and leave the GPU with the child's."""
    global _era
    _era = next(_eras)


os.register_at_fork(after_in_parent=_retire_all)


def reserved_bytes() -> int:
    return len(_buffers) * BUFFER_BYTES


def _take() -> _Buffer | None:
    limit = settings.pinned_limit_bytes()
    while _idle:
        if (buffer := _idle.pop()).era == _era and reserved_bytes() <= limit:
            return buffer
        buffer.release()
    if reserved_bytes() + BUFFER_BYTES > limit:
        return None
    try:
        _buffers.append(_Buffer())
    except (CudaError, OSError):  # the system has its own limit
        return None
    return _buffers[-1]


def lease() -> np.ndarray | None:
    """A buffer that goes back to the pool with its last view, or None if there is no room. Needs an active device."""
    with _lock:
        buffer = _take()
    if buffer is None:
        return None
    leased = np.frombuffer(buffer.mapping, np.uint8)
    weakref.finalize(leased, _idle.append, buffer)
    return leased
