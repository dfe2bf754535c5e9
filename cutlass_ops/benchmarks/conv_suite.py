"""The `convolutions` suite: the passes, memory formats and dtypes of the manual's table, beside cuDNN.

One process measures them all, so that cuDNN searches each layer's algorithms only once.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from .conv_benchmark import benchmark
from .layer import Layer
from .measurements import Measurement
from .shape_tuning import tune_shape
from .suites import shapes_of
from .workload import WorkloadInputs

_FILE = "file"
_PASSES = ("forward", "grad_input", "grad_weight")


class _Variant(NamedTuple):
    """One way to run a list of layers. `source` names a suite, or is `_FILE` for the layers of `--shapes`."""

    source: str
    which_pass: str = "forward"
    memory: str = "channels_last"
    dtype: str = "bfloat16"
    also_tuned: bool = False


_VARIANTS = (
    *(_Variant(_FILE, which, also_tuned=True) for which in _PASSES),
    _Variant(_FILE, memory="channels_first"),
    _Variant("resnet50", also_tuned=True),
    _Variant("resnet50", "fused"),
    _Variant("resnet50", memory="channels_first"),
    _Variant("resnet50", dtype="float32"),
    *(_Variant("depthwise", which) for which in _PASSES),
    _Variant("depthwise", memory="channels_first"),
    _Variant("unusual"),
)


def _rows(variant: _Variant, inputs: WorkloadInputs, tune: bool) -> Iterator[Measurement]:
    listed = inputs.layers if variant.source == _FILE else shapes_of(variant.source)
    layers = [
        replace(layer, which_pass=variant.which_pass, memory=variant.memory)
        for layer in listed
        if isinstance(layer, Layer)
    ]
    for layer in layers if tune else ():
        tune_shape(layer, variant.dtype)
    group = f"{variant.source} {variant.which_pass} {variant.memory} {variant.dtype}" + " tuned" * tune
    for layer in layers:
        yield Measurement.of_shape(benchmark(layer, variant.dtype, None), str(layer), group)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    for variant in _VARIANTS:
        yield from _rows(variant, inputs, tune=False)
    for variant in _VARIANTS:  # last, since later calls use what tuning stores
        if inputs.tune and variant.also_tuned:
            yield from _rows(variant, inputs, tune=True)
