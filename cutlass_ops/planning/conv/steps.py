"""Plans a convolution as other jobs, with launches before and after them."""

from collections.abc import Callable, Iterator
from typing import Any

from ...kernels.program import Program
from ...problems.gpu import Gpu
from ...problems.jobs import Job
from ...tuning.choice import Choice
from ..families import ProductPlanner


class StepsPlanner(ProductPlanner):
    """Its choices, kind and sizes are those of the first job.

    Args:
        jobs: yields the jobs, and adds the launches around them.
        planner_for: gives each job a planner, which can add its launches to a program.
    """

    def __init__(
        self, jobs: Callable[[Program], Iterator[Job]], planner_for: Callable[[Any, Gpu], Any], gpu: Gpu
    ) -> None:
        super().__init__(planner_for(next(jobs(Program(gpu))), gpu))
        self._jobs, self._planner_for, self._gpu, self.buckets = jobs, planner_for, gpu, None

    def build(self, choice: Choice) -> Program:
        self.add(program := Program(self._gpu), choice)
        return program

    def add(self, program: Program, choice: Choice) -> None:
        for job in self._jobs(program):
            self._planner_for(job, self._gpu).add(program, choice)
