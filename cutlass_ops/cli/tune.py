"""Profile shapes on this GPU and store the results. Shapes that are stored already are skipped."""

import argparse
import time

from ..benchmarks.layer import Layer
from ..benchmarks.shape import Shape
from ..planning import plan
from ..runtime.device import Device, current_device
from ..tuning.hints import Hint
from . import shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shapes.add_arguments(parser)
    parser.add_argument("--again", action="store_true", help="measure stored shapes too")


def tune_shape(shape: Shape | Layer, dtype: str, hint: Hint | None, device: Device, again: bool = False) -> str:
    lowered, start = shape.lowered(dtype, hint), time.perf_counter()
    is_needed = again or not plan.is_tuned(lowered.problem, device.gpu)
    if is_needed:
        plan.tune(lowered.problem, device, hint)
    selection = plan.make_plan(lowered.problem, device.gpu, lowered.request).selection
    if selection is None or selection.chosen_by != "measurement":
        raise ValueError(f"{shape} could not be tuned")
    took = f"tuned in {time.perf_counter() - start:.1f} s" if is_needed else "stored already"
    return f"{shape}: tile {selection.choice.tile}, split_k {selection.choice.split_k} ({took})"


def run(options: argparse.Namespace) -> int:
    for shape in shapes.chosen(options):
        print(tune_shape(shape, options.dtype, shapes.hint(options), current_device(), options.again), flush=True)
    return 0
