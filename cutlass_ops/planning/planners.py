"""Which planner takes which job."""

from dataclasses import replace

from ..errors import NoDeviceError
from ..kernels.program import Planner, Program
from ..kernels.sparse.pooling import add_pooling
from ..kernels.standalone.block_update import add_update
from ..kernels.thin.tile import Tile
from ..problems.blocks import BlockUpdate
from ..problems.convolution import Convolution
from ..problems.filters import Filter
from ..problems.gpu import Gpu
from ..problems.groups import ProblemList, RaggedProblem
from ..problems.jobs import Job, Problem
from ..problems.pooling import Pooling
from ..problems.reductions import ReducedProblem
from ..problems.sparse_maps import SparseConvProblem
from ..tuning.choice import Choice
from . import sparse_conv as sparse
from .conv import preparation
from .conv.filters import FilterPlanner
from .conv.rivals import layer_planner
from .grouped import listed, ragged
from .planner import add_epilogue_alone
from .reduction.planner import ReducingPlanner
from .reduction.stored import add_stored
from .rivals import product_planner
from .thin import ThinPlanner


def supports(gpu: Gpu) -> bool:
    return gpu.capability >= (8, 0)


def _require_support(gpu: Gpu) -> None:
    if not supports(gpu):
        major, minor = gpu.capability
        raise NoDeviceError(
            f"{gpu.name} has compute capability {major}.{minor}, and the kernels need 8.0 (Ampere) or later. "
            "CUTLASS_OPS_BACKEND=reference computes with NumPy instead"
        )


def has_product(job: Job) -> bool:
    """Whether a job has anything to multiply."""
    if isinstance(job, Convolution):
        preparation.check_phases(job)  # first, since an input gradient's sizes come from its phases
    return 0 not in job.sizes


def planner_for(job: Job, gpu: Gpu) -> Planner:
    _require_support(gpu)
    if isinstance(job, Convolution):
        preparation.check_phases(job)
    if isinstance(job, Convolution | RaggedProblem) and job.may_overflow:
        job = replace(job, precision="float64")  # exact, and these planners cannot cut K
    match job:
        case Filter():
            return FilterPlanner(job, gpu)
        case Convolution():
            return layer_planner(job, gpu)
        case SparseConvProblem():
            return sparse.sparse_planner(job, gpu)
        case RaggedProblem():
            return ragged.RaggedPlanner(job, gpu)
        case ProblemList():
            return listed.ListPlanner(job, gpu)
        case ReducedProblem():
            return ReducingPlanner(job, gpu)
    assert isinstance(job, Problem)
    return product_planner(job, gpu)


def program_without_product(job: Job, gpu: Gpu) -> Program:
    """The program of a job with a size of 0. An empty result needs no launch, and K = 0 needs only the epilogue."""
    _require_support(gpu)
    program = Program(gpu)
    if all(0 in out.shape for out in job.outputs):
        return program
    match job:
        case BlockUpdate():
            add_update(program, job)
        case Pooling():
            add_pooling(program, job)
        case Convolution():
            preparation.add_epilogue_alone(program, preparation.readable(program, job))
        case SparseConvProblem():
            sparse.add_epilogue_alone(program, job)
        case RaggedProblem():
            ragged.add_epilogue_alone(program, job)
        case ProblemList():
            listed.add_epilogues_alone(program, job)
        case ReducedProblem():
            add_stored(program, job, None)
        case Problem() if len(job.out.shape) > 4:
            planner = ThinPlanner(job, gpu)
            return planner.build(planner.checked(Choice(Tile(1, 1, 1).name, 1)))
        case Problem():
            add_epilogue_alone(program, job)
    return program
