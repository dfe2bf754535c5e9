"""Times this library's convolutions and torch's side by side. docs/performance.md gives the method."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

from .. import conv2d, conv_grad_input, conv_grad_weight, explain
from ..ops import conv
from ..problems import dtypes
from ..tuning.hints import Hint
from .gemm_benchmark import failures_explained
from .layer import Layer
from .measurements import Measurement
from .results import ShapeResult
from .shape import dtype_and_precision
from .timing import Candidate, gpu_microseconds, host_microseconds, set_count

_DTYPES = ("float16", "bfloat16", "float32", "float64")
_MOST_CHECKED_FLOPS = 2e10
"""Limits how many images of a forward pass or an input gradient are checked in float64."""


class ConvComparison:
    """Sets of one layer's tensors, and the same pass over them by this library and by torch."""

    def __init__(self, layer: Layer, dtype: str, hint: Hint | None = None) -> None:
        name, self._precision = dtype_and_precision(dtype)
        if name not in _DTYPES:
            raise ValueError(f"convolutions are compared only in {', '.join(_DTYPES)}, tf32 and fma")
        self._layer, self._hint, self.item_size = layer, hint, dtypes.BY_NAME[name].size
        self._forward, self._theirs = (getattr(own, f"conv{len(layer.sides)}d") for own in (conv, functional))
        unread = {"grad_input": 0, "grad_weight": 1}.get(layer.which_pass, 2)

        def random(shape: tuple[int, ...]) -> Any:
            return torch.empty_permuted(shape, layer.order, dtype=getattr(torch, name), device="cuda").normal_()

        read_bytes = self.item_size * sum(math.prod(shape) for i, shape in enumerate(layer.shapes) if i != unread)
        placeholder = random(layer.shapes[unread])
        self.sets = [
            [placeholder if i == unread else random(shape) for i, shape in enumerate(layer.shapes)]
            for _ in range(set_count(read_bytes))
        ]
        self._bias = torch.randn(layer.outputs, dtype=getattr(torch, name), device="cuda")

    @contextlib.contextmanager
    def cudnn_benchmark_mode(self) -> Iterator[None]:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=self._precision == "tf32"):
            yield

    def ours(
        self, x: Any, w: Any, y: Any, run: Callable[..., Any] = lambda op, *args, **more: op(*args, **more)
    ) -> Any:
        layer, keywords = self._layer, {"precision": self._precision, "hint": self._hint}
        if layer.which_pass == "grad_input":
            return run(conv_grad_input, x.shape, w, y, *layer.geometry, **keywords)
        if layer.which_pass == "grad_weight":
            return run(conv_grad_weight, x, w.shape, y, *layer.geometry, **keywords)
        if layer.which_pass == "fused":
            return run(self._forward, x, w, self._bias, *layer.geometry, activation="relu", **keywords)
        return run(self._forward, x, w, None, *layer.geometry, **keywords)

    def peer(self, x: Any, w: Any, y: Any) -> Any:
        which, (*steps, groups) = self._layer.which_pass, self._layer.geometry
        if which == "forward":
            return self._theirs(x, w, None, *steps, groups)
        if which == "fused":
            return self._theirs(x, w, self._bias.to(x.dtype), *steps, groups).relu_()
        wanted = [which == "grad_input", which == "grad_weight", False]
        return torch.ops.aten.convolution_backward(y, x, w, None, *steps, False, [0] * (x.ndim - 2), groups, wanted)[
            wanted.index(True)
        ]

    def is_right(self) -> bool:
        """Checks some images, or all of a weight gradient, against float64; and every element against torch's."""
        layer, (x, w, y) = self._layer, self.sets[0]
        result, of_filter = self.ours(x, w, y), layer.which_pass == "grad_weight"
        images = (
            slice(None) if of_filter else slice(-max(1, int(_MOST_CHECKED_FLOPS * layer.batch / layer.flops)), None)
        )
        with torch.backends.cudnn.flags(enabled=False):
            exact = self.peer(x[images].double(), w.double(), y[images].double())
        eps, typical = torch.finfo(result.dtype).eps, exact.square().mean().sqrt()
        accumulation = 2**-8 if self._precision == "tf32" else eps / 4 if self.item_size == 2 else 128 * eps
        accumulation *= 8 if self.item_size == 8 else 1  # one running sum, and a check that is no more exact
        near_exact = ((result[images] - exact).abs() <= eps * exact.abs() + accumulation * typical).all()
        # cuDNN may use Winograd's method or round partial sums, so this only shows that no part is amiss.
        return bool(near_exact and (result - self.peer(x, w, y)).abs().max() <= typical / 4)


def benchmark(layer: Layer, dtype: str, hint: Hint | None) -> ShapeResult:
    with failures_explained(layer, dtype):
        comparison = ConvComparison(layer, dtype, hint)
        with comparison.cudnn_benchmark_mode():
            is_right, sets = comparison.is_right(), comparison.sets
            candidates = {"ours": lambda i: comparison.ours(*sets[i]), "peer": lambda i: comparison.peer(*sets[i])}
            ours, peer = gpu_microseconds(candidates, len(sets)).values()
    x, w, y = sets[0]
    plan = comparison.ours(x, w, y, run=explain)
    aligned = layer.is_aligned(comparison.item_size)
    return ShapeResult(layer, aligned, ours, peer, is_right, str(plan.tile), plan.split_k, str(plan.chosen_by))


def measured(layer: Layer, dtype: str) -> Measurement:
    title = f"{layer}, dilation {layer.dilation[0]}, {layer.memory}, {dtype}"
    return Measurement.of_shape(benchmark(layer, dtype, None), title, "layers")


def warm_call_microseconds(dtype: str) -> dict[str, float]:
    """Host time of a warm call that allocates its result, on arrays whose addresses change every time."""
    comparison = ConvComparison(Layer.square(1, 14, 64, 64, 3), dtype)
    x, w, _ = zip(*comparison.sets * 3, strict=True)
    candidates: dict[str, Candidate] = {
        "ours": lambda i: conv2d(x[i], w[i], padding=1),
        "torch": lambda i: functional.conv2d(x[i], w[i], padding=1),
    }
    with comparison.cudnn_benchmark_mode():
        return host_microseconds(candidates, len(x))
