"""A call signature whose decisions are all made."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from .frontends.base import Allocator, NativeFrontend
from .index_checks import refuse_under_capture
from .kernels.common.screen import FOUND_BYTES, screen_program
from .op import Lowered
from .operands import Operands
from .plan import Plan
from .problem import ArraySpec, Job
from .runtime import memory, streams
from .runtime.device import Device
from .runtime.launch import Launcher


class Home:
    """The native library and the GPU that all of a call's arrays belong to."""

    def __init__(self, frontend: NativeFrontend, device: Device) -> None:
        self.frontend, self.device, self.current_stream = frontend, device, frontend.stream_getter(device.ordinal)

    def scratch_allocator(self, size: int) -> Allocator:
        return self.frontend.scratch_allocator(size, self.device.ordinal)

    @contextlib.contextmanager
    def on(self, stream: Any) -> Iterator[None]:
        """Make a `stream=` argument the library's current stream, in order with the one that was."""
        handle, current, device = streams.handle_of(stream), streams.canonical(self.current_stream()), self.device
        with device.active(), streams.joined(handle, {current}), self.frontend.using_stream(handle, device.ordinal):
            yield

    def is_on(self, stream: Any) -> bool:
        return streams.handle_of(stream) == streams.canonical(self.current_stream())


class Screen:
    """Has the GPU look for a bad index, which is quicker than reading them all back."""

    def __init__(self, home: Home, job: Job) -> None:
        program = screen_program(job, home.device.gpu)
        self._device, self._size, self._found = home.device, program.scratch_bytes, ctypes.c_int()
        self._new_scratch = home.scratch_allocator(self._size)
        self._launch = Launcher(program.launches, home.device, ()).launch

    def passes(self, addresses: list[int], stream: int) -> bool:
        with self._device.active():
            refuse_under_capture(stream)
            _owner, scratch = self._new_scratch()
            memory.fill(scratch, 0, self._size, stream)
            self._launch([*addresses, scratch], (), stream)
            memory.download(ctypes.addressof(self._found), scratch, FOUND_BYTES, stream)
            streams.synchronise(stream)
        return not self._found.value


class WarmCall:
    """For device arrays that all belong to one native library. It belongs to one thread."""

    def __init__(
        self,
        home: Home,
        operands: Operands,
        plan: Plan,
        launcher: Launcher,
        lowered: Lowered,
        screen: Screen | None,
    ) -> None:
        self.home, self.plan, self._launch, self._screen = home, plan, launcher.launch, screen
        self._new_results = [home.frontend.allocator(spec, home.device.ordinal) for spec in lowered.results]
        self._results, self.serves_any_rows = lowered.results, lowered.problem.serves_any_rows
        self._footprints = operands.footprints
        self._new_scratch = home.scratch_allocator(plan.scratch_bytes) if plan.scratch_bytes else None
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
        """Returns None, having written nothing, if an output overlaps an input or an index is bad.

        `rows` are those of a new result, if they vary.
        """
        if stream is not None and not self.home.is_on(stream):
            with self.home.on(stream):
                return self.run(arrays, addresses, scalars, None, rows)
        current = self.home.current_stream()
        if self._screen and not self._screen.passes(addresses, current):
            return None

        if self._is_listed:
            if self._footprints.overlapping_slots(addresses):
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
            self.home.frontend.before_write(out, "out")
        if self._new_scratch:
            _scratch, address = self._new_scratch()  # held until the launches are queued
            addresses.append(address)
        self._launch(addresses, scalars, current)
        return out

    def _resize(self, rows: int) -> None:
        (_, columns), strides, dtype, item_size, _, _ = self._results[0]
        self._results = (ArraySpec((rows, columns), strides, dtype, item_size),)
        self._new_results = [self.home.frontend.allocator(self._results[0], self.home.device.ordinal)]

    def _listed_outputs(self, arrays: Sequence[Any], addresses: list[int]) -> Any:
        outputs = []
        for (slot, name), new_result in zip(self._outputs, self._new_results, strict=True):
            if (out := arrays[slot]) is None:
                out, addresses[slot] = new_result()
            else:
                self.home.frontend.before_write(out, name)
            outputs.append(out)
        return outputs
