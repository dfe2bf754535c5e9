"""Fits the Hopper cost model to the JSON of `cutlass-ops bench --suite tiles`, or checks it on that. Needs no GPU.

python scripts/fit_cost_model.py fit timings.json ...
python scripts/fit_cost_model.py check other-timings.json
"""

import argparse
import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.benchmarks.tile_suite import problem_of
from cutlass_ops.cli import outputs
from cutlass_ops.kernels.arithmetic import Arithmetic
from cutlass_ops.kernels.sm90 import cost
from cutlass_ops.kernels.sm90.layout import Layout
from cutlass_ops.kernels.sm90.ranking import facts_and_splits
from cutlass_ops.problems.gpu import Gpu
from cutlass_ops.problems.jobs import Sizes
from cutlass_ops.tuning.choice import Choice

LEVEL_WEIGHT = 0.3
"""The weight of an error that all tiles of a problem share, which does not change which tile is chosen."""


def read_problems(path: Path) -> list[dict[str, Any]]:
    """The timed problems of the suite's JSON, or of a file with one on each line, as version 0.1 wrote them."""
    text = path.read_text()
    if text.startswith('{"gpu"'):
        return [json.loads(line) for line in text.splitlines()]
    if (document := json.loads(text)).get("suite") != "tiles":
        raise SystemExit(f"{path} is not from cutlass-ops bench --suite tiles")
    return [row["details"] for row in document["results"]]


class Sample:
    """All timings as flat arrays, so that one call of the model predicts them all."""

    def __init__(self, paths: list[Path]) -> None:
        self.lines = [line for path in paths for line in read_problems(path)]
        facts, splits, sizes, gpus = [], [], [], []
        for line in self.lines:
            gpu = Gpu(**{**line["gpu"], "capability": tuple(line["gpu"]["capability"])})
            problem = problem_of(Shape(**line["shape"]), line["fused"])
            layout = Layout.of(problem, Arithmetic(*problem.operand_types))
            own_facts, own_splits = facts_and_splits(
                layout, [Choice(tile, split_k) for tile, split_k, _ in line["timings"]]
            )
            facts.append(own_facts), splits.append(own_splits), sizes.append(problem.sizes), gpus.append(gpu)
        self.problem = np.repeat(np.arange(len(splits)), list(map(len, splits)))
        self.measured = np.array([time for line in self.lines for *_, time in line["timings"]])
        self.best = np.array([min(time for *_, time in line["timings"]) for line in self.lines])
        self.inputs = (
            {name: np.concatenate([own[name] for own in facts]) for name in facts[0]},
            np.concatenate(splits),
            Sizes(*np.array(sizes)[self.problem].T),
            Gpu(**{name: np.array([vars(gpu)[name] for gpu in gpus])[self.problem] for name in vars(gpus[0])}),
        )

    def errors(self, coefficients: SimpleNamespace) -> np.ndarray:
        return np.log(cost.microseconds(*self.inputs, coefficients) / self.measured)

    def regrets(self, coefficients: SimpleNamespace) -> np.ndarray:
        """For each problem, the time of the tile that the model picks over that of the fastest."""
        order = np.lexsort((cost.microseconds(*self.inputs, coefficients), self.problem))
        return self.measured[order[np.searchsorted(self.problem, np.arange(len(self.best)))]] / self.best


def fit(sample: Sample, start: SimpleNamespace) -> SimpleNamespace:
    """Fits positive coefficients. Tiles near the best count most, since only they are ever chosen."""
    names, first = list(vars(start)), np.log(np.maximum(list(vars(start).values()), 1e-4))
    weights = (sample.best[sample.problem] / sample.measured) ** 2.5

    def coefficients(logs: np.ndarray) -> SimpleNamespace:
        return SimpleNamespace(**dict(zip(names, np.exp(logs).tolist(), strict=True)))

    def residuals(logs: np.ndarray) -> np.ndarray:
        errors = sample.errors(coefficients(logs))
        levels = (np.bincount(sample.problem, errors * weights) / np.bincount(sample.problem, weights))[sample.problem]
        return np.concatenate([weights * (errors - (1 - LEVEL_WEIGHT) * levels), 0.02 * (logs - first)])

    return coefficients(least_squares(residuals, first, loss="soft_l1", f_scale=0.05, max_nfev=40).x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("fit", "check"))
    parser.add_argument("timings", nargs="+", type=Path)
    options = parser.parse_args()

    sample, coefficients = Sample(options.timings), cost.fitted_coefficients()
    if options.action == "fit":
        coefficients = fit(sample, coefficients)
        rounded = {name: float(f"{value:.4g}") for name, value in vars(coefficients).items()}
        outputs.write(cost.COEFFICIENTS_FILE, json.dumps(rounded, indent=1).encode() + b"\n")
    regrets, errors = sample.regrets(coefficients), np.abs(sample.errors(coefficients))
    print(f"{len(regrets)} problems, {len(errors)} timings, median error of a prediction {np.median(errors):.1%}")
    print(
        f"the model's pick over the fastest: geometric mean {np.exp(np.log(regrets).mean()):.3f}, "
        f"90th percentile {np.percentile(regrets, 90):.3f}, worst {regrets.max():.3f}"
    )


if __name__ == "__main__":
    main()
