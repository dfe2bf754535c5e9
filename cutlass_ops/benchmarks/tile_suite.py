"""The `tiles` suite: many tiles timed on random products. scripts/fit_cost_model.py reads its JSON."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from ..kernels.thin.tile import is_thin
from ..planning.planners import planner_for
from ..problems.gpu import Gpu
from ..problems.jobs import Problem
from ..runtime.device import current_device
from ..tuning import profiler
from .measurements import Measurement
from .shape import Shape
from .tile_trials import TileTrial, measured
from .workload import WorkloadInputs

SIZE_RANGES = (
    (0.30, ((1, 1), (1, 256), (256, 32768), (128, 32768))),
    (0.36, ((1, 1), (128, 16384), (128, 16384), (64, 16384))),
    (0.10, ((1, 1), (2048, 65536), (512, 16384), (512, 8192))),
    (0.08, ((1, 1), (8, 1024), (32, 1024), (8192, 1000000))),
    (0.08, ((1, 1), (16384, 1000000), (16, 1024), (16, 1024))),
    (0.08, ((2, 2048), (16, 2048), (32, 2048), (32, 2048))),
)
"""How often each kind of problem is drawn, and the ranges of its batch, m, n and k."""
_LAYOUTS = ((0.46, ("row", "row")), (0.44, ("row", "column")), (0.10, ("column", "row")))
_FUSED_SHARE = 0.03
_MOST_FLOPS, _MOST_ELEMENTS, _MOST_RANKED = 1.5e12, 5e8, 250

T = TypeVar("T")


def _weighted_choice(random: np.random.Generator, options: Sequence[tuple[float, T]]) -> T:
    return options[random.choice(len(options), p=[share for share, _ in options])][1]


def _random_shape(random: np.random.Generator, misaligned_share: float) -> Shape:
    ranges = _weighted_choice(random, SIZE_RANGES)
    unit = 1 if random.random() < misaligned_share else random.choice([8, 64, 256])
    while True:
        batch, *sizes = (round(np.exp(random.uniform(*np.log(ends)))) for ends in ranges)
        units = [int(unit if size > 2 * unit else min(unit, 8)) for size in sizes]
        m, n, k = (size + -size % multiple for size, multiple in zip(sizes, units, strict=True))
        shape = Shape(m, n, k, *_weighted_choice(random, _LAYOUTS), batch)
        if shape.flops <= _MOST_FLOPS and batch * (m * k + n * k + m * n) <= _MOST_ELEMENTS:
            return shape


def problem_of(shape: Shape, fused: bool) -> Problem:
    """The bfloat16 product of a shape. If it is `fused`, its epilogue adds a matrix C."""
    problem = shape.lowered("bfloat16").problem
    assert isinstance(problem, Problem)
    if not fused:
        return problem
    c = dataclasses.replace(problem.out, name="c", slot=2)
    return dataclasses.replace(problem, epilogue=dataclasses.replace(problem.epilogue, c=c))


def _trial(shape: Shape, fused: bool, extra_tiles: int, gpu: Gpu, random: np.random.Generator) -> TileTrial:
    """One product, and the choices to time on it: the cost model's best, and others so that its mistakes show."""
    planner = planner_for(problem := problem_of(shape, fused), gpu)
    tiled = (entry for entry in planner.ranked() if not is_thin(entry[0].tile))
    ranked, best = list(itertools.islice(tiled, _MOST_RANKED)), profiler.FAVOURITES
    rest = [entry for entry in ranked[best:] if entry[1] < 2 * ranked[0][1]]
    chosen = ranked[:best] + [rest[i] for i in random.permutation(len(rest))[:extra_tiles]]
    chosen = [chosen[i] for i in random.permutation(len(chosen))]  # so that clock drift favours none
    # Fused and misaligned problems share few kernels, so compiling would take most of the time.
    estimates = dict(chosen[:best] if fused or not shape.is_aligned(2) else chosen)
    return TileTrial(f"{shape}{' + c' * fused}", problem, planner, estimates, {"shape": vars(shape), "fused": fused})


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    random, device = np.random.default_rng(inputs.seed), current_device()
    drawn = [
        (_random_shape(random, inputs.misaligned), bool(random.random() < _FUSED_SHARE)) for _ in range(inputs.problems)
    ]
    return measured([_trial(*own, inputs.extra_tiles, device.gpu, random) for own in drawn], device)
