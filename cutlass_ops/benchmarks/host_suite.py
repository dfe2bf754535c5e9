"""The `host` suite: the time that Python and the launch take for a warm call, on problems too small to matter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from .. import conv2d, gemm, to_device
from .arrays import installed_cupy, is_close, random
from .measurements import OURS, Measurement
from .timing import Candidate, host_microseconds
from .workload import WorkloadInputs

SIDE, IMAGE_SIDE = 64, 14
SETS = 40
"""The calls in a burst, each on other addresses. With up to ten launches a call, the launch queue never fills."""


def _timed(title: str, candidates: dict[str, Candidate], is_right: bool) -> Measurement:
    return Measurement(title, "us", host_microseconds(candidates, SETS), is_right)


def _matrices() -> list[Any]:
    return [random(SIDE, SIDE) for _ in range(SETS)]


def _product() -> Measurement:
    a, b = _matrices(), _matrices()
    is_right = all(is_close(gemm(x, y), x.double() @ y.double()) for x, y in zip(a, b, strict=True))
    candidates: dict[str, Candidate] = {OURS: lambda i: gemm(a[i], b[i]), "torch": lambda i: a[i] @ b[i]}
    return _timed(f"product, {SIDE} x {SIDE} x {SIDE}", candidates, is_right)


def _convolution() -> Measurement:
    x, w = (
        [random(*shape).contiguous(memory_format=torch.channels_last) for _ in range(SETS)]
        for shape in ((1, SIDE, IMAGE_SIDE, IMAGE_SIDE), (SIDE, SIDE, 3, 3))
    )
    candidates: dict[str, Candidate] = {
        OURS: lambda i: conv2d(x[i], w[i], padding=1),
        "torch": lambda i: functional.conv2d(x[i], w[i], padding=1),
    }
    is_right = all(
        is_close(candidates[OURS](i), functional.conv2d(x[i].double(), w[i].double(), padding=1)) for i in range(SETS)
    )
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return _timed(f"convolution, {IMAGE_SIDE} x {IMAGE_SIDE}, {SIDE} channels, 3x3", candidates, is_right)


def _linear_layer() -> Measurement:
    shapes = (SIDE, SIDE), (SIDE, SIDE), (SIDE,)
    leaves = [tuple(random(*shape).requires_grad_() for shape in shapes) for _ in range(SETS)]
    upstream = _matrices()

    def ours(i: int) -> tuple[Any, ...]:
        x, w, bias = leaves[i]
        y = gemm(x, w.T, bias=bias)
        return y, *torch.autograd.grad(y, leaves[i], upstream[i])

    def peer(i: int) -> tuple[Any, ...]:
        x, w, bias = leaves[i]
        y = functional.linear(x, w, bias)
        return y, *torch.autograd.grad(y, leaves[i], upstream[i])

    def exact(i: int) -> tuple[Any, ...]:
        x, w, bias, dy = (tensor.detach().double() for tensor in (*leaves[i], upstream[i]))
        return x @ w.T + bias, dy @ w, dy.T @ x, dy.sum(0)

    is_right = all(is_close(*pair) for i in range(SETS) for pair in zip(ours(i), exact(i), strict=True))
    return _timed("linear layer with bias, forward + 3 gradients", {OURS: ours, "torch": peer}, is_right)


def _matches(result: np.ndarray, a: Any, b: Any) -> bool:
    return is_close(torch.tensor(result), (a.double() @ b.double()).cpu())


def _device_arrays() -> Measurement:
    a, b = _matrices(), _matrices()
    own_a, own_b = ([to_device(tensor.cpu().numpy()) for tensor in tensors] for tensors in (a, b))
    is_right = all(_matches(np.asarray(gemm(own_a[i], own_b[i])), a[i], b[i]) for i in range(SETS))
    candidates: dict[str, Candidate] = {
        OURS: lambda i: gemm(own_a[i], own_b[i]),
        "ours on tensors": lambda i: gemm(a[i], b[i]),
    }
    return _timed("product of DeviceArrays", candidates, is_right)


def _cupy_arrays(cupy: Any) -> Measurement:
    a, b = _matrices(), _matrices()
    own_a, own_b = ([cupy.asarray(tensor.cpu().numpy()) for tensor in tensors] for tensors in (a, b))
    is_right = all(_matches(cupy.asnumpy(gemm(own_a[i], own_b[i])), a[i], b[i]) for i in range(SETS))
    candidates: dict[str, Candidate] = {OURS: lambda i: gemm(own_a[i], own_b[i]), "CuPy": lambda i: own_a[i] @ own_b[i]}
    return _timed("product of CuPy arrays", candidates, is_right)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    yield _product()
    yield _convolution()
    yield _linear_layer()
    yield _device_arrays()
    if cupy := installed_cupy():
        yield _cupy_arrays(cupy)
