"""A call whose decisions are all made, as data: its launches, its results, its scratch memory and its guards."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..frontends.base import Allocator
from ..planning.plan import Plan
from ..problems.arrays import ArraySpec
from ..runtime import streams
from ..runtime.launch import Launcher
from .device_context import DeviceContext
from .index_checks import DeviceIndexCheck
from .op import Op, SparseMap
from .overlaps import Footprints
from .stand_ins import OUT_OF_MEMORY, StandIn

LaunchFunction = Callable[[Sequence[int], tuple[complex, ...], int], None]
"""Queues a plan's launches, given every slot's address, the scalars and a stream."""


class LoadedPlan(NamedTuple):
    """A plan that is ready to run. It is replaced as a whole, since its kernels need its own size of scratch."""

    plan: Plan
    launch: LaunchFunction
    allocate_scratch: Allocator | None
    stand_in: StandIn | None

    @classmethod
    def of(
        cls, plan: Plan, launch: LaunchFunction, context: DeviceContext, stand_in: StandIn | None = None
    ) -> "LoadedPlan":
        return cls(
            plan, launch, context.scratch_allocator(plan.scratch_bytes) if plan.scratch_bytes else None, stand_in
        )


@dataclass(eq=False)
class BoundCall:
    """Repeats a call on other device arrays with the same key. Any thread may run it."""

    op: Op
    context: DeviceContext
    loaded: LoadedPlan
    results: Sequence[ArraySpec]
    allocators: Sequence[Allocator]
    """One for each result."""
    footprints: Footprints | None
    """None if the call is given no output."""
    index_check: DeviceIndexCheck | None = None

    def __post_init__(self) -> None:
        self._current_stream = self.context.current_stream
        is_ordinary = self.op.listed_outputs is None and not (self.footprints or self.op.mapped_rows)
        self._allocate_result = self.allocators[0] if is_ordinary else None
        self._last_rows: tuple[int, Allocator] | None = None

    def with_result(self, spec: ArraySpec) -> "BoundCall":
        """The same launches, with their result's memory seen in another shape, such as its transpose."""
        allocator = self.context.frontend.allocator(spec, self.context.device.ordinal)
        return replace(self, results=[spec], allocators=[allocator])

    def run(
        self,
        arrays: Sequence[Any],
        addresses: list[int],
        scalars: tuple[complex, ...],
        stream: Any,
        kmap: SparseMap | None,
    ) -> Any:
        """The call's result. Returns None, having written nothing, if arrays overlap or an index is bad."""
        if stream is not None and not self.context.is_on(stream):
            on_current = functools.partial(self.run, arrays, addresses, scalars, None, kmap)
            return self.context.run_on(stream, on_current, arrays)

        # A bad index does the kernel no harm, so if the result is new and can be dropped, the GPU need not wait for us.
        is_bad = self.index_check and self.index_check.start(addresses)
        if self.footprints and ((is_bad and is_bad()) or self.footprints.overlap(addresses)):
            return None
        if allocate := self._allocate_result:
            result, addresses[-1] = allocate()
        else:
            result = self._outputs(arrays, addresses, kmap)
        _, launch, allocate, stand_in = self.loaded
        if stand_in:
            launch, allocate = self._while_standing_in(stand_in)
        if allocate:
            _scratch, address = allocate()  # held until the launches are queued
            addresses.append(address)
        launch(addresses, scalars, self._current_stream())
        return None if is_bad and not self.footprints and is_bad() else result

    def _while_standing_in(self, stand_in: StandIn) -> tuple[LaunchFunction, Allocator | None]:
        """The launches and scratch memory for this call. The best plan takes over as soon as it can, or must."""
        if not (stand_in.can_be_replaced() or streams.is_capturing(self._current_stream())):  # a graph would keep it
            _, launch, allocate, _ = self.loaded
            with contextlib.suppress(*OUT_OF_MEMORY):
                scratch = allocate and allocate()
                return launch, (lambda: scratch) if scratch else None
        best = stand_in.best
        self.loaded = loaded = LoadedPlan.of(best, Launcher(best.launches, self.context.device).launch, self.context)
        return loaded.launch, loaded.allocate_scratch

    def _outputs(self, arrays: Sequence[Any], addresses: list[int], kmap: SparseMap | None) -> Any:
        """The given outputs, and new ones for the others, whose addresses are filled in."""
        op, outputs, allocators = self.op, [], self.allocators
        if not self.footprints and (count := op.mapped_rows.get("out")):
            allocators = [self._allocator_for(getattr(kmap, count))]
        for slot, allocate in zip(op.output_slots, allocators, strict=True):
            if (output := arrays[slot]) is None:
                output, addresses[slot] = allocate()
            else:
                self.context.frontend.before_write(output, op.arrays[slot])
            outputs.append(output)
        return outputs[0] if op.listed_outputs is None else outputs

    def _allocator_for(self, rows: int) -> Allocator:
        if not (last := self._last_rows) or last[0] != rows:
            (_, columns), strides, dtype, item_size, *_ = self.results[0]
            spec = ArraySpec((rows, columns), strides, dtype, item_size)
            last = self._last_rows = rows, self.context.frontend.allocator(spec, self.context.device.ordinal)
        return last[1]
