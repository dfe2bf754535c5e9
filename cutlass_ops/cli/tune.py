"""Profile shapes on this GPU and store the results. Shapes that are stored already are skipped."""

import argparse

from ..benchmarks.shape_tuning import tune_shape
from . import shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shapes.add_arguments(parser)
    parser.add_argument("--again", action="store_true", help="measure stored shapes too")


def run(options: argparse.Namespace) -> int:
    for shape, origin in shapes.chosen(options):
        with shapes.located(origin):
            print(tune_shape(shape, shapes.dtype(options), shapes.hint(options), options.again), flush=True)
    return 0
