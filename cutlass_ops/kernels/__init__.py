"""Kernel families, and the planning that turns a Problem and a choice of tile into a Program of launches."""

from ..errors import NoDeviceError
from ..problem import Gpu, Problem
from .program import Planner, Program


def supports(gpu: Gpu) -> bool:
    return gpu.capability >= (8, 0)


def _require_support(gpu: Gpu) -> None:
    if not supports(gpu):
        major, minor = gpu.capability
        raise NoDeviceError(
            f"{gpu.name} has compute capability {major}.{minor}, and the kernels need 8.0 (Ampere) or later. "
            "CUTLASS_OPS_BACKEND=reference computes with NumPy instead"
        )


def planner_for(problem: Problem, gpu: Gpu) -> Planner:
    from .planner import GemmPlanner  # only now, as the families would double the time of an import

    _require_support(gpu)
    return GemmPlanner(problem, gpu)


def program_without_product(problem: Problem, gpu: Gpu) -> Program:
    """For a problem with a size of 0."""
    from .planner import build_without_product

    _require_support(gpu)
    return build_without_product(problem, gpu)
