"""A call signature whose decisions are all made."""

from collections.abc import Callable, Sequence
from typing import Any

from ..frontends.base import Allocator, NativeFrontend
from ..kernels.standalone.index_check import Found, index_check_program
from ..planning.plan import Plan
from ..problems.arrays import ArraySpec
from ..runtime import mailbox, memory, streams
from ..runtime.device import Device
from ..runtime.launch import Launcher
from .index_checks import refuse_under_capture
from .op import Lowered
from .operands import Operands


class DeviceContext:
    """The native library and the GPU that all of a call's arrays belong to."""

    def __init__(self, frontend: NativeFrontend, device: Device) -> None:
        self.frontend, self.device, self.current_stream = frontend, device, frontend.stream_getter(device.ordinal)

    def scratch_allocator(self, size: int) -> Allocator:
        return self.frontend.scratch_allocator(size, self.device.ordinal)

    def run_on(self, stream: Any, run: Callable[[], Any], given: Sequence[Any]) -> Any:
        """Calls `run` with a `stream=` argument as the library's current stream, in order with the one that was.

        `run` returns None, an output or a list of them. Those that are not among the `given` arrays are new.
        """
        handle, current, device = streams.handle_of(stream), streams.canonical(self.current_stream()), self.device
        with device.active():
            with streams.joined(handle, {current}, current), self.frontend.using_stream(handle, device.ordinal):
                outputs = run()
            if type(outputs) is list:
                return self.handed_back(outputs, stream, given)
            return None if outputs is None else self.handed_back([outputs], stream, given)[0]

    def handed_back(self, outputs: Sequence[Any], stream: Any, given: Sequence[Any]) -> list[Any]:
        """The outputs of a call on another `stream`. The caller may use the new ones on the current stream too."""
        old, device = set(map(id, given)), self.device.ordinal
        return [own if id(own) in old else self.frontend.handed_back(own, stream, device) for own in outputs]

    def is_on(self, stream: Any) -> bool:
        return streams.handle_of(stream) == streams.canonical(self.current_stream())


class WarmCall:
    """For device arrays that all belong to one native library. It belongs to one thread."""

    def __init__(
        self, context: DeviceContext, operands: Operands, plan: Plan, launcher: Launcher, lowered: Lowered
    ) -> None:
        self.context, self.plan, self._launch = context, plan, launcher.launch
        self._new_results = [context.frontend.allocator(spec, context.device.ordinal) for spec in lowered.results]
        self._results, self.serves_any_rows = lowered.results, lowered.problem.serves_any_rows
        self._footprints = operands.footprints
        self._new_scratch = context.scratch_allocator(plan.scratch_bytes) if plan.scratch_bytes else None
        self._outputs = [(slot, operands.names[slot]) for slot in operands.outputs]
        self._is_listed = operands.op.listed_outputs is not None
        self._overlap_tests = [] if self._is_listed else self._footprints.quick_tests()

    def run(
        self,
        arrays: Sequence[Any],
        addresses: list[int],
        scalars: Sequence[complex],
        stream: Any,
        rows: int | None = None,
    ) -> Any:
        """Returns None, having written nothing, if an output overlaps an input or another output.

        `rows` are those of a new result, if they vary.
        """
        if stream is not None and not self.context.is_on(stream):
            return self.context.run_on(stream, lambda: self.run(arrays, addresses, scalars, None, rows), arrays)

        if self._is_listed:
            if self._footprints.overlapping_slots(addresses) or self._footprints.outputs_sharing_memory(addresses):
                return None
            out = self._listed_outputs(arrays, addresses)
        elif (out := arrays[-1]) is None:
            if rows is not None and rows != self._results[0].shape[0]:
                self._resize(rows)
            out, addresses[-1] = self._new_results[0]()
        else:
            for slot, low, high, harmless in self._overlap_tests:
                distance = addresses[slot] - addresses[-1]
                if low < distance < high and distance != harmless:
                    return None
            self.context.frontend.before_write(out, "out")
        if self._new_scratch:
            _scratch, address = self._new_scratch()  # held until the launches are queued
            addresses.append(address)
        self._launch(addresses, scalars, self.context.current_stream())
        return out

    def _resize(self, rows: int) -> None:
        (_, columns), strides, dtype, item_size, _, _ = self._results[0]
        self._results = (ArraySpec((rows, columns), strides, dtype, item_size),)
        self._new_results = [self.context.frontend.allocator(self._results[0], self.context.device.ordinal)]

    def _listed_outputs(self, arrays: Sequence[Any], addresses: list[int]) -> Any:
        outputs = []
        for (slot, name), new_result in zip(self._outputs, self._new_results, strict=True):
            if (out := arrays[slot]) is None:
                out, addresses[slot] = new_result()
            else:
                self.context.frontend.before_write(out, name)
            outputs.append(out)
        return outputs


class IndexCheckedCall(WarmCall):
    """Has the GPU look for a bad index, which is quicker than reading them all back."""

    def __init__(
        self, context: DeviceContext, operands: Operands, plan: Plan, launcher: Launcher, lowered: Lowered
    ) -> None:
        super().__init__(context, operands, plan, launcher, lowered)
        program = index_check_program(lowered.problem, context.device.gpu)
        self._launch_check, self._zeroed_bytes = (
            Launcher(program.launches, context.device, ()).launch,
            program.scratch_bytes,
        )
        self._new_zeroed = context.scratch_allocator(self._zeroed_bytes)

    def run(
        self,
        arrays: Sequence[Any],
        addresses: list[int],
        scalars: Sequence[complex],
        stream: Any,
        rows: int | None = None,
    ) -> Any:
        """Returns None also if an index is bad."""
        if stream is not None and not self.context.is_on(stream):
            return super().run(arrays, addresses, scalars, stream, rows)  # which comes back here, on that stream
        with self.context.device.active():
            verdict = self._start_check(addresses)
            if arrays[-1] is not None:
                return None if verdict.read(Found()).is_bad else super().run(arrays, addresses, scalars, None, rows)
            # A bad index does the kernel no harm, and a new result can be dropped, so the GPU need not wait for us.
            result = super().run(arrays, addresses, scalars, None, rows)
            return None if verdict.read(Found()).is_bad else result

    def _start_check(self, addresses: list[int]) -> mailbox.Mailbox:
        stream, zeroed = self.context.current_stream(), 0
        refuse_under_capture(stream)
        if self._zeroed_bytes:
            _owner, zeroed = self._new_zeroed()
            memory.fill(zeroed, 0, self._zeroed_bytes, stream)
        verdict = mailbox.borrow(self.context.device)
        self._launch_check([*addresses, verdict.address, zeroed], (), stream)
        verdict.seal(stream)
        return verdict
