"""Times many tiles on random problems, to fit or to check the cost model. Needs a GPU.

python scripts/measure_tiles.py --seed 1 --problems 300 timings.jsonl
"""

import argparse
import dataclasses
import itertools
import json
import statistics
from pathlib import Path

import numpy as np

from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.kernels.program import Planner
from cutlass_ops.planning.planners import planner_for
from cutlass_ops.planning.tuning_harness import scratch_harness
from cutlass_ops.problems.jobs import Problem
from cutlass_ops.runtime.device import current_device
from cutlass_ops.runtime.jit import kernel_cache
from cutlass_ops.tuning.choice import Choice
from cutlass_ops.tuning.profiler import FAVOURITES

# How often each kind of problem is drawn, and the ranges of its batch, m, n and k.
KINDS = (
    (0.30, ((1, 1), (1, 256), (256, 32768), (128, 32768))),
    (0.36, ((1, 1), (128, 16384), (128, 16384), (64, 16384))),
    (0.10, ((1, 1), (2048, 65536), (512, 16384), (512, 8192))),
    (0.08, ((1, 1), (8, 1024), (32, 1024), (8192, 1000000))),
    (0.08, ((1, 1), (16384, 1000000), (16, 1024), (16, 1024))),
    (0.08, ((2, 2048), (16, 2048), (32, 2048), (32, 2048))),
)
LAYOUTS = ((0.46, ("row", "row")), (0.44, ("row", "column")), (0.10, ("column", "row")))
MISALIGNED_SHARE, FUSED_SHARE = 0.08, 0.03
MOST_FLOPS, MOST_ELEMENTS = 1.5e12, 5e8
MICROSECONDS_PER_SAMPLE, ROUNDS = 300, 3


def weighted(random: np.random.Generator, options: tuple) -> tuple:
    return options[random.choice(len(options), p=[share for share, _ in options])][1]


def draw_shape(random: np.random.Generator, misaligned_share: float = MISALIGNED_SHARE) -> Shape:
    ranges, unit = weighted(random, KINDS), 1 if random.random() < misaligned_share else random.choice([8, 64, 256])
    while True:
        batch, *sizes = (round(np.exp(random.uniform(*np.log(ends)))) for ends in ranges)
        units = [int(unit if size > 2 * unit else min(unit, 8)) for size in sizes]
        m, n, k = (size + -size % multiple for size, multiple in zip(sizes, units, strict=True))
        shape = Shape(m, n, k, *weighted(random, LAYOUTS), batch)
        if shape.flops <= MOST_FLOPS and batch * (m * k + n * k + m * n) <= MOST_ELEMENTS:
            return shape


def problem_of(shape: Shape, fused: bool) -> Problem:
    problem = shape.lowered("bfloat16").problem
    if not fused:
        return problem
    c = dataclasses.replace(problem.out, name="c", slot=2)
    return dataclasses.replace(problem, epilogue=dataclasses.replace(problem.epilogue, c=c))


def candidates(planner: Planner, outsiders: int, random: np.random.Generator) -> dict[Choice, float]:
    """The model's favourites, and some that it thinks less of, so that its mistakes show."""
    ranked = list(itertools.islice(planner.ranked(), 250))
    rest = [entry for entry in ranked[FAVOURITES:] if entry[1] < 2 * ranked[0][1]]
    chosen = ranked[:FAVOURITES] + [rest[i] for i in random.permutation(len(rest))[:outsiders]]
    return dict(chosen[i] for i in random.permutation(len(chosen)))  # so that clock drift favours none


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--problems", type=int, default=300)
    parser.add_argument("--outsiders", type=int, default=16)
    parser.add_argument("--misaligned", type=float, default=MISALIGNED_SHARE, help="their share of the problems")
    parser.add_argument("output", type=Path)
    options = parser.parse_args()

    random, device = np.random.default_rng(options.seed), current_device()
    drawn = [
        (draw_shape(random, options.misaligned), bool(random.random() < FUSED_SHARE)) for _ in range(options.problems)
    ]
    problems = [problem_of(*entry) for entry in drawn]
    planners = [planner_for(problem, device.gpu) for problem in problems]
    fields = [candidates(planner, options.outsiders, random) for planner in planners]
    for i, (shape, fused) in enumerate(drawn):
        if fused or not shape.is_aligned(2):  # these share few kernels, so compiling would take most of the time
            fields[i] = dict(itertools.islice(fields[i].items(), FAVOURITES))
    programs = (planner.build(choice) for planner, field in zip(planners, fields, strict=True) for choice in field)
    sources = {launch.kernel.source for program in programs for launch in program.launches}
    print(f"{len(sources)} kernels", flush=True)
    kernel_cache.compile_missing(sources)

    with options.output.open("w") as output:
        for (shape, fused), problem, planner, field in zip(drawn, problems, planners, fields, strict=True):
            calls = int(np.clip(MICROSECONDS_PER_SAMPLE / min(field.values()), 1, 24))
            with scratch_harness(problem, planner, device) as harness:
                harness.prepare(list(field), lambda done, total: None)
                medians = map(statistics.median, zip(*harness.measure(list(field), calls, ROUNDS), strict=True))
            timings = [[*choice, round(time, 3)] for choice, time in zip(field, medians, strict=True)]
            line = {"gpu": vars(device.gpu), "shape": vars(shape), "fused": fused, "timings": timings}
            print(json.dumps(line), file=output, flush=True)


if __name__ == "__main__":
    main()
