"""Lets a call run at once on kernels that are ready, while those of its best plan compile. The bits are the same."""

import collections
import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import settings
from ..planning.conv.successors import likely_successors
from ..planning.equivalents import Equivalents
from ..planning.plan import Plan, make_plan
from ..problems.jobs import Job
from ..runtime import launch
from ..runtime.device import Device
from ..runtime.jit import compile_queue
from ..runtime.jit.compile_queue import Compiles, Priority
from ..runtime.jit.compiler import KernelSource
from ..tuning.selector import Request
from . import backend

OUT_OF_MEMORY = MemoryError, RuntimeError
"""What the array libraries raise. A stand-in may need more scratch memory than the best plan, which is then awaited."""
_MOST_STAND_INS = 1024

_ready_tiles = collections.defaultdict[tuple[Device, str], set[str]](set)
"""For each kind of problem, the tiles whose kernels have been compiled for one of them."""
_blocks_without: list[object] = []
_warned = threading.Lock()  # taken once, by the first thread to warn
_thread = threading.local()


@contextlib.contextmanager
def disabled() -> Iterator[None]:
    """Inside this block every call, in any thread, waits for its best kernels."""
    _blocks_without.append(block := object())
    settings.expire_decisions()
    try:
        yield
    finally:
        _blocks_without.remove(block)


def are_enabled() -> bool:
    return settings.compiles_in_background() and not _blocks_without


def is_worth_prefetching() -> bool:
    return compile_queue.is_active() and are_enabled() and not backend.uses_reference()


@contextlib.contextmanager
def prefetching() -> Iterator[None]:
    """This thread's calls inside the block only start their compiles. Their results may be left unwritten."""
    _thread.is_prefetching = True
    try:
        yield
    finally:
        _thread.is_prefetching = False


def is_prefetching() -> bool:
    return getattr(_thread, "is_prefetching", False)


def _missing(plan: Plan, device: Device) -> list[KernelSource]:
    return compile_queue.missing(kernel.source for kernel in launch.unloaded(plan.launches, device))


class KernelsPending(Exception):
    """Raised, with nothing written, by a call that would have to wait for these compiles."""

    def __init__(self, compiles: Compiles) -> None:
        self.compiles = compiles


def without_waiting(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Calls a function whose ops raise KernelsPending rather than wait for a compile."""
    _thread.never_waits = True
    try:
        return function(*arguments, **keywords)
    finally:
        _thread.never_waits = False


def refuse_to_wait_for(plan: Plan, device: Device) -> None:
    if getattr(_thread, "never_waits", False) and are_enabled() and (lacking := _missing(plan, device)):
        raise KernelsPending(compile_queue.submit(lacking, Priority.BACKGROUND))


def _note_ready(plan: Plan, device: Device) -> None:
    if plan.selection:
        _ready_tiles[device, plan.kind].add(plan.selection.choice.tile)


class StandIn(NamedTuple):
    plan: Plan
    best: Plan
    device: Device
    compiles: Compiles
    """Of the kernels that the best plan lacks."""

    def can_be_replaced(self) -> bool:
        if not all(own.done() for own in self.compiles):
            return False
        if not (failures := [failure for own in self.compiles if (failure := own.exception())]):
            _note_ready(self.best, self.device)
        elif _warned.acquire(blocking=False):
            message = f"cutlass_ops stays on a slower kernel, which gives the same results, because {failures[0]}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return not failures


def _start_compiles(job: Job, best: Plan, device: Device, priority: Priority) -> tuple[Plan, Compiles, Compiles]:
    """The plan that can run soonest, the compiles that it needs, and those that the best plan needs."""
    lacking = _missing(best, device)
    if lacking and best.selection and best.selection.chosen_by != "pin":
        equivalents = Equivalents(job, device.gpu, best.selection)
        if equivalents.exist:
            for plan in equivalents.fastest_first(tuple(_ready_tiles[device, best.kind])):
                if not _missing(plan, device):
                    return plan, [], compile_queue.submit(lacking, Priority.BACKGROUND)
            if any(source.includes_cutlass for source in lacking):  # the others compile in a moment
                compiles = compile_queue.submit(_missing(equivalents.general, device), priority)
                return equivalents.general, compiles, compile_queue.submit(lacking, Priority.BACKGROUND)
    compiles = compile_queue.submit(lacking, priority)
    return best, compiles, compiles


def prefetch(job: Job, best: Plan, device: Device) -> None:
    """Starts the compiles that a call would wait for."""
    _start_compiles(job, best, device, Priority.EXPECTED)


def _prefetch_general(job: Job, device: Device) -> None:
    """For a job that may never come, whose best kernels are therefore not worth compiling."""
    selection = make_plan(job, device.gpu, Request()).selection
    if selection and (equivalents := Equivalents(job, device.gpu, selection)).exist:
        compile_queue.submit(_missing(equivalents.general, device), Priority.EXPECTED)


@functools.lru_cache(_MOST_STAND_INS)
def _stand_in(job: Job, best: Plan, device: Device) -> StandIn | None:
    plan, own_compiles, compiles = _start_compiles(job, best, device, Priority.AWAITED)
    if plan is best:
        _note_ready(best, device)
        return None
    for successor in likely_successors(job) if own_compiles else ():
        with contextlib.suppress(ValueError):  # a guess may be past a limit that the real job is within
            _prefetch_general(successor, device)
    compile_queue.wait(own_compiles, instead=compiles)
    return StandIn(plan, best, device, compiles) if compile_queue.has_succeeded(own_compiles) else None


def stand_in_for(job: Job, best: Plan, device: Device) -> StandIn | None:
    """What a call runs until its best plan can, or None. It waits if no kernel of its kind is ready."""
    if not are_enabled() or not launch.unloaded(best.launches, device):
        _note_ready(best, device)
        return None
    stand_in = _stand_in(job, best, device)
    return None if stand_in is None or stand_in.can_be_replaced() else stand_in
