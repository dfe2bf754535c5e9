"""The `epilogues` suite: products with a fused epilogue, beside torch's fastest way to the same result."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

from .. import gemm
from .arrays import is_close
from .gemm_benchmark import operands
from .measurements import OURS, Measurement
from .peers import GemmComparison
from .shape import Shape
from .timing import gpu_microseconds
from .workload import WorkloadInputs

SHAPES = tuple(Shape(4096, 4096, k, b_layout="column") for k in (1024, 4096))


def _rows(shape: Shape, dtype: str) -> Iterator[Measurement]:
    a, b, out = operands(shape, GemmComparison(dtype))
    bias, c = torch.randn_like(out[0]), torch.randn_like(out)
    product = a[0].double() @ b[0].double()
    biased = product + bias

    def row(title: str, exact: Any, peer: Callable[[Any, Any], Any], **keywords: Any) -> Measurement:
        is_right = is_close(gemm(a[0], b[0], **keywords), exact)
        times = gpu_microseconds(
            {OURS: lambda i: gemm(a[i], b[i], **keywords), "torch": lambda i: peer(a[i], b[i])}, len(a)
        )
        return Measurement(f"{shape}, {title}", "us", times, is_right)

    yield row("no epilogue", product, torch.matmul)
    peers: dict[str, tuple[Any, Callable[[Any, Any], Any]]] = {
        "relu": (biased.relu(), lambda x, y: torch._addmm_activation(bias, x, y)),
        "gelu": (functional.gelu(biased), lambda x, y: functional.gelu(torch.addmm(bias, x, y))),
        "gelu_tanh": (
            functional.gelu(biased, approximate="tanh"),
            lambda x, y: torch._addmm_activation(bias, x, y, use_gelu=True),
        ),
    }
    for activation, (exact, peer) in peers.items():
        yield row(f"bias and {activation}", exact, peer, bias=bias, activation=activation)
    yield row("c", product + c, lambda x, y: torch.addmm(c, x, y), c=c)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    for shape in SHAPES:
        yield from _rows(shape, inputs.dtype)
