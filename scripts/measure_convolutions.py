"""Prints the convolutions' speed beside cuDNN, for the manual. Needs a GPU, torch and an empty tuning store.

One process measures everything, so that cuDNN searches each layer once.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cutlass_ops.benchmarks import results
from cutlass_ops.benchmarks.shape_file import read_shapes
from cutlass_ops.cli.shapes import SUITES
from cutlass_ops.cli.tune import tune_shape
from cutlass_ops.runtime.device import current_device


class Row(NamedTuple):
    suite: str
    which_pass: str = "forward"
    memory: str = "channels_last"
    dtype: str = "bfloat16"
    also_tuned: bool = False


_PASSES = ("forward", "grad_input", "grad_weight")
ROWS = (
    *(Row("file", which, also_tuned=True) for which in _PASSES),
    Row("file", memory="channels_first"),
    Row("resnet50", also_tuned=True),
    Row("resnet50", "fused"),
    Row("resnet50", memory="channels_first"),
    Row("resnet50", dtype="float32"),
    *(Row("depthwise", which) for which in _PASSES),
    Row("depthwise", memory="channels_first"),
    Row("unusual"),
)


def tables(file: Path | None) -> Iterator[tuple[Row, Sequence[Any]]]:
    suites = {**SUITES, "file": read_shapes(file) if file else []}
    for row in ROWS:
        if layers := [replace(layer, which_pass=row.which_pass, memory=row.memory) for layer in suites[row.suite]]:
            yield row, layers


def main() -> None:
    from cutlass_ops.benchmarks import conv_benchmark

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", help="further layers, such as DeepBench's")
    chosen = list(tables(parser.parse_args().file))
    print("host time of a warm call, us:", conv_benchmark.host_microseconds("bfloat16"))
    for tuned in (False, True):
        for row, layers in chosen:
            if tuned and not row.also_tuned:
                continue
            for layer in layers if tuned else ():
                tune_shape(layer, row.dtype, None, current_device())
            found = [conv_benchmark.benchmark(layer, row.dtype, None) for layer in layers]
            print(f"\n== {' '.join(row[:4])}, {'tuned' if tuned else 'untuned'}\n{results.as_text(found)}", flush=True)


if __name__ == "__main__":
    main()
