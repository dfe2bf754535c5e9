"""The library and the GPU that a call runs in, and calls on another stream than that library's current one."""

from collections.abc import Callable, Sequence
from typing import Any

from ..frontends.base import AllocatingFrontend, Allocator, NativeFrontend
from ..runtime import streams
from ..runtime.device import Device


class DeviceContext:
    """The library and the GPU that all of a call's arrays belong to."""

    def __init__(self, frontend: AllocatingFrontend, device: Device) -> None:
        self.frontend, self.device, self.current_stream = frontend, device, frontend.stream_getter(device.ordinal)

    def scratch_allocator(self, size: int) -> Allocator:
        return self.frontend.scratch_allocator(size, self.device.ordinal)

    def run_on(self, stream: Any, run: Callable[[], Any], given: Sequence[Any]) -> Any:
        """Calls `run` with a `stream=` argument as the library's current stream, in order with the one that was.

        `run` returns None, an output or a list of them. Those that are not among the `given` arrays are new.
        Returns None without calling it if the library's current stream cannot be changed.
        """
        if not isinstance(self.frontend, NativeFrontend):
            return None
        handle, current, device = streams.handle_of(stream), streams.canonical(self.current_stream()), self.device
        with device.active():
            with streams.joined(handle, {current}, current), self.frontend.using_stream(handle, device.ordinal):
                outputs = run()
            if type(outputs) is list:
                return self.handed_back(outputs, stream, given)
            return None if outputs is None else self.handed_back([outputs], stream, given)[0]

    def handed_back(self, outputs: Sequence[Any], stream: Any, given: Sequence[Any]) -> list[Any]:
        """The outputs of a call on another `stream`. The caller may use the new ones on the current stream too."""
        assert isinstance(self.frontend, NativeFrontend)
        old, device = set(map(id, given)), self.device.ordinal
        return [own if id(own) in old else self.frontend.handed_back(own, stream, device) for own in outputs]

    def is_on(self, stream: Any) -> bool:
        return streams.handle_of(stream) == streams.canonical(self.current_stream())
