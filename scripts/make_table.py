"""Tunes a grid of powers of two on this GPU, and writes the result as a shipped table.

python scripts/make_table.py tuning/tables/h100.json
"""

import argparse
import dataclasses
import itertools
from pathlib import Path

from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.cli import outputs
from cutlass_ops.planning.planners import planner_for
from cutlass_ops.planning.tuning_harness import scratch_harness
from cutlass_ops.runtime.device import current_device
from cutlass_ops.tuning import profiler, records

ROWS, WIDTHS = (8, 16, 32, 64, 128, 256, 512, 1024), (1024, 2048, 4096, 8192)
"""The grid's m, and its n and k. With more rows the cost model is as good as a measurement."""

KEPT_TIMINGS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    outputs.check_writable(output)
    device, table = current_device(), []
    for m, n, k, layout in itertools.product(ROWS, WIDTHS, WIDTHS, ("row", "column")):
        shape = Shape(m, n, k, b_layout=layout)
        problem = shape.lowered("bfloat16").problem
        planner = planner_for(problem, device.gpu)
        with scratch_harness(problem, planner, device) as harness:
            timings = tuple(profiler.measure(planner, harness, None)[:KEPT_TIMINGS])
        record = records.Record(records.gpu_key(device.gpu), planner.kind, planner.sizes, timings)
        # The two 16-bit types run the same instructions at the same speed.
        table += [
            record,
            dataclasses.replace(record, kind=planner_for(shape.lowered("float16").problem, device.gpu).kind),
        ]
    outputs.write(output, records.dump(table))


if __name__ == "__main__":
    main()
