"""Which planner takes which work."""

from ..convolution import Convolution
from ..errors import NoDeviceError
from ..problem import Gpu, Problem, Work
from .conv import preparation
from .conv.direct import DirectPlanner
from .conv.implicit import ImplicitGemmPlanner
from .planner import GemmPlanner, add_epilogue_alone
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


def planner_for(work: Work, gpu: Gpu) -> Planner:
    _require_support(gpu)
    if isinstance(work, Convolution):
        return DirectPlanner(work, gpu) if work.has_thin_groups else ImplicitGemmPlanner(work, gpu)
    assert isinstance(work, Problem)
    return GemmPlanner(work, gpu)


def program_without_product(work: Work, gpu: Gpu) -> Program:
    """For work with a size of 0. An empty result needs no launch, and K = 0 needs only the epilogue."""
    _require_support(gpu)
    program = Program(gpu)
    if 0 in work.out.shape:
        return program
    if isinstance(work, Convolution):
        preparation.add_epilogue_alone(program, preparation.readable(program, work))
    else:
        assert isinstance(work, Problem)
        add_epilogue_alone(program, work)
    return program
