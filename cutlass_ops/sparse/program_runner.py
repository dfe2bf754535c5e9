"""Runs programs on any library's arrays, for calls that must read a value back before they can go on."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from ..dispatch import backend, execution
from ..dispatch.call_keys import key_of_rows
from ..dispatch.checked_mode import Inspection, is_checking
from ..dispatch.device_context import DeviceContext
from ..dispatch.op import Op
from ..dispatch.operands import Operands
from ..frontends.base import AllocatingFrontend, Allocator, DeviceBuffer, NativeFrontend
from ..frontends.device_array import DeviceArray
from ..frontends.registry import frontend_of
from ..kernels.program import Program
from ..kernels.sparse.tables import RowsSpec, Status
from ..problems.arrays import ArraySpec
from ..problems.dtypes import BY_NAME, DType
from ..problems.gpu import Gpu
from ..problems.sparse_maps import capacity_for
from ..runtime import device as devices
from ..runtime import mailbox, memory, pinned_staging, streams
from ..runtime.device import Device
from ..runtime.launch import Launcher

Facts = tuple[Hashable, ...]
Planning = Callable[..., Program]
"""Given a Gpu, and then the Facts: whatever else the program depends on."""

_Result = TypeVar("_Result")

_MOST_PROGRAMS = 1024


@functools.lru_cache(_MOST_PROGRAMS)
def _program(planning: Planning, gpu: Gpu, facts: Facts) -> Program:
    return planning(gpu, *facts)


@functools.lru_cache(_MOST_PROGRAMS)
def _allocator(
    frontend: AllocatingFrontend, shape: tuple[int, ...], dtype: str, device: int
) -> tuple[ArraySpec, Allocator]:
    spec = ArraySpec.dense(shape, BY_NAME[dtype])
    return spec, frontend.allocator(spec, device)


@functools.lru_cache(_MOST_PROGRAMS)
def _launcher(planning: Planning, device: Device, facts: Facts) -> tuple[Launcher, int]:
    """A program's launcher, and the size of its scratch memory."""
    program = _program(planning, device.gpu, facts)
    return Launcher(program.launches, device), program.scratch_bytes


class Held(NamedTuple):
    """An array in GPU memory."""

    address: int
    spec: ArraySpec
    owner: Any = None

    @property
    def rows(self) -> RowsSpec:
        """What a plan for a matrix or a vector depends on."""
        return RowsSpec.of(self.spec)


class ProgramRunner:
    """A GPU, and the current stream and the allocator of a native library. Its device is active inside `with`."""

    inspection: Inspection | None = None

    def __init__(self, context: DeviceContext) -> None:
        self._context, self.device, self.stream = context, context.device, streams.canonical(context.current_stream())
        self._owners: list[Any] = []

    def __enter__(self) -> Self:
        self.device.activate()
        return self

    def __exit__(self, *_: Any) -> None:
        self._owners.clear()
        self.device.deactivate()

    def refuse_capture(self, what: str) -> None:
        if streams.would_disturb_capture(self.stream):
            raise streams.capture_refusal(what)

    def scratch(self, size: int) -> int:
        """It lasts as long as the runner."""
        owner, address = self._context.scratch_allocator(size)()
        self._owners.append(owner)
        return address

    def new(self, shape: tuple[int, ...], dtype: DType) -> Held:
        spec, allocate = _allocator(self._context.frontend, shape, dtype.name, self.device.ordinal)
        owner, address = allocate()
        return Held(address, spec, owner)

    def result(self, made: Held) -> Any:
        """What `new` made, once all that writes it is launched."""
        return made.owner

    def read(self, target: ctypes.Structure | ctypes.Array[Any], address: int) -> Any:
        memory.download(ctypes.addressof(target), address, ctypes.sizeof(target), self.stream)
        streams.synchronise(self.stream)
        return target

    def status_in(self, box: mailbox.Mailbox) -> Status:
        """Waits for the launches so far, and gives the Status that they wrote to a mailbox."""
        box.seal(self.stream)
        return box.read(Status())

    def run(self, planning: Planning, facts: Facts, addresses: Sequence[int], *scalars: float) -> None:
        launcher, scratch_bytes = _launcher(planning, self.device, facts)
        addresses = (*addresses, scratch_bytes and self.scratch(scratch_bytes))
        if not (self.inspection or execution.observers):
            launcher.launch(addresses, scalars, self.stream)
            return
        launches = _program(planning, self.device.gpu, facts).launches
        execution.launch_observed(launches, self.device, addresses, scalars, self.stream, self.inspection)


class MixedProgramRunner(ProgramRunner):
    """For any arrays. The GPU, the stream, the allocator and the results are those of the first device array."""

    def __init__(self, operands: Operands, device: Device | None, stack: contextlib.ExitStack) -> None:
        self._stack, self.inspection = stack, Inspection(operands) if is_checking() else None
        lead = operands.buffers.get(operands.lead)
        self._model, self._is_on_host = operands.arrays[operands.lead], lead is None
        self._frontend, self._places = operands.frontends[operands.lead], operands.places
        self.device = device or (devices.device(lead.device) if lead else devices.current_device())
        self.stream, self.context = streams.LEGACY, None
        if lead and isinstance(self._frontend, NativeFrontend):
            self.context = DeviceContext(self._frontend, self.device)
            super().__init__(self.context)
            stack.callback(self._owners.clear)
        stack.enter_context(self.device.active())
        if operands.need_waiting or self.inspection or not self.context:
            what = "a call in the checked mode, or on anything but torch and CuPy device arrays,"
            stack.enter_context(streams.waiting_for(what, self.stream))
        stack.enter_context(streams.joined(self.stream, {buffer.stream for buffer in operands.buffers.values()}))

    def given(self, slot: int) -> Held:
        place = self._places[slot]
        assert place, "the call has this array"
        if isinstance(place, DeviceBuffer):
            return Held(place.address, place.spec)
        transfer = place.on_device(self.device, self.stream, read=True, written=False)
        return Held(self._stack.enter_context(transfer), place.spec)

    def scratch(self, size: int) -> int:
        if self.context:
            return super().scratch(size)
        return self._stack.enter_context(memory.temporary(self.device, size, self.stream))

    def new(self, shape: tuple[int, ...], dtype: DType) -> Held:
        if self.context:
            return super().new(shape, dtype)
        spec = ArraySpec.dense(shape, dtype)
        if self._is_on_host:
            return Held(self.scratch(len(spec.span)), spec, np.empty(shape, dtype.numpy))
        array = DeviceArray(shape, dtype, self.device.ordinal)
        described: Any = frontend_of(array, "result").describe(array, "result", writable=True)
        return Held(described.address, spec, array)

    def result(self, made: Held) -> Any:
        if self.context:
            return made.owner
        if self._is_on_host:
            pinned_staging.download(made.owner, made.address, self.stream)
        streams.synchronise(self.stream)
        return self._frontend.adopt(made.owner, self._model) if self._frontend else made.owner


def runs_on_host(operands: Operands) -> bool:
    """Whether a call takes the reference back end. If so, this warns, and makes the checked mode's checks."""
    if not backend.uses_reference():
        return False
    backend.warn_if_unasked()
    if is_checking():
        Inspection(operands)
    return True


@contextlib.contextmanager
def runner_for(operands: Operands, device: Device | None = None) -> Iterator[MixedProgramRunner]:
    with contextlib.ExitStack() as stack:
        runner = MixedProgramRunner(operands, device, stack)
        yield runner
        if operands.need_waiting:
            streams.synchronise(runner.stream)


_checked: dict[Hashable, tuple[DeviceContext, list[ArraySpec | None]]] = {}


def with_runner(
    op: Op,
    arrays: Sequence[Any],
    facts: Hashable,
    check: Callable[[Operands], object],
    on_host: Callable[[Any], _Result],
    on_gpu: Callable[..., _Result],
) -> _Result:
    """Checks some arrays, and calls the function for the back end in use.

    `on_host` gets the array whose library and device the results take. `on_gpu` gets a runner, and each array as held.
    A native library's arrays are checked once for each layout and capacity of rows, so `check` may depend only on those
    and on the `facts`.
    """
    key, addresses = key_of_rows(arrays, capacity_for)
    if known := _checked.get((op, facts, key)):
        context, specs = known
        given = [
            spec and Held(address, ArraySpec(tuple(array.shape), *spec[1:]))
            for array, address, spec in zip(arrays, addresses, specs, strict=True)
        ]
        with ProgramRunner(context) as warm:
            return on_gpu(warm, *given)

    check(operands := Operands(op, arrays))
    if runs_on_host(operands):
        return on_host(arrays[operands.lead])
    with runner_for(operands) as runner:
        given = [None if array is None else runner.given(slot) for slot, array in enumerate(arrays)]
        if key and runner.context and not runner.inspection and operands.are_all_in_place_in(runner.context.frontend):
            if len(_checked) >= _MOST_PROGRAMS:
                _checked.clear()
            _checked[op, facts, key] = runner.context, [own and own.spec for own in given]
        return on_gpu(runner, *given)
