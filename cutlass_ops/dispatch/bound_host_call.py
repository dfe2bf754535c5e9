"""Repeats a small call on numpy arrays, whose full path would take longer than its transfers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..frontends.staging import Staged, new_host_array
from ..kernels.common.primitives import round_up
from ..planning.plan import Plan
from ..problems.arrays import ArraySpec
from ..runtime import device as devices
from ..runtime import memory, streams
from ..runtime.device import Device
from ..runtime.launch import Launcher
from .operands import Operands

_MOST_BYTES, _ALIGNMENT = 8 << 20, 256


@dataclass(frozen=True)
class BoundHostCall:
    """Its arrays have no gaps, and cross the bus as they lie, into one block that also holds the scratch memory."""

    device: Device
    launcher: Launcher
    uploads: Sequence[tuple[int, int]]
    """The slot and the size of each array that is read."""
    offsets: Sequence[int]
    """In the block: of each slot, of the scratch memory, and of its end."""
    result: ArraySpec

    @classmethod
    def of(
        cls, operands: Operands, read: set[int], result: ArraySpec, plan: Plan, launcher: Launcher, device: Device
    ) -> "BoundHostCall | None":
        *arrays, out = operands.arrays
        staged = {slot: own for slot, own in enumerate(operands.places) if isinstance(own, Staged)}
        if out is not None or any(own is not None and type(own) is not np.ndarray for own in arrays):
            return None
        if not all(own.is_its_own_block for own in staged.values()):
            return None
        uploads = [(slot, own.size) for slot, own in staged.items() if slot in read]
        sizes, offsets = dict(uploads) | {len(arrays): len(result.span), len(arrays) + 1: plan.scratch_bytes}, [0]
        for slot in range(len(arrays) + 2):
            offsets.append(offsets[-1] + round_up(sizes.get(slot, 0), _ALIGNMENT))
        return cls(device, launcher, uploads, offsets, result) if offsets[-2] <= _MOST_BYTES else None

    def run(
        self, arrays: Sequence[Any], addresses: list[int], scalars: tuple[complex, ...], stream: Any, kmap: Any
    ) -> Any:
        device, own = self.device, streams.PER_THREAD
        if stream is not None or devices.current_device() is not device:
            return None
        result = new_host_array(self.result)
        with device.active(), streams.waiting_for("a call with host arrays", own):
            with memory.temporary(device, self.offsets[-1], own) as block:
                places = [block + offset for offset in self.offsets[:-1]]
                for slot, size in self.uploads:
                    memory.upload(places[slot], addresses[slot], size, own)
                self.launcher.launch(places, scalars, own)
                memory.download(result.ctypes.data, places[-2], result.nbytes, own)
            streams.synchronise(own)
        return result if result.ndim else result[()]
