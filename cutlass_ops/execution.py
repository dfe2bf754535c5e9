"""Runs a lowered call on any mix of arrays: transfers, streams, allocation and launches."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from . import backend, dtypes, settings
from .frontends.base import DeviceBuffer, NativeFrontend
from .frontends.device_array import DeviceArray
from .frontends.registry import frontend_of
from .frontends.staging import Staged
from .op import Lowered
from .operands import Operands
from .plan import Plan, make_plan
from .problem import H100, ArraySpec, Work
from .reference import host as reference
from .runtime import device as devices
from .runtime import memory, streams
from .runtime.device import Device
from .runtime.launch import Launch, Launcher
from .tuning import selector
from .tuning.selector import Request
from .warm import WarmCall

observers: list[Callable[[Launch, Device, int], AbstractContextManager[None]]] = []
"""Each is entered around every launch, with its stream. No call becomes warm while there is one."""


@functools.lru_cache(1024)
def _plan(problem: Work, request: Request, device: Device, may_tune: bool, _generation: int) -> Plan:
    return make_plan(problem, device.gpu, request, device if may_tune else None)


def _read_slots(problem: Work) -> set[int]:
    return {operand.slot for operand in problem.inputs}


def _host_array(spec: ArraySpec) -> np.ndarray:
    return np.ndarray(spec.shape, dtypes.numpy_dtype(spec.dtype), strides=spec.strides if 0 not in spec.shape else None)


def _on_host(operands: Operands, lowered: Lowered, scalars: Sequence[complex]) -> Any:
    backend.warn_if_unasked()
    if lowered.request.tile is not None:
        make_plan(lowered.problem, H100, lowered.request)  # refuses the pins that a GPU would refuse
    result = operands.arrays[-1]
    if result is None:
        result = _host_array(lowered.result)
    out: Any = operands.places[-1] or Staged(result)
    operands.before_write()
    addresses = [place.gather() if isinstance(place, Staged) else 0 for place in operands.places[:-1]]
    reference.run(lowered.problem, [*addresses, out.host_address], scalars)
    out.scatter()
    return operands.returned(result)


def _reference_on_device_memory(
    problem: Work, addresses: Sequence[int], scalars: Sequence[complex], stream: int
) -> None:
    mirrors, host_addresses = {}, list(addresses)
    for operand in (*problem.inputs, problem.out):
        mirror = mirrors[operand.slot] = np.empty(len(operand.span), np.uint8)
        memory.download(mirror.ctypes.data, addresses[operand.slot] + operand.span.start, mirror.nbytes, stream)
        host_addresses[operand.slot] = mirror.ctypes.data - operand.span.start
    streams.synchronise(stream)
    reference.run(problem, host_addresses, scalars)
    out = problem.out
    memory.upload(addresses[out.slot] + out.span.start, mirrors[out.slot].ctypes.data, len(out.span), stream)
    streams.synchronise(stream)


class _DeviceCall:
    """One call on the GPU. What it must release or finish goes on `self._stack`."""

    def __init__(self, operands: Operands, lowered: Lowered, stream: int | None) -> None:
        self._operands, self._lowered, self._stack = operands, lowered, contextlib.ExitStack()
        self._lead = operands.buffers.get(operands.lead)
        frontend = operands.frontends[operands.lead]
        self._native = frontend if self._lead and isinstance(frontend, NativeFrontend) else None
        self._device = devices.device(self._lead.device) if self._lead else devices.current_device()
        self._stream = stream or (self._lead.stream if self._lead else streams.PER_THREAD)

    def run(self, scalars: Sequence[complex]) -> tuple[Any, WarmCall | None]:
        operands, problem, stream = self._operands, self._lowered.problem, self._stream
        on_reference, wants_tuning = backend.uses_reference(), selector.is_autotuning()
        with self._device.active(), self._stack:
            capturing = streams.is_capturing(stream)
            if capturing and (on_reference or operands.need_waiting):
                raise ValueError(
                    "a call with host, JAX or DLPack arrays, or on the reference back end, must wait for the GPU, "
                    "so it cannot be captured in a CUDA graph; pass torch or CuPy device arrays"
                )
            plan = None
            if not on_reference:
                may_tune = wants_tuning and not capturing
                plan = _plan(problem, self._lowered.request, self._device, may_tune, settings.generation)
            result, addresses = self._enter_arrays()
            if plan is None:
                _reference_on_device_memory(problem, addresses, scalars, stream)
                launcher = None
            else:
                addresses.append(self._scratch(plan.scratch_bytes))
                launcher = self._launch(plan, addresses, scalars, observed=bool(observers) and not capturing)
            if operands.need_waiting:
                streams.synchronise(stream)
        is_final = not (observers or (capturing and wants_tuning))
        return operands.returned(result), self._warm(plan, launcher) if plan and launcher and is_final else None

    def _enter_arrays(self) -> tuple[Any, list[int]]:
        """The result, and every slot's device address, all ready for use on the call's stream."""
        operands, stack = self._operands, self._stack
        if self._native and self._lead and self._stream != self._lead.stream:
            stack.enter_context(self._native.using_stream(self._stream, self._device.ordinal))
        result, out = operands.arrays[-1], operands.places[-1]
        if result is None:
            result = self._new_result()
            described = frontend_of(result, "out").describe(result, "out", writable=True)
            out = Staged(described) if isinstance(described, np.ndarray) else described
        places = [*operands.places[:-1], out]
        stack.enter_context(streams.joined(self._stream, {p.stream for p in places if isinstance(p, DeviceBuffer)}))

        read, addresses = _read_slots(self._lowered.problem), []
        for slot, place in enumerate(places):
            if isinstance(place, Staged):
                transfer = place.on_device(self._device, self._stream, read=slot in read, written=place is out)
                addresses.append(stack.enter_context(transfer))
            else:
                addresses.append(place.address if place else 0)
        operands.before_write()
        return result, addresses

    def _new_result(self) -> Any:
        spec, device = self._lowered.result, self._device.ordinal
        if self._native:
            return self._native.allocator(spec, device)()[0]
        return (
            DeviceArray(spec.shape, dtypes.BY_NAME[spec.dtype], device, spec.strides)
            if self._lead
            else _host_array(spec)
        )

    def _scratch(self, size: int) -> int:
        if not size:
            return 0
        if not self._native:
            return self._stack.enter_context(memory.temporary(self._device, size, self._stream))
        owners = list(self._native.scratch_allocator(size, self._device.ordinal)())
        self._stack.callback(owners.clear)
        return owners[1]

    def _launch(self, plan: Plan, addresses: list[int], scalars: Sequence[complex], observed: bool) -> Launcher | None:
        if not observed:
            launcher = Launcher(plan.launches, self._device, addresses)
            launcher.launch(addresses, scalars, self._stream)
            return launcher
        for launch in plan.launches:
            launcher = Launcher([launch], self._device, addresses)
            with contextlib.ExitStack() as watching:
                for observer in observers:
                    watching.enter_context(observer(launch, self._device, self._stream))
                launcher.launch(addresses, scalars, self._stream)
        return None

    def _warm(self, plan: Plan, launcher: Launcher) -> WarmCall | None:
        operands, problem = self._operands, self._lowered.problem
        if not self._native or not operands.are_all_in_place_in(self._native):
            return None
        if any(operand.overlaps_out for operand in problem.inputs):
            return None
        new_result = self._native.allocator(self._lowered.result, self._device.ordinal)
        return WarmCall(self._native, self._device, launcher, new_result, plan.scratch_bytes, operands.overlap_tests())


def execute(
    operands: Operands, lowered: Lowered, scalars: Sequence[complex], stream: Any
) -> tuple[Any, WarmCall | None]:
    """The result, and if there can be one, a faster way to repeat the call."""
    handle = None if stream is None else streams.handle_of(stream)
    if not operands.buffers and backend.uses_reference():
        return _on_host(operands, lowered, scalars), None
    return _DeviceCall(operands, lowered, handle).run(scalars)
