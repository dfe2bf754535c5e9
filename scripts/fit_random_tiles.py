"""Fits the thin family's cost model to the JSON of `cutlass-ops bench --suite random-tiles`. Needs no GPU.

It prints the constants, which belong in cutlass_ops/kernels/thin/cost.py.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.kernels.thin import cost, ranking
from cutlass_ops.kernels.thin.layout import Layout
from cutlass_ops.kernels.thin.tile import Tile, is_thin
from cutlass_ops.planning.thin import ThinPlanner
from cutlass_ops.problems.gpu import Gpu


class Timings:
    """Of the thin choices for one product."""

    def __init__(self, details: dict[str, Any]) -> None:
        self.gpu = Gpu(**{**details["gpu"], "capability": tuple(details["gpu"]["capability"])})
        problem = ThinPlanner(Shape(**details["shape"]).lowered(details["dtype"]).problem, self.gpu).readable
        self.layout, self.sizes = Layout.of(problem), problem.sizes
        thin = [timing for timing in details["timings"] if is_thin(timing[0])]
        self.choices = [(Tile.parse(tile), split_k) for tile, split_k, _ in thin]
        self.measured = np.array([time for *_, time in thin])

    def predicted(self, constants: cost.Constants) -> np.ndarray:
        return ranking.estimates(self.layout, self.choices, self.sizes, self.gpu, constants)


def report(products: list[Timings], constants: cost.Constants) -> str:
    regrets = [own.measured[own.predicted(constants).argmin()] / own.measured.min() for own in products]
    errors = np.concatenate([np.abs(np.log(own.predicted(constants) / own.measured)) for own in products])
    return (
        f"{len(products)} problems, median error of a prediction {np.median(errors):.1%}; the model's pick over the "
        f"fastest: geometric mean {np.exp(np.log(regrets).mean()):.3f}, worst {max(regrets):.3f}"
    )


def fit(products: list[Timings]) -> cost.Constants:
    """Tiles near the best count most, since only they are ever chosen."""
    first = np.log(cost.CONSTANTS)

    def residuals(logs: np.ndarray) -> np.ndarray:
        constants = cost.Constants(*np.exp(logs))
        errors = (
            np.log(own.predicted(constants) / own.measured) * own.measured.min() / own.measured for own in products
        )
        return np.concatenate([*errors, 0.1 * (logs - first)])

    logs = least_squares(residuals, first, loss="soft_l1", f_scale=0.1, max_nfev=15).x
    return cost.Constants(*(float(f"{value:.3g}") for value in np.exp(logs)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", type=Path)
    document = json.loads(parser.parse_args().timings.read_text())
    if document.get("suite") != "random-tiles":
        raise SystemExit("the file is not from cutlass-ops bench --suite random-tiles")
    products = [Timings(row["details"]) for row in document["results"]]
    print("now:", report(products, cost.CONSTANTS))
    print("fitted:", report(products, fitted := fit(products)))
    print(fitted)


if __name__ == "__main__":
    main()
