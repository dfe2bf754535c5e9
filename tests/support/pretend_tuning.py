"""The real selector, profiler and store, with a harness whose times are made up, for machines without a GPU."""

import functools

from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.planning.planners import planner_for
from cutlass_ops.problems.gpu import H100
from cutlass_ops.tuning import profiler, selector


class PretendHarness:
    """Each choice takes what the model predicts, except that `winner` takes a tenth of it."""

    def __init__(self, planner, winner=None, wrong=()):
        self._planner, self._winner, self._wrong = planner, winner, wrong
        self.prepared, self.measured = [], []

    def prepare(self, choices, report=None):
        self.prepared += choices

    def measure(self, choices, calls, rounds):
        self.measured.append((choices, calls, rounds))
        times = self._planner.estimate(choices, self._planner.sizes)
        return [
            [time / (10 if choice == self._winner else 1) for choice, time in zip(choices, times, strict=True)]
        ] * rounds

    def is_right(self, choice):
        return choice not in self._wrong


def planner_of(*sizes, gpu=H100, dtype="bfloat16", **layout):
    return planner_for(Shape(*sizes, **layout).lowered(dtype).problem, gpu)


def select(planner, harness=None, gpu=H100, **request):
    measure = harness and functools.partial(profiler.measure, planner, harness)
    return selector.select(planner, gpu, selector.Request(**request), measure)


def tuned(*sizes, **request):
    """The selection with tuning on, and whether it had to measure."""
    planner = planner_of(*sizes)
    harness = PretendHarness(planner)
    return select(planner, harness, **request), bool(harness.measured)
