"""Runs a lowered call on any mix of arrays: transfers, streams, allocation and launches."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .. import settings
from ..frontends import transfers
from ..frontends.base import AllocatingFrontend, DeviceBuffer, NativeFrontend
from ..frontends.device_array import DeviceArray
from ..frontends.registry import frontend_of
from ..frontends.staging import Staged, new_host_array
from ..planning.plan import Plan, make_plan
from ..problems import dtypes
from ..problems.arrays import ArraySpec, Operand
from ..problems.gpu import H100
from ..problems.groups import RaggedProblem
from ..problems.jobs import Job
from ..reference import host as reference
from ..runtime import device as devices
from ..runtime import memory, streams
from ..runtime.device import Device
from ..runtime.launch import Launch, Launcher
from ..tuning import selector
from ..tuning.selector import Request
from . import backend, device_reference, index_checks, stand_ins
from .bound_call import BoundCall, LoadedPlan
from .bound_host_call import BoundHostCall
from .checked_mode import BAND_BYTES, Inspection, is_checking
from .device_context import DeviceContext
from .op import IndexCheck, Lowered
from .operands import Operands
from .stand_ins import StandIn

_MOST_PLANS = 1024
_SCARCE_BYTES = 2 << 30
"""The free memory below which a call on host arrays waits for its best kernels."""

observers: list[Callable[[Launch, Device, int], AbstractContextManager[None]]] = []
"""Each is entered around every launch, with its stream. No call is bound while there is one."""


@functools.lru_cache(_MOST_PLANS)
def _plan(problem: Job, request: Request, device: Device, may_tune: bool, _generation: int) -> Plan:
    return make_plan(problem, device.gpu, request, device if may_tune else None)


@functools.lru_cache(_MOST_PLANS)
def _launcher(plan: Plan, device: Device) -> Launcher:
    """Calls on host arrays are never bound, but need not pack their launches again."""
    return Launcher(plan.launches, device)


def _read_slots(job: Job) -> set[int]:
    return {operand.slot for operand in (*job.inputs, *job.outputs * job.updates)}


def _checks_indices(lowered: Lowered, operands: Operands) -> bool:
    if lowered.index_check is IndexCheck.ON_HOST and isinstance(lowered.problem, RaggedProblem):
        return isinstance(operands.places[lowered.problem.ends.slot], Staged)
    return lowered.index_check is IndexCheck.ALWAYS


def _verify_indices(job: Job, operands: Operands, stream: int = 0) -> None:
    def read(indices: Operand) -> np.ndarray:
        own: Any = operands.described[indices.slot]
        return transfers.read(own, stream) if isinstance(own, DeviceBuffer) else own

    index_checks.verify(job, read)


def _place_of(result: Any) -> Staged | DeviceBuffer:
    described = frontend_of(result, "out").describe(result, "out", writable=True)
    return Staged(described) if isinstance(described, np.ndarray) else described


def _with_results(
    operands: Operands, lowered: Lowered, allocate: Callable[[ArraySpec], Any]
) -> tuple[list[Any], list[Any]]:
    """The outputs, given or new, and every slot's place."""
    results, places = [], list(operands.places)
    for slot, spec in zip(operands.outputs, lowered.results, strict=True):
        results.append(allocate(spec) if operands.arrays[slot] is None else operands.arrays[slot])
        places[slot] = places[slot] or _place_of(results[-1])
    return results, places


def _on_host(operands: Operands, lowered: Lowered, scalars: tuple[complex, ...], inspection: Inspection | None) -> Any:
    job = lowered.problem
    backend.warn_if_unasked()
    if lowered.request.tile is not None:
        make_plan(job, H100, lowered.request)  # refuses the pins that a GPU would refuse
    if inspection or _checks_indices(lowered, operands):
        _verify_indices(job, operands)
    results, places = _with_results(operands, lowered, new_host_array)
    read = _read_slots(job)
    addresses = [
        place and (place.gather() if slot in read else place.host_address) for slot, place in enumerate(places)
    ]
    if inspection:
        inspection.check_job(job, places, addresses)
    operands.before_write()
    reference.run(job, addresses, scalars)
    for slot in operands.outputs:
        places[slot].scatter()
    return operands.returned(results)


def launch_observed(
    launches: Sequence[Launch],
    device: Device,
    addresses: Sequence[int],
    scalars: tuple[complex, ...],
    stream: int,
    inspection: Inspection | None,
) -> None:
    for launch in launches:
        launcher = Launcher([launch], device)
        with contextlib.ExitStack() as watching:
            if inspection:
                watching.enter_context(inspection.watching(launch, stream))
            for observer in observers:
                watching.enter_context(observer(launch, device, stream))
            launcher.launch(addresses, scalars, stream)


class _DeviceCall:
    """One call on the GPU. What it must release or finish goes on `self._stack`."""

    def __init__(self, operands: Operands, lowered: Lowered, stream: Any, inspection: Inspection | None) -> None:
        self._operands, self._lowered, self._stack = operands, lowered, contextlib.ExitStack()
        self._inspection, self._given_stream = inspection, stream
        self._lead = operands.buffers.get(operands.lead)
        frontend = operands.frontends[operands.lead]
        self._native = frontend if self._lead and isinstance(frontend, NativeFrontend) else None
        self._device = devices.device(self._lead.device) if self._lead else devices.current_device()
        own = self._lead.stream if self._lead else streams.PER_THREAD
        self._stream = own if stream is None else streams.handle_of(stream)

    def _refuse_capture(self, on_reference: bool) -> None:
        if self._inspection:
            raise ValueError("the checked mode waits for the GPU, so its calls cannot be captured in a CUDA graph")
        if on_reference or self._operands.need_waiting:
            raise ValueError(
                "a call with host, JAX or DLPack arrays, or on the reference back end, must wait for the GPU, "
                "so it cannot be captured in a CUDA graph; pass torch or CuPy device arrays"
            )

    def run(self, scalars: tuple[complex, ...]) -> tuple[Any, BoundCall | BoundHostCall | None]:
        operands, job, stream, inspection = self._operands, self._lowered.problem, self._stream, self._inspection
        on_reference, wants_tuning = backend.uses_reference(), selector.is_autotuning()
        others = {buffer.stream for buffer in operands.buffers.values()}
        current = self._lead.stream if self._lead else None
        # Joining comes first, since it is what draws another stream into a capture.
        with self._device.active(), streams.joined(stream, others, current), self._stack:
            if capturing := streams.is_capturing(stream):
                self._refuse_capture(on_reference)
            elif operands.need_waiting:
                self._stack.enter_context(streams.waiting_for("a call with host, JAX or DLPack arrays", stream))
            if _checks_indices(self._lowered, operands):  # before an allocation can break the capture
                index_checks.refuse_under_capture(stream)
            plan = launcher = stand_in = None
            if not on_reference:
                may_tune = wants_tuning and not capturing
                plan = _plan(job, self._lowered.request, self._device, may_tune, settings.generation)
                if stand_ins.is_prefetching():
                    stand_ins.prefetch(job, plan, self._device)
                    return operands.returned(_with_results(operands, self._lowered, self._new_result)[0]), None
                stand_ins.refuse_to_wait_for(plan, self._device)
                if not (capturing or wants_tuning or observers or inspection):  # these would keep or report a stand-in
                    stand_in = stand_ins.stand_in_for(job, plan, self._device)
            results, addresses = self._enter_arrays()
            if plan:
                plan, scratch = self._with_scratch(plan, stand_in)
                addresses.append(scratch)
                if inspection:
                    inspection.check_launches(plan.launches, addresses)
            operands.before_write()
            if plan:
                launcher = self._launch(
                    plan, addresses, scalars, observed=bool(observers or inspection) and not capturing
                )
            else:
                device_reference.run_reference(job, addresses, scalars, stream)
            if operands.need_waiting:
                streams.synchronise(stream)
        if self._native and stream != current:
            results = DeviceContext(self._native, self._device).handed_back(
                results, self._given_stream, operands.arrays
            )
        is_final = not (observers or (capturing and wants_tuning))
        bound = self._bound(plan, launcher, stand_in) if plan and launcher and is_final else None
        return operands.returned(results), bound

    def _enter_arrays(self) -> tuple[list[Any], list[int]]:
        """The outputs, and every slot's device address, all checked and ready for use on the call's stream."""
        operands, job, stack = self._operands, self._lowered.problem, self._stack
        if self._native and self._lead and self._stream != self._lead.stream:
            stack.enter_context(self._native.using_stream(self._stream, self._device.ordinal))
        results, places = _with_results(operands, self._lowered, self._new_result)
        if self._lead and not self._native and any(operands.arrays[slot] is None for slot in operands.outputs):
            stack.enter_context(streams.joined(self._stream, {streams.LEGACY}))  # where a DeviceArray is allocated
        if self._inspection or _checks_indices(self._lowered, operands):
            _verify_indices(job, operands, self._stream)

        read, addresses, uploaded = _read_slots(job), [], dict[object, int]()
        for slot, place in enumerate(places):
            if isinstance(place, Staged):
                written = slot in operands.outputs
                key = place.contents if slot in read and not written else slot  # x.T @ x needs only one upload
                if key not in uploaded:
                    transfer = place.on_device(self._device, self._stream, read=slot in read, written=written)
                    uploaded[key] = stack.enter_context(transfer)
                addresses.append(uploaded[key])
            else:
                addresses.append(place.address if place else 0)
        if self._inspection:
            self._inspection.check_job(job, places, addresses)
        return results, addresses

    def _new_result(self, spec: ArraySpec) -> Any:
        device = self._device.ordinal
        if self._native:
            return self._native.allocator(spec, device)()[0]
        if self._lead:
            return DeviceArray(spec.shape, dtypes.BY_NAME[spec.dtype], device, spec.strides)
        return new_host_array(spec)

    def _with_scratch(self, best: Plan, stand_in: StandIn | None) -> tuple[Plan, int]:
        # Panels of host arrays share out the free memory beforehand, and leave none for a stand-in's workspace.
        if stand_in and not (self._operands.need_waiting and memory.available_bytes(self._device) < _SCARCE_BYTES):
            with contextlib.suppress(*stand_ins.OUT_OF_MEMORY):
                return stand_in.plan, self._scratch(stand_in.plan.scratch_bytes)
        return best, self._guarded_scratch(best.scratch_bytes)

    def _guarded_scratch(self, size: int) -> int:
        if not (size and self._inspection):
            return self._scratch(size)
        return self._inspection.guard_scratch(self._scratch(size + 2 * BAND_BYTES), size, self._stream)

    def _scratch(self, size: int) -> int:
        if not size:
            return 0
        if not self._native:
            return self._stack.enter_context(memory.temporary(self._device, size, self._stream))
        owners = list(self._native.scratch_allocator(size, self._device.ordinal)())
        self._stack.callback(owners.clear)
        return owners[1]

    def _launch(
        self, plan: Plan, addresses: list[int], scalars: tuple[complex, ...], observed: bool
    ) -> Launcher | None:
        if not observed:
            launcher = _launcher(plan, self._device)
            launcher.launch(addresses, scalars, self._stream)
            return launcher
        launch_observed(plan.launches, self._device, addresses, scalars, self._stream, self._inspection)
        return None

    def _bound(self, plan: Plan, launcher: Launcher, stand_in: StandIn | None) -> BoundCall | BoundHostCall | None:
        operands, lowered = self._operands, self._lowered
        op, frontend, problem = operands.op, operands.frontends[operands.lead], lowered.problem
        if not operands.buffers:
            has_no_indices = op.partition or op.is_plain_product  # which would have to be checked
            if stand_in or op.listed_outputs or not has_no_indices:
                return None
            return BoundHostCall.of(operands, _read_slots(problem), lowered.results[0], plan, launcher, self._device)
        if not isinstance(frontend, AllocatingFrontend) or not operands.are_all_in_place_in(frontend):
            return None
        if any(operand.overlaps_out for operand in problem.inputs) or (op.mapped_rows and not problem.serves_any_rows):
            return None
        context = DeviceContext(frontend, self._device)
        return BoundCall(
            op,
            context,
            LoadedPlan.of(plan, launcher.launch, context, stand_in if stand_in and plan is stand_in.plan else None),
            lowered.results,
            [frontend.allocator(spec, self._device.ordinal) for spec in lowered.results],
            operands.footprints if any(slot in operands.buffers for slot in operands.outputs) else None,
            index_checks.DeviceIndexCheck(problem, context) if _checks_indices(lowered, operands) else None,
        )


def execute(
    operands: Operands, lowered: Lowered, scalars: tuple[complex, ...], stream: Any
) -> tuple[Any, BoundCall | BoundHostCall | None]:
    """Runs a call, and returns its result and the BoundCall that repeats it, if there can be one."""
    if stream is not None:
        streams.handle_of(stream)  # the reference refuses a bad one too
    inspection = Inspection(operands) if is_checking() else None
    if not operands.buffers and backend.uses_reference():
        return _on_host(operands, lowered, scalars, inspection), None
    return _DeviceCall(operands, lowered, stream, inspection).run(scalars)
