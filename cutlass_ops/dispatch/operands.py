"""The arrays of one call, as their frontends describe them."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..frontends.base import DeviceBuffer, Frontend, NativeFrontend, address_and_spec
from ..frontends.device_array import DeviceArray
from ..frontends.registry import frontend_of
from ..frontends.staging import Staged
from ..problems.arrays import ArraySpec
from .op import Op
from .overlaps import Footprints, have_same_elements


def _check_elements_are_distinct(spec: ArraySpec, name: str) -> None:
    reach = spec.item_size
    for stride, extent in sorted(zip(map(abs, spec.strides), spec.shape, strict=True)):
        if extent > 1 and stride < reach and 0 not in spec.shape:
            raise ValueError(f"{name} has elements that share memory (strides {spec.strides}); pass an ordinary array")
        reach += stride * (extent - 1)


class Operands:
    """Each list has one entry per slot, which is None for an array that was not given."""

    def __init__(self, op: Op, arrays: Sequence[Any]) -> None:
        self.op, self.names, self.arrays, self.outputs = op, op.arrays, arrays, op.output_slots
        self.frontends: list[Frontend | None] = []
        self.described: list[np.ndarray | DeviceBuffer | None] = []
        for slot, (name, array) in enumerate(zip(self.names, arrays, strict=True)):
            frontend = None if array is None else frontend_of(array, name)
            described: np.ndarray | DeviceBuffer | None
            may_be_lazy = op.is_plain_product and name in op.operands
            described = frontend.describe_conjugate(array, name) if frontend and may_be_lazy else None
            if frontend and described is None:
                described = frontend.describe(array, name, writable=slot in self.outputs)
            if described is not None and slot in self.outputs:
                _check_elements_are_distinct(address_and_spec(described)[1], name)
            self.frontends.append(frontend)
            self.described.append(described)
        self.places = [Staged(own) if isinstance(own, np.ndarray) else own for own in self.described]
        if len(self.outputs) > 1:
            self._check_outputs_are_apart()

        self.buffers = {slot: place for slot, place in enumerate(self.places) if isinstance(place, DeviceBuffer)}
        self._place_empty_buffers()
        self.lead = min(self.buffers, default=0)
        """The slot whose library gets the result, and lends its stream and allocator."""
        for slot, buffer in self.buffers.items():
            if buffer.device != self.buffers[self.lead].device:
                raise ValueError(
                    f"{self.names[self.lead]} is on GPU {self.buffers[self.lead].device} but {self.names[slot]} is "
                    f"on GPU {buffer.device}; move them to one GPU"
                )

    def _check_outputs_are_apart(self) -> None:
        """Two that share an element would overwrite each other. Host and device addresses never coincide."""
        addresses, specs = zip(
            *(address_and_spec(x) if x is not None else (0, None) for x in self.described), strict=True
        )
        if pair := Footprints(specs, self.outputs, {}).outputs_sharing_memory(addresses):
            raise ValueError(f"{self.names[pair[0]]} and {self.names[pair[1]]} share memory; pass each array once")

    def _place_empty_buffers(self) -> None:
        """The CUDA array interface names no GPU, and an empty array has no pointer to ask about."""
        if located := next((buffer for buffer in self.buffers.values() if buffer.address), None):
            for slot, buffer in self.buffers.items():
                if not buffer.address and not isinstance(self.frontends[slot], NativeFrontend):
                    self.buffers[slot] = self.places[slot] = replace(buffer, device=located.device)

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
        for slot in self.outputs:
            if frontend := self.frontends[slot]:
                frontend.before_write(self.arrays[slot], self.names[slot])

    def returned(self, results: Sequence[Any]) -> Any:
        """What the caller gets: the outputs that were given, and new ones as arrays of the lead's library."""

        def adopted(slot: int, result: Any) -> Any:
            frontend = self.frontends[self.lead]
            is_foreign = self.arrays[slot] is None and isinstance(result, np.ndarray | DeviceArray)
            return frontend.adopt(result, self.arrays[self.lead]) if frontend and is_foreign else result

        returned = list(map(adopted, self.outputs, results))
        return returned[0] if self.op.listed_outputs is None else returned

    @functools.cached_property
    def footprints(self) -> Footprints:
        """Of the device arrays."""
        specs, twins = {self.names[slot]: (slot, buffer.spec) for slot, buffer in self.buffers.items()}, {}
        for name, (slot, spec) in specs.items():
            out = specs.get(f"out{name[1:]}") if self.op.c_may_be_out and name.partition("[")[0] == "c" else None
            if out and have_same_elements(spec, out[1]):
                twins[slot] = out[0]
        return Footprints([specs[name][1] if name in specs else None for name in self.names], self.outputs, twins)

    def specs(self) -> tuple[ArraySpec | None, ...]:
        specs = [place.spec if place else None for place in self.places]
        if max(self.buffers, default=-1) in self.outputs:
            addresses = [place.address if isinstance(place, DeviceBuffer) else 0 for place in self.places]
            for slot in self.footprints.overlapping_slots(addresses):
                specs[slot] = self.buffers[slot].spec._replace(overlaps_out=True)
        if self.op.is_plain_product and specs[1] and self._start(0) == self._start(1):
            specs[1] = specs[1]._replace(starts_at_a=True)
        return tuple(specs)

    def _start(self, slot: int) -> object:
        """Equal for two arrays that have one address on the GPU."""
        place = self.places[slot]
        return place.contents if isinstance(place, Staged) else place and place.address
