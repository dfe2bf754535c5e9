"""The `random-tiles` suite: each family's tiles on random products. scripts/fit_random_tiles.py reads its JSON."""

import collections
import itertools
from collections.abc import Iterator

import numpy as np

from ..kernels.sm80.tile import suffix_in
from ..kernels.thin.tile import is_thin
from ..planning.planners import planner_for
from ..problems.gpu import Gpu
from ..problems.jobs import Problem
from ..runtime.device import current_device
from .measurements import Measurement
from .random_products import bytes_of, random_products
from .tile_trials import TileTrial, measured
from .workload import WorkloadInputs

FEWEST_BYTES = 1 << 20
"""Below this every tile takes about as long as its launch."""
_FAVOURITES, _MOST_SLOWDOWN = 2, 2.5


def trials(inputs: WorkloadInputs, gpu: Gpu) -> Iterator[TileTrial]:
    """Each has the model's best choices in each family and arithmetic, and some others, unless they are far slower."""
    random = np.random.default_rng(inputs.seed)
    for shape, dtype in random_products(np.random.default_rng(inputs.seed)):
        problem = shape.lowered(dtype).problem
        assert isinstance(problem, Problem)
        if bytes_of(shape, dtype) < FEWEST_BYTES:
            continue
        ranked = dict((planner := planner_for(problem, gpu)).ranked())
        limit, families = _MOST_SLOWDOWN * min(ranked.values()), collections.defaultdict(list)
        for choice in (own for own, time in ranked.items() if time < limit):
            families[is_thin(choice.tile), suffix_in(choice.tile)].append(choice)
        chosen = [choice for own in families.values() for choice in own[:_FAVOURITES]]
        hopper = False, ""  # whose model has a suite of its own
        rest = [choice for family, own in families.items() if family != hopper for choice in own[_FAVOURITES:]]
        weights = np.array([ranked[choice] ** -4.0 for choice in rest])
        chosen += [rest[i] for i in np.argsort(random.exponential(size=len(rest)) / weights)[: inputs.extra_tiles]]
        estimates = {choice: ranked[choice] for choice in chosen}
        yield TileTrial(f"{dtype} {shape}", problem, planner, estimates, {"shape": vars(shape), "dtype": dtype})


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    device = current_device()
    return measured(list(itertools.islice(trials(inputs, device.gpu), inputs.problems)), device)
