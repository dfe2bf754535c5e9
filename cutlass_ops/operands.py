"""The arrays of one call, as their frontends describe them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .footprints import Footprints, have_same_elements
from .frontends.base import DeviceBuffer, Frontend, address_and_spec
from .frontends.device_array import DeviceArray
from .frontends.registry import frontend_of
from .frontends.staging import Staged
from .op import Op
from .problem import ArraySpec


def _check_elements_are_distinct(spec: ArraySpec, name: str) -> None:
    reach = spec.item_size
    for stride, extent in sorted(zip(map(abs, spec.strides), spec.shape, strict=True)):
        if extent > 1 and stride < reach and 0 not in spec.shape:
            raise ValueError(f"{name} has elements that share memory (strides {spec.strides}); pass an ordinary array")
        reach += stride * (extent - 1)


def _check_host_outputs_are_apart(outputs: dict[str, np.ndarray]) -> None:
    """Each goes to the GPU and back by itself, so one would overwrite the other."""
    open_ones: list[tuple[int, str]] = []
    for (start, stop), name in sorted((np.lib.array_utils.byte_bounds(x), name) for name, x in outputs.items()):
        open_ones = [(end, other) for end, other in open_ones if end > start]
        for _, other in open_ones:
            if np.shares_memory(outputs[name], outputs[other]):
                raise ValueError(f"{other} and {name} share memory on the host; pass each array once")
        open_ones.append((stop, name))


class Operands:
    """Each list has one entry per slot, which is None for an array that was not given."""

    def __init__(self, op: Op, arrays: Sequence[Any]) -> None:
        self.op, self.names, self.arrays, self.outputs = op, op.arrays, arrays, op.output_slots
        self.frontends: list[Frontend | None] = []
        self.described: list[np.ndarray | DeviceBuffer | None] = []
        for slot, (name, array) in enumerate(zip(self.names, arrays, strict=True)):
            frontend = None if array is None else frontend_of(array, name)
            described = frontend.describe(array, name, writable=slot in self.outputs) if frontend else None
            if described is not None and slot in self.outputs:
                _check_elements_are_distinct(address_and_spec(described)[1], name)
            self.frontends.append(frontend)
            self.described.append(described)
        self.places = [Staged(own) if isinstance(own, np.ndarray) else own for own in self.described]
        if len(self.outputs) > 1:
            written = ((self.names[slot], self.described[slot]) for slot in self.outputs)
            _check_host_outputs_are_apart({name: own for name, own in written if isinstance(own, np.ndarray)})

        self.buffers = {slot: place for slot, place in enumerate(self.places) if isinstance(place, DeviceBuffer)}
        self.lead = min(self.buffers, default=0)
        """The slot whose library gets the result, and lends its stream and allocator."""
        for slot, buffer in self.buffers.items():
            if buffer.device != self.buffers[self.lead].device:
                raise ValueError(
                    f"{self.names[self.lead]} is on GPU {self.buffers[self.lead].device} but {self.names[slot]} is "
                    f"on GPU {buffer.device}; move them to one GPU"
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
        spans = [specs[name][1].span if name in specs else range(0) for name in self.names]
        return Footprints(spans, self.outputs, twins)

    def specs(self) -> tuple[ArraySpec | None, ...]:
        specs = [place.spec if place else None for place in self.places]
        if max(self.buffers, default=-1) in self.outputs:
            addresses = [place.address if isinstance(place, DeviceBuffer) else 0 for place in self.places]
            for slot in self.footprints.overlapping_slots(addresses):
                specs[slot] = self.buffers[slot].spec._replace(overlaps_out=True)
        return tuple(specs)
