"""Checks the kernels on the GPU at hand against exact results."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..dispatch import backend, dispatcher
from ..errors import CudaError, NoDeviceError
from ..planning.plan import Plan, make_plan
from ..problems.gpu import Gpu
from ..runtime import device as devices
from ..runtime.jit import compile_queue
from .exact_cases import ExactCase, exact_cases


class Verdict(NamedTuple):
    title: str
    kernels: list[str]
    fault: str | None


def plan_of(case: ExactCase, gpu: Gpu) -> Plan:
    lowered = dispatcher.intercept(case.function, *case.arguments, **case.keywords).lower()
    return make_plan(lowered.problem, gpu, lowered.request)


def fault_of(case: ExactCase) -> str | None:
    """Makes a case's call, and says what is wrong with its result, or None."""
    try:
        result = case.result()
    except CudaError as error:
        return str(error)
    expected = case.exact.astype(result.dtype)
    if not len(wrong := np.argwhere(result != expected)):
        return None
    first = tuple(wrong[0].tolist())
    return f"{len(wrong)} of {result.size} elements are wrong; {list(first)} is {result[first]}, not {expected[first]}"


def self_test(cases: Sequence[ExactCase] | None = None) -> Iterator[Verdict]:
    """Runs each case on the current GPU. Their kernels are compiled side by side first."""
    gpu = devices.current_device().gpu
    if backend.uses_reference():
        raise NoDeviceError("the self-test is of the GPU's kernels, but the reference back end is chosen")
    cases = exact_cases() if cases is None else cases
    plans = [plan_of(case, gpu) for case in cases]
    compile_queue.cubins(launch.kernel.source for plan in plans for launch in plan.launches)
    for case, plan in zip(cases, plans, strict=True):
        yield Verdict(case.title, [launch.kernel.name for launch in plan.launches], fault_of(case))
