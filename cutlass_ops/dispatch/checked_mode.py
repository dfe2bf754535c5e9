"""The checked mode: every range that a call would touch is proved to lie in its own storage first."""

import contextlib
from collections.abc import Iterator, Sequence

from .. import settings
from ..errors import CudaError
from ..frontends import transfers
from ..frontends.base import DeviceBuffer
from ..frontends.staging import Staged
from ..problems.arrays import SCRATCH_SLOT
from ..problems.jobs import Job
from ..runtime import memory, streams
from ..runtime.arguments import Address, MappedTensor
from ..runtime.launch import Launch
from .memory_map import MemoryMap
from .operands import Operands

BAND_BYTES = 4096
_BAND_VALUE = 0xA5

_blocks: list[object] = []


@contextlib.contextmanager
def checked() -> Iterator[None]:
    """Inside this block, in all threads, each call checks its ranges and indices, and waits for each launch.

    It is slow. It is for finding the call, and the array, behind a fault.
    """
    block = object()
    _blocks.append(block)
    settings.expire_decisions()
    try:
        yield
    finally:
        _blocks.remove(block)


def is_checking() -> bool:
    return bool(_blocks) or settings.check()


def _shifted(span: range, address: int) -> range:
    return range(address + span.start, address + span.stop)


class Inspection:
    """Of one call. Making it checks the caller's arrays, before anything reads them."""

    def __init__(self, operands: Operands) -> None:
        self._call, self._names = operands.op.function.__name__, [*operands.names, "scratch memory"]
        self._map, self._storages = MemoryMap(), [range(0)] * len(self._names)
        self._bands: list[range] = []
        self._given = set(operands.buffers)
        for slot, (array, described) in enumerate(zip(operands.arrays, operands.described, strict=True)):
            if described is not None:
                storage = self._map.register(array, self._names[slot], described)
                self._storages[slot] = storage.addresses
                self._require(slot, storage.used, f"its shape {storage.spec.shape} and strides {storage.spec.strides}")

    def _require(self, slot: int, touched: range, culprit: str) -> None:
        storage = self._storages[slot]
        if touched and not storage.start <= touched.start < touched.stop <= storage.stop:
            start, stop = touched.start - storage.start, touched.stop - storage.start
            raise ValueError(
                f"{self._call}: {self._names[slot]} has a storage of {len(storage)} bytes, "
                f"but {culprit} would reach bytes {start} to {stop}"
            )

    def check_job(self, job: Job, places: Sequence[Staged | DeviceBuffer | None], addresses: Sequence[int]) -> None:
        """Staged arrays and new results lie in gapless blocks of the call's own."""
        for slot, place in enumerate(places):
            if place and (isinstance(place, Staged) or slot not in self._given):
                self._storages[slot] = _shifted(place.spec.span, addresses[slot])
        for operand in (*job.inputs, *job.outputs):
            touched = _shifted(operand.span, addresses[operand.slot] + operand.offset)
            self._require(operand.slot, touched, f"the lowered strides {operand.strides}")

    def guard_scratch(self, address: int, size: int, stream: int) -> int:
        """Of scratch memory with room for a band at each end. Returns where its usable part starts."""
        inside = self._storages[SCRATCH_SLOT] = range(address + BAND_BYTES, address + BAND_BYTES + size)
        self._bands = [range(address, inside.start), range(inside.stop, inside.stop + BAND_BYTES)]
        for band in self._bands:
            memory.fill(band.start, _BAND_VALUE, BAND_BYTES, stream)
        return inside.start

    def check_launches(self, launches: Sequence[Launch], addresses: Sequence[int]) -> None:
        for launch in launches:
            for _, patch in (patch for argument in launch.arguments for patch in argument.patched):
                pointer = patch.address if isinstance(patch, MappedTensor) else patch
                if isinstance(pointer, Address):
                    reach = range(patch.tensor_map.span) if isinstance(patch, MappedTensor) else range(*pointer.reach)
                    touched = _shifted(reach, addresses[pointer.slot] + pointer.offset)
                    self._require(pointer.slot, touched, f"the kernel {launch.kernel.name}")

    @contextlib.contextmanager
    def watching(self, launch: Launch, stream: int) -> Iterator[None]:
        try:
            streams.synchronise(stream)
        except CudaError as error:
            raise CudaError(f"{self._call}: the GPU had failed before this call: {error}") from None
        try:
            yield
            streams.synchronise(stream)
        except CudaError as error:
            raise CudaError(f"{self._call}: the kernel {launch.kernel.name} failed: {error}") from None
        for side, band in zip(("before", "after"), self._bands, strict=False):
            with transfers.opened(band, True, stream) as data:
                if (data != _BAND_VALUE).any():
                    raise CudaError(f"{self._call}: the kernel {launch.kernel.name} wrote {side} its scratch memory")
