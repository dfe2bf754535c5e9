"""The `thin-tiles` suite: thin tiles timed on random products. scripts/fit_thin_costs.py reads its JSON."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..kernels.thin.tile import is_thin
from ..planning.planners import planner_for
from ..planning.thin import may_gain_from_thin_kernels
from ..problems.gpu import Gpu
from ..problems.jobs import Problem
from ..runtime.device import current_device
from .measurements import Measurement
from .random_products import bytes_of, random_products
from .tile_trials import TileTrial, measured
from .workload import WorkloadInputs

FEWEST_BYTES = 1 << 20
"""Below this every tile takes about as long as its launch."""
_FAVOURITES, _MOST_SLOWDOWN = 4, 2.5


def trials(inputs: WorkloadInputs, gpu: Gpu) -> Iterator[TileTrial]:
    """Each has the model's best thin choices, some others, and the best tensor-core tile unless that is far slower."""
    random = np.random.default_rng(inputs.seed)
    for shape, dtype in random_products(random):
        problem = shape.lowered(dtype).problem
        assert isinstance(problem, Problem)
        if bytes_of(shape, dtype) >= FEWEST_BYTES and may_gain_from_thin_kernels(problem):
            ranked = list((planner := planner_for(problem, gpu)).ranked())
            thin = [entry for entry in ranked if is_thin(entry[0].tile)]
            rest = [entry for entry in thin[_FAVOURITES:] if entry[1] < _MOST_SLOWDOWN * thin[0][1]]
            tiled = [entry for entry in ranked if not is_thin(entry[0].tile) and entry[1] < 4 * thin[0][1]]
            others = [rest[i] for i in random.permutation(len(rest))[: inputs.extra_tiles]]
            details = {"shape": vars(shape), "dtype": dtype}
            yield TileTrial(
                f"{dtype} {shape}", problem, planner, dict(thin[:_FAVOURITES] + others + tiled[:1]), details
            )


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    device = current_device()
    return measured(list(itertools.islice(trials(inputs, device.gpu), inputs.problems)), device)
