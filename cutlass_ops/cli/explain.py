"""Say which kernel a product or a convolution would run, and why. Needs no GPU."""

import argparse

from ..diagnostics.explanation import Explanation, gpu_for
from ..planning.plan import outline
from . import shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shapes.add_arguments(parser)
    parser.add_argument("--arch", help="such as sm_90 (default: this machine's GPU, or else an H100)")
    parser.add_argument("--tile", help="pin the tile")
    parser.add_argument("--split-k", type=shapes.positive, help="pin the split")
    parser.add_argument("--source", action="store_true", help="also print the kernel's source")


def run(options: argparse.Namespace) -> int:
    gpu, paragraphs = gpu_for(options.arch), []
    for shape, origin in shapes.chosen(options):
        with shapes.located(origin):
            lowered = shape.lowered(shapes.dtype(options), shapes.hint(options), options.tile, options.split_k)
            explanation = Explanation.of(outline(lowered.problem, gpu, lowered.request), gpu)
        paragraphs.append(f"{'problem':12} {shape}, {shapes.dtype(options)}\n{explanation}")
        if options.source:
            paragraphs.append(explanation.source)
    print("\n\n".join(paragraphs))
    return 0
