"""A call signature whose decisions are all made."""

from collections.abc import Sequence
from typing import Any

from .frontends.base import Allocator, NativeFrontend
from .runtime import streams
from .runtime.device import Device
from .runtime.launch import Launcher


class WarmCall:
    """For device arrays that all belong to one native library. It belongs to one thread."""

    def __init__(
        self,
        frontend: NativeFrontend,
        device: Device,
        launcher: Launcher,
        new_result: Allocator,
        scratch_bytes: int,
        overlap_tests: Sequence[tuple[int, int, int, int | None]],
    ) -> None:
        self._frontend, self._device = frontend, device
        self._current_stream = frontend.stream_getter(device.ordinal)
        self._launch = launcher.launch
        self._new_result = new_result
        self._new_scratch = frontend.scratch_allocator(scratch_bytes, device.ordinal) if scratch_bytes else None
        self._overlap_tests = overlap_tests

    def run(self, out: Any, addresses: list[int], scalars: Sequence[complex], stream: Any) -> Any:
        """Returns None, having done nothing, if `out` overlaps an input: that needs another plan."""
        current = self._current_stream()
        if stream is not None and (handle := streams.handle_of(stream)) != streams.canonical(current):
            device = self._device
            with (
                device.active(),
                streams.joined(handle, {streams.canonical(current)}),
                self._frontend.using_stream(handle, device.ordinal),
            ):
                return self.run(out, addresses, scalars, None)

        if out is None:
            out, addresses[-1] = self._new_result()
        else:
            for slot, low, high, harmless in self._overlap_tests:
                distance = addresses[slot] - addresses[-1]
                if low < distance < high and distance != harmless:
                    return None
            self._frontend.before_write(out, "out")
        if self._new_scratch:
            _scratch, address = self._new_scratch()  # held until the launches are queued
            addresses.append(address)
        self._launch(addresses, scalars, current)
        return out
