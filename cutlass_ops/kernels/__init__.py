"""Kernel families. Each turns a Problem and a choice of tile into a Program of launches."""

from ..errors import NoDeviceError
from ..problem import Gpu, Problem
from .program import Planner
from .sm90.planner import HopperPlanner

_FAMILIES = {(9, 0): HopperPlanner}


def supports(gpu: Gpu) -> bool:
    return gpu.capability in _FAMILIES


def planner_for(problem: Problem, gpu: Gpu) -> Planner:
    if not supports(gpu):
        major, minor = gpu.capability
        raise NoDeviceError(
            f"{gpu.name} has compute capability {major}.{minor}, and there are kernels only for Hopper "
            "(9.0: H100, H200). CUTLASS_OPS_BACKEND=reference computes with NumPy instead"
        )
    return _FAMILIES[gpu.capability](problem, gpu)
