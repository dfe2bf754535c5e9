"""Runs programs on any library's arrays, for calls that must read a value back before they can go on."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import execution
from .checking import Inspection, is_checking
from .dtypes import DType
from .frontends.base import DeviceBuffer, NativeFrontend
from .frontends.device_array import DeviceArray
from .frontends.registry import frontend_of
from .kernels.program import Program
from .operands import Operands
from .problem import ArraySpec, Gpu
from .runtime import device as devices
from .runtime import memory, streams
from .runtime.device import Device
from .runtime.launch import Launcher

Planning = Callable[..., Program]
"""Given a Gpu, and then whatever else the program depends on."""

_MOST_PROGRAMS = 1024


@functools.lru_cache(_MOST_PROGRAMS)
def _program(planning: Planning, gpu: Gpu, facts: tuple[Hashable, ...]) -> Program:
    return planning(gpu, *facts)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.launcher = functools.lru_cache(_MOST_PROGRAMS)(self._launcher)

    @staticmethod
    def _launcher(planning: Planning, device: Device, facts: tuple[Hashable, ...]) -> tuple[Launcher, int]:
        program = _program(planning, device.gpu, facts)
        return Launcher(program.launches, device, ()), program.scratch_bytes


_thread = _PerThread()


class Held(NamedTuple):
    """An array in GPU memory."""

    address: int
    spec: ArraySpec
    owner: Any = None


class Workplace:
    """A GPU, a stream and an allocator. They are those of the first device array, as are the results."""

    def __init__(self, operands: Operands, device: Device | None, stack: contextlib.ExitStack) -> None:
        self._stack, self._inspection = stack, Inspection(operands) if is_checking() else None
        lead = operands.buffers.get(operands.lead)
        self._model, self._is_on_host = operands.arrays[operands.lead], lead is None
        self._frontend = operands.frontends[operands.lead]
        self._native = self._frontend if lead and isinstance(self._frontend, NativeFrontend) else None
        self.device = device or (devices.device(lead.device) if lead else devices.current_device())
        self.stream = lead.stream if lead and self._native else streams.LEGACY
        self.must_wait = operands.need_waiting
        stack.enter_context(self.device.active())
        stack.enter_context(streams.joined(self.stream, {buffer.stream for buffer in operands.buffers.values()}))
        self._places = operands.places

    def refuse_capture(self, what: str) -> None:
        if streams.is_capturing(self.stream):
            raise ValueError(f"{what} must wait for the GPU, so it cannot be captured in a CUDA graph; call it before")

    def given(self, slot: int) -> Held:
        place = self._places[slot]
        assert place, "the call has this array"
        if isinstance(place, DeviceBuffer):
            return Held(place.address, place.spec)
        transfer = place.on_device(self.device, self.stream, read=True, written=False)
        return Held(self._stack.enter_context(transfer), place.spec)

    def scratch(self, size: int) -> int:
        """It lasts as long as the workplace."""
        if not self._native:
            return self._stack.enter_context(memory.temporary(self.device, size, self.stream))
        owners = list(self._native.scratch_allocator(size, self.device.ordinal)())
        self._stack.callback(owners.clear)
        return owners[1]

    def new(self, shape: tuple[int, ...], dtype: DType) -> Held:
        spec = ArraySpec.dense(shape, dtype)
        if self._native:
            owner, address = self._native.allocator(spec, self.device.ordinal)()
            return Held(address, spec, owner)
        if self._is_on_host:
            return Held(self.scratch(len(spec.span)), spec, np.empty(shape, dtype.numpy))
        array = DeviceArray(shape, dtype, self.device.ordinal)
        described: Any = frontend_of(array, "result").describe(array, "result", writable=True)
        return Held(described.address, spec, array)

    def result(self, made: Held) -> Any:
        """What `new` made, once all that writes it is launched."""
        if self._native:
            return made.owner
        if self._is_on_host:
            memory.download(made.owner.ctypes.data, made.address, made.owner.nbytes, self.stream)
        streams.synchronise(self.stream)
        return self._frontend.adopt(made.owner, self._model) if self._frontend else made.owner

    def read(self, target: ctypes.Structure, address: int) -> Any:
        memory.download(ctypes.addressof(target), address, ctypes.sizeof(target), self.stream)
        streams.synchronise(self.stream)
        return target

    def run(self, planning: Planning, facts: tuple[Hashable, ...], addresses: Sequence[int], *counts: int) -> None:
        launcher, scratch_bytes = _thread.launcher(planning, self.device, facts)
        addresses = (*addresses, scratch_bytes and self.scratch(scratch_bytes))
        if not (self._inspection or execution.observers):
            launcher.launch(addresses, counts, self.stream)
            return
        launches = _program(planning, self.device.gpu, facts).launches
        execution.launch_observed(launches, self.device, addresses, counts, self.stream, self._inspection)


@contextlib.contextmanager
def workplace(operands: Operands, device: Device | None = None) -> Iterator[Workplace]:
    with contextlib.ExitStack() as stack:
        place = Workplace(operands, device, stack)
        if place.must_wait or is_checking():
            place.refuse_capture("a call in the checked mode, or with host, JAX or DLPack arrays,")
        yield place
        if place.must_wait:
            streams.synchronise(place.stream)
