"""Times several tiles on one product, to show how well a cost model chooses among them."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..kernels.program import Planner
from ..planning.tuning_harness import scratch_harness
from ..problems.jobs import Problem
from ..runtime.device import Device
from ..runtime.jit import compile_queue
from ..runtime.jit.compiler import KernelSource
from ..tuning.choice import Choice
from .measurements import OURS, Measurement

_MICROSECONDS_PER_SAMPLE, _MOST_CALLS, _ROUNDS = 300, 24, 3


class TileTrial(NamedTuple):
    title: str
    problem: Problem
    planner: Planner
    estimates: dict[Choice, float]
    """The choices to time, with their predicted microseconds."""
    details: dict[str, Any]
    """What a fit needs to make the problem again."""

    def sources(self) -> set[KernelSource]:
        return {launch.kernel.source for choice in self.estimates for launch in self.planner.build(choice).launches}

    def measure(self, device: Device) -> Measurement:
        choices, predicted = list(self.estimates), min(self.estimates, key=self.estimates.__getitem__)
        calls = int(np.clip(_MICROSECONDS_PER_SAMPLE / self.estimates[predicted], 1, _MOST_CALLS))
        with scratch_harness(self.problem, self.planner, device) as harness:
            harness.prepare(choices)
            samples = zip(*harness.measure(choices, calls, _ROUNDS), strict=True)
        times = {choice: round(statistics.median(own), 3) for choice, own in zip(choices, samples, strict=True)}
        fastest, timings = min(times, key=times.__getitem__), [[*choice, time] for choice, time in times.items()]
        return Measurement(
            self.title,
            "us",
            {OURS: times[predicted], "fastest tile": times[fastest]},
            is_right=None,
            group="cost model",
            note=f"predicted {predicted.tile} / {predicted.split_k}, fastest {fastest.tile} / {fastest.split_k}",
            details={"gpu": vars(device.gpu), **self.details, "timings": timings},
        )


def measured(trials: Sequence[TileTrial], device: Device) -> Iterator[Measurement]:
    compile_queue.cubins({source for trial in trials for source in trial.sources()})  # all at once, in parallel
    return (trial.measure(device) for trial in trials)
