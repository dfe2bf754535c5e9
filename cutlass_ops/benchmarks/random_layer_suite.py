"""The `random-layers` suite: a hunt for cliffs among random convolutions, with the worst first."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .conv_benchmark import measured
from .layer import MEMORY_ORDERS, Layer
from .measurements import Measurement
from .workload import WorkloadInputs

_DTYPES = "bfloat16", "bfloat16", "float16", "float32", "float32", "float64"
_ELEMENTS, _MOST_FLOPS = range(1 << 16, 1 << 25), 2e10


def _layer(random: np.random.Generator) -> Layer:
    def pick(*options: Any) -> Any:
        return options[random.integers(len(options))]

    def up_to(most: int) -> int:
        return int(most ** random.random())

    def channels() -> int:
        count = up_to(1024)
        return pick(count, count + -count % 8, 1 << count.bit_length())

    axes = pick(1, 2, 2, 3)
    taps = pick(1, 3, 3, up_to((256, 16, 6)[axes - 1]))
    stride, dilation = pick((1, 1), (1, 1), (1, 1), (2, 1), (up_to(taps + 1), 1), (1, up_to(16)))
    group_size = pick(1, 1, 4, 8, 24)
    inputs, outputs, groups = pick(
        *[(channels(), channels(), 1)] * 2, (group_size, group_size, up_to(1024 // group_size))
    )
    sides = tuple(4 * up_to((16384, 128, 24)[axes - 1]) for _ in range(axes))
    all_taps, strides, padding, dilations = ((own,) * axes for own in (taps, stride, dilation * (taps // 2), dilation))
    layer = Layer(up_to(128), sides, groups * inputs, groups * outputs, all_taps, strides, padding, dilations, groups)
    return replace(layer, which_pass=pick("forward", "grad_input", "grad_weight"), memory=pick(*MEMORY_ORDERS))


def drawn(seed: int) -> Iterator[tuple[Layer, str]]:
    """Layers with their dtypes, without end. Sizes are drawn on a log scale."""
    random = np.random.default_rng(seed)
    while True:
        layer = _layer(random)
        if max(map(math.prod, layer.shapes)) in _ELEMENTS and layer.flops <= _MOST_FLOPS:
            yield layer, _DTYPES[random.integers(len(_DTYPES))]


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    rows = itertools.starmap(measured, itertools.islice(drawn(inputs.seed), inputs.problems))
    yield from sorted(rows, key=lambda row: row.ratio or np.inf)
