"""From lowered work to an immutable list of launches."""

import functools
import warnings
from dataclasses import dataclass

from .. import settings
from ..errors import OutOfMemoryError
from ..kernels.program import Planner, Program
from ..problems.convolution import Border, Convolution
from ..problems.filters import Filter
from ..problems.gpu import Gpu
from ..problems.jobs import Job, Problem, Work
from ..problems.reductions import ReducedProblem
from ..runtime.device import Device
from ..runtime.launch import Launch
from ..tuning import profiler, selector
from ..tuning.choice import Choice
from ..tuning.fine_buckets import FineBuckets
from ..tuning.hints import Hint
from ..tuning.selector import Request, Selection
from .planner import GemmPlanner
from .planners import has_product, planner_for, program_without_product
from .rivals import RivalsPlanner
from .tuning_harness import scratch_harness


@dataclass(frozen=True, eq=False)
class Plan:
    launches: tuple[Launch, ...]
    scratch_bytes: int
    copies: tuple[str, ...]
    selection: Selection | None
    """The chosen tile and split, or None if there is nothing to multiply."""
    kind: str = ""
    buckets: FineBuckets | None = None

    @classmethod
    def of(cls, program: Program, selection: Selection | None, planner: Planner | None = None) -> "Plan":
        copies = tuple(dict.fromkeys(program.copies))
        kind, buckets = (planner.kind, planner.buckets) if planner else ("", None)
        return cls(tuple(program.launches), program.scratch_bytes, copies, selection, kind, buckets)


def _measure(problem: Job, planner: Planner, device: Device, hint: Hint | None) -> list[tuple[Choice, float]]:
    try:
        with scratch_harness(problem, planner, device) as harness:
            return profiler.measure(planner, harness, hint)
    except OutOfMemoryError as error:
        warnings.warn(f"{problem.sizes} was not tuned: {error}", RuntimeWarning, stacklevel=2)
        return []


def _can_be_tuned(job: Job) -> bool:
    """Tuning checks each candidate's result, and cannot for a user's function, an index, a border or a filter."""
    if isinstance(job, Convolution) and job.border is not Border.CONSTANT:
        return False
    return not (isinstance(job, ReducedProblem | Filter) or (isinstance(job, Work) and job.epilogue.has_user_function))


def _suits_the_table(job: Job) -> bool:
    """The shipped timings leave out the copy that promotes an operand, which a converting tile may save."""
    return not isinstance(job, Problem) or job.a.dtype is job.b.dtype


def make_plan(problem: Job, gpu: Gpu, request: Request, tune_on: Device | None = None) -> Plan:
    """Plans a job. It needs no GPU, unless `tune_on` names one on which to tune a problem that was not tuned yet."""
    if not has_product(problem):
        return Plan.of(program_without_product(problem, gpu), None)
    planner = planner_for(problem, gpu)
    measure = functools.partial(_measure, problem, planner, tune_on) if tune_on and _can_be_tuned(problem) else None
    selection = selector.select(planner, gpu, request, measure, _suits_the_table(problem))
    return Plan.of(planner.build(selection.choice), selection, planner)


def outline(problem: Job, gpu: Gpu, request: Request) -> Plan:
    """A plan to describe, but never to run. It is `make_plan`'s but for its addresses, and quick for many panels."""
    planner = planner_for(problem, gpu) if has_product(problem) else None
    if not isinstance(planner, GemmPlanner | RivalsPlanner):
        return make_plan(problem, gpu, request)
    selection = selector.select(planner, gpu, request, None, _suits_the_table(problem))
    return Plan.of(planner.outline(selection.choice), selection)


def tune(problem: Job, device: Device, hint: Hint | None) -> None:
    """Measure exactly this problem, whatever its bucket already holds."""
    planner = planner_for(problem, device.gpu)
    selector.tune(planner, device.gpu, hint, functools.partial(_measure, problem, planner, device))
    settings.expire_decisions()


def is_tuned(problem: Job, gpu: Gpu) -> bool:
    """Whether exactly this problem has been measured."""
    return selector.is_measured(planner_for(problem, gpu), gpu)
