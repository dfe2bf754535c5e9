"""Moves host arrays to the GPU and back, piece by piece through a ring of pinned slots. Needs an active device.

One thread copies memory at a fraction of the bus's speed, so several fill or empty slots while others cross the bus.
On the GPU an array is gapless, in C order and native-endian. On the host it may have any strides.
"""

import collections
import contextlib
import itertools
import os
from collections.abc import Iterator
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from . import memory, pinned_pool, streams, transfer_log
from .driver import call, cu
from .threads import ThreadPool

_SMALLEST_STAGED = 8 << 20
"""Below this many bytes, the driver's own staging is quicker than waking the threads."""
_SMALLEST_PIECE, _LARGEST_PIECE = 2 << 20, 4 << 20
_THREADS, _SLOTS, _SLOTS_ON_THE_BUS = 8, pinned_pool.BUFFER_BYTES // _LARGEST_PIECE, 2

_copiers = ThreadPool(min(_THREADS, len(os.sched_getaffinity(0))), "copy")


def _is_plain(array: np.ndarray) -> bool:
    return array.flags.c_contiguous and array.dtype.isnative


def _pieces(array: np.ndarray, most: int) -> Iterator[np.ndarray]:
    row = array.nbytes // len(array)
    if row > most:
        yield from itertools.chain.from_iterable(_pieces(part, most) for part in array)
    else:
        yield from (array[start : start + most // row] for start in range(0, len(array), most // row))


class _Slot:
    def __init__(self, space: np.ndarray, event: Any) -> None:
        self._space, self.address, self._event = space, space.ctypes.data, event
        self.copy: Future[None] | None = None

    def like(self, piece: np.ndarray) -> np.ndarray:
        return np.ndarray(piece.shape, piece.dtype.newbyteorder("="), self._space)

    def mark_crossing(self, stream: int) -> None:
        call("cuEventRecord", self._event, stream)

    def await_crossing(self) -> None:
        call("cuEventSynchronize", self._event)

    def await_copy(self) -> None:
        if self.copy:
            self.copy.result()


@contextlib.contextmanager
def _ring(space: np.ndarray, array: np.ndarray, stream: int) -> Iterator[Iterator[tuple[np.ndarray, _Slot]]]:
    """Each piece with its slot. All work on them has ended when the block has."""
    size = min(_LARGEST_PIECE, max(_SMALLEST_PIECE, 1 << (array.nbytes // _THREADS).bit_length() - 1))
    if array.dtype.isnative:  # numpy keeps the GIL while it copies the types of ml_dtypes
        array = array.view(f"V{array.itemsize}")
    pieces = list(_pieces(array.reshape(-1) if array.flags.c_contiguous else array, size))
    slots: list[_Slot] = []
    with contextlib.ExitStack() as stack:
        for start in range(0, min(_SLOTS, len(pieces)) * size, size):
            event = call("cuEventCreate", cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            stack.callback(call, "cuEventDestroy", event)
            slots.append(_Slot(space[start : start + size], event))
        stack.callback(streams.synchronise, stream)
        stack.callback(lambda: wait([slot.copy for slot in slots if slot.copy]))
        yield zip(pieces, itertools.cycle(slots))
        for slot in slots:
            slot.await_copy()


def _space_for(array: np.ndarray) -> np.ndarray | None:
    return None if array.nbytes < _SMALLEST_STAGED else pinned_pool.lease()


def upload(target: int, array: np.ndarray, stream: int) -> None:
    """The array must stay as it is until the stream is synchronised."""
    transfer_log.note(transfer_log.UPLOAD, array.nbytes)
    if (space := _space_for(array)) is None:
        plain = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        memory.upload(target, plain.ctypes.data, plain.nbytes, stream)
        return

    def send(slot: _Slot, address: int, size: int) -> None:
        slot.await_copy()
        memory.upload(address, slot.address, size, stream)
        slot.mark_crossing(stream)

    filling = collections.deque[tuple[_Slot, int, int]]()
    with _ring(space, array, stream) as pieces:
        for piece, slot in pieces:
            if len(filling) == _SLOTS - _SLOTS_ON_THE_BUS:
                send(*filling.popleft())
            slot.await_crossing()
            slot.copy = _copiers.submit(np.copyto, slot.like(piece), piece)
            filling.append((slot, target, piece.nbytes))
            target += piece.nbytes
        while filling:
            send(*filling.popleft())


def download(array: np.ndarray, source: int, stream: int) -> None:
    """It waits for the stream."""
    transfer_log.note(transfer_log.DOWNLOAD, array.nbytes)
    if (space := _space_for(array)) is None:
        plain = array if _is_plain(array) else np.empty(array.shape, array.dtype.newbyteorder("="))
        memory.download(plain.ctypes.data, source, plain.nbytes, stream)
        streams.synchronise(stream)
        if plain is not array:
            array[...] = plain
        return

    def receive(slot: _Slot, piece: np.ndarray) -> None:
        slot.await_crossing()
        slot.copy = _copiers.submit(np.copyto, piece, slot.like(piece))

    crossing = collections.deque[tuple[_Slot, np.ndarray]]()
    with _ring(space, array, stream) as pieces:
        for piece, slot in pieces:
            if len(crossing) == _SLOTS_ON_THE_BUS:
                receive(*crossing.popleft())
            slot.await_copy()
            memory.download(slot.address, source, piece.nbytes, stream)
            slot.mark_crossing(stream)
            crossing.append((slot, piece))
            source += piece.nbytes
        while crossing:
            receive(*crossing.popleft())
