"""The arrays of one call, as their frontends describe them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .frontends.base import DeviceBuffer, Frontend
from .frontends.device_array import DeviceArray
from .frontends.registry import frontend_of
from .frontends.staging import Staged
from .problem import ArraySpec


def overlap_test(spec: ArraySpec, out: ArraySpec, may_be_out: bool) -> tuple[int, int, int | None]:
    """An input overlaps `out` if its address minus out's lies strictly between the first two numbers.

    The third is 0 if being the very same elements is harmless, since each is read before it is written.
    """
    if not spec.span or not out.span:
        return 0, 0, None
    same_elements = (spec.shape, spec.strides, spec.item_size) == (out.shape, out.strides, out.item_size)
    return out.span.start - spec.span.stop, out.span.stop - spec.span.start, 0 if may_be_out and same_elements else None


def _check_elements_are_distinct(spec: ArraySpec, name: str) -> None:
    reach = spec.item_size
    for stride, extent in sorted(zip(map(abs, spec.strides), spec.shape, strict=True)):
        if extent > 1 and stride < reach and 0 not in spec.shape:
            raise ValueError(f"{name} has elements that share memory (strides {spec.strides}); pass an ordinary array")
        reach += stride * (extent - 1)


class Operands:
    """Each list has one entry per slot, which is None for an array that was not given. `out` is last."""

    def __init__(self, names: Sequence[str], arrays: Sequence[Any]) -> None:
        self.names, self.arrays = names, arrays
        self.frontends: list[Frontend | None] = []
        self.places: list[Staged | DeviceBuffer | None] = []
        for slot, (name, array) in enumerate(zip(names, arrays, strict=True)):
            frontend = None if array is None else frontend_of(array, name)
            described = frontend.describe(array, name, writable=slot == len(names) - 1) if frontend else None
            if described is not None and slot == len(names) - 1:
                _check_elements_are_distinct(_own_spec(described), name)
            self.frontends.append(frontend)
            self.places.append(Staged(described) if isinstance(described, np.ndarray) else described)

        self.buffers = {slot: place for slot, place in enumerate(self.places) if isinstance(place, DeviceBuffer)}
        self.lead = min(self.buffers, default=0)
        """The slot whose library gets the result, and lends its stream and allocator."""
        for slot, buffer in self.buffers.items():
            if buffer.device != self.buffers[self.lead].device:
                raise ValueError(
                    f"{names[self.lead]} is on GPU {self.buffers[self.lead].device} but {names[slot]} is on "
                    f"GPU {buffer.device}; move them to one GPU"
                )

    @property
    def device(self) -> int | None:
        return self.buffers[self.lead].device if self.buffers else None

    @property
    def need_waiting(self) -> bool:
        """Whether the call must finish before it returns, as nothing else would order an array's next use."""
        return any(isinstance(place, Staged) or not place.orders_later_work for place in self.places if place)

    def are_all_in_place_in(self, frontend: Frontend) -> bool:
        return all(
            array is None or (own is frontend and isinstance(place, DeviceBuffer) and place.owner is array)
            for array, own, place in zip(self.arrays, self.frontends, self.places, strict=True)
        )

    def before_write(self) -> None:
        if frontend := self.frontends[-1]:
            frontend.before_write(self.arrays[-1], self.names[-1])

    def returned(self, result: Any) -> Any:
        """What the caller gets: `out`, or the new result as an array of the lead's library."""
        frontend = self.frontends[self.lead]
        is_foreign = self.arrays[-1] is None and isinstance(result, np.ndarray | DeviceArray)
        return frontend.adopt(result, self.arrays[self.lead]) if frontend and is_foreign else result

    def overlap_tests(self) -> list[tuple[int, int, int, int | None]]:
        """Each device input's slot, with its `overlap_test`."""
        *inputs, out = self.places
        if not isinstance(out, DeviceBuffer):
            return []
        return [
            (slot, *overlap_test(place.spec, out.spec, may_be_out=self.names[slot] == "c"))
            for slot, place in enumerate(inputs)
            if isinstance(place, DeviceBuffer)
        ]

    def specs(self) -> tuple[ArraySpec | None, ...]:
        specs = [place.spec if place else None for place in self.places]
        for slot, low, high, harmless in self.overlap_tests():
            distance = self.buffers[slot].address - self.buffers[len(specs) - 1].address
            if low < distance < high and distance != harmless:
                specs[slot] = self.buffers[slot].spec._replace(overlaps_out=True)
        return tuple(specs)


def _own_spec(described: np.ndarray | DeviceBuffer) -> ArraySpec:
    if isinstance(described, DeviceBuffer):
        return described.spec
    return ArraySpec(described.shape, described.strides, described.dtype.name, described.itemsize)
