"""Fits the thin and portable cost models to the JSON of `cutlass-ops bench --suite random-tiles`. Needs no GPU.

It prints their constants, which belong in cost.py of cutlass_ops/kernels/thin and of cutlass_ops/kernels/sm80.
"""

import argparse
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.kernels.sm80 import cost as portable_cost
from cutlass_ops.kernels.sm80.tile import suffix_in
from cutlass_ops.kernels.thin import cost as thin_cost
from cutlass_ops.kernels.thin.tile import is_thin
from cutlass_ops.planning import rivals
from cutlass_ops.planning.planners import planner_for
from cutlass_ops.problems.gpu import Gpu
from cutlass_ops.tuning.choice import Choice


class Timings:
    """Of some choices for one product."""

    def __init__(self, details: dict[str, Any], is_wanted: Callable[[str], Any] = bool) -> None:
        gpu = Gpu(**{**details["gpu"], "capability": tuple(details["gpu"]["capability"])})
        self.planner = planner_for(Shape(**details["shape"]).lowered(details["dtype"]).problem, gpu)
        timings = {Choice(tile, split_k): time for tile, split_k, time in details["timings"]}
        self.choices = [choice for choice in timings if is_wanted(choice.tile)]
        self.measured, self.fastest = np.array([timings[choice] for choice in self.choices]), min(timings.values())

    def predicted(self) -> np.ndarray:
        return self.planner.estimate(self.choices, self.planner.sizes)


def report(products: list[Timings]) -> str:
    regrets = [own.measured[own.predicted().argmin()] / own.fastest for own in products]
    errors = np.concatenate([np.abs(np.log(own.predicted() / own.measured)) for own in products])
    return (
        f"{len(products)} problems, median error of a prediction {np.median(errors):.1%}; the model's pick over the "
        f"fastest: geometric mean {np.exp(np.log(regrets).mean()):.3f}, worst {max(regrets):.3f}"
    )


def fit(model: Any, name: str, products: list[Timings]) -> None:
    """Sets a module's constants, but for zeros. Tiles near the best count most, since only they are ever chosen."""
    given = getattr(model, name)
    fields = [field for field, value in given._asdict().items() if value]
    first = np.log([getattr(given, field) for field in fields])

    def assign(values: Iterable[float]) -> None:
        setattr(model, name, given._replace(**dict(zip(fields, values, strict=True))))

    def residuals(logs: np.ndarray) -> np.ndarray:
        assign(np.exp(logs))
        errors = (
            np.log(own.predicted() / own.measured) * own.fastest / own.measured for own in products if own.choices
        )
        return np.concatenate([*errors, 0.1 * (logs - first)])

    logs = least_squares(residuals, first, loss="soft_l1", f_scale=0.1, max_nfev=15).x
    assign(float(f"{value:.3g}") for value in np.exp(logs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", type=Path, nargs="+")
    documents = [json.loads(path.read_text()) for path in parser.parse_args().timings]
    if any(document.get("suite") != "random-tiles" for document in documents):
        raise SystemExit("a file is not from cutlass-ops bench --suite random-tiles")
    details = [row["details"] for document in documents for row in document["results"]]
    rivals.MARGIN = 1  # it is a preference, and no part of a prediction
    print("now:", report(products := list(map(Timings, details))))
    for model, name, is_own in (
        (thin_cost, "CONSTANTS", is_thin),
        (portable_cost, "CONSTANTS", lambda tile: suffix_in(tile) and "_tma" not in tile),
        (portable_cost, "TMA_CONSTANTS", lambda tile: "_tma" in tile),
    ):
        fit(model, name, [Timings(own, is_own) for own in details])
        print(model.__name__, name, getattr(model, name))
    print("fitted:", report(products))


if __name__ == "__main__":
    main()
