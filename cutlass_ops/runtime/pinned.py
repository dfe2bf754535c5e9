"""A bounded pool of page-locked host memory, which the GPU reaches at the full speed of the bus.

Blocks are ordinary mappings that CUDA is told about. Unlike memory that CUDA allocates, they stay readable in a
forked child and after CUDA has shut down, as a numpy array must.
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

_SIZES_PER_DOUBLING = 8
_SHARE_FOR_RESULTS = 0.75
"""The rest is kept for transfers, however long results live."""


class _Block:
    def __init__(self, size: int, is_pinned: bool) -> None:
        self.is_pinned = is_pinned
        self.mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        with contextlib.suppress(OSError):
            self.mapping.madvise(mmap.MADV_HUGEPAGE)
        self.address, self.size, self.era = np.frombuffer(self.mapping, np.uint8).ctypes.data, size, _era
        if is_pinned:
            with streams.outside_any_capture():
                call("cuMemHostRegister", self.address, size, cu.CU_MEMHOSTREGISTER_PORTABLE)

    def release(self) -> None:
        _blocks.remove(self)
        if self.is_pinned:
            with streams.outside_any_capture():
                call("cuMemHostUnregister", self.address)


_lock, _eras = threading.Lock(), itertools.count()
_era = next(_eras)
_blocks: list[_Block] = []
_idle: list[_Block] = []
_returned = collections.deque[_Block]()  # a finaliser may run anywhere, so it takes no lock


def _retire_all() -> None:
    """After a fork, older kernels may give this process new pages, and leave the GPU with the child's."""
    global _era
    _era = next(_eras)


os.register_at_fork(after_in_parent=_retire_all)


def reserved_bytes() -> int:
    return sum(block.size for block in _blocks)


def _take(size: int, is_pinned: bool) -> _Block | None:
    share = 1 if is_pinned else _SHARE_FOR_RESULTS
    while _returned:
        _idle.append(_returned.popleft())
    limit = settings.pinned_limit_bytes()
    if reserved_bytes() - sum(block.size for block in _idle) + size > share * limit:
        return None
    for block in reversed(_idle):
        if (block.size, block.is_pinned, block.era) == (size, is_pinned, _era):
            _idle.remove(block)
            return block
    _idle.sort(key=lambda block: block.era)
    while _idle and (_idle[0].era != _era or reserved_bytes() + size > limit):
        _idle.pop(0).release()
    try:
        _blocks.append(_Block(size, is_pinned))
    except (CudaError, OSError):  # the system has its own limit
        return None
    return _blocks[-1]


def lease(size: int, is_result: bool = False) -> np.ndarray | None:
    """Bytes that go back to the pool with their last view, or None if it has no room. Needs an active device."""
    grain = max(mmap.PAGESIZE, (1 << (size - 1).bit_length()) // (2 * _SIZES_PER_DOUBLING))
    with _lock:
        block = _take(size + -size % grain, is_pinned=not is_result)
    if block is None:
        return None
    leased = np.frombuffer(block.mapping, np.uint8, size)
    weakref.finalize(leased, _returned.append, block)
    return leased
