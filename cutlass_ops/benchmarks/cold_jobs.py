"""The jobs of the `cold` suite. Run with a job's name and a package's, it prints one line of JSON for each figure."""

import functools
import json
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from .. import conv2d, gemm, wait_for_kernels
from .arrays import is_close, random
from .measurements import OURS

Row = tuple[str, str, float, bool | None]
"""A title, a unit, a figure, and whether the result was right."""

BATCH, SIDE, LONGEST, LENGTHS, WIDTH = 64, 2048, 4096, 60, 4096
_LAYERS = {"qkv": (3, 1), "out": (1, 1), "up": (4, 1), "down": (1, 4)}
"""The outputs and inputs of a transformer's layers, in units of its width."""
_STALL_SECONDS = 0.1


_random = functools.partial(random, dtype=torch.bfloat16)


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    torch.cuda.synchronize()
    start, result = time.perf_counter(), work()
    torch.cuda.synchronize()
    return result, time.perf_counter() - start


def _linear(x: Any, weight: Any, bias: Any, is_ours: bool, activation: str | None = None) -> Any:
    if is_ours:
        return gemm(x, weight.T, bias=bias, activation=activation)
    y = functional.linear(x, weight, bias)
    return getattr(functional, activation)(y) if activation else y


class _Unit(nn.Module):
    """A convolution and its batch norm."""

    def __init__(self, inputs: int, outputs: int, taps: int, stride: int, is_ours: bool) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False), nn.BatchNorm2d(outputs)
        self._convolve: Any = conv2d if is_ours else functional.conv2d

    def forward(self, x: Any) -> Any:
        return self.norm(self._convolve(x, self.conv.weight, None, self.conv.stride, self.conv.padding))


class _ResNet50(nn.Module):
    def __init__(self, is_ours: bool) -> None:
        super().__init__()
        self.stem, self.head, self.blocks = _Unit(3, 64, 7, 2, is_ours), nn.Linear(2048, 1000), nn.ModuleList()
        self._is_ours, inputs = is_ours, 64
        for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
            for index in range(count):
                stride = 2 if index == 0 and width > 64 else 1
                units = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
                units += [(inputs, 4 * width, 1, stride)] * (index == 0)
                self.blocks.append(nn.ModuleList(_Unit(*sizes, is_ours) for sizes in units))
                inputs = 4 * width

    def forward(self, x: Any) -> Any:
        x = functional.max_pool2d(self.stem(x).relu(), 3, 2, 1)
        for first, second, third, *shortcut in self.blocks:
            x = (third(second(first(x).relu()).relu()) + (shortcut[0](x) if shortcut else x)).relu()
        return _linear(x.mean((2, 3)), self.head.weight, self.head.bias, self._is_ours)


def _resnet(is_ours: bool) -> Iterator[Row]:
    """Its check is that the stand-ins' gradients have the same bits as the best kernels'."""
    model = _ResNet50(is_ours).to("cuda", memory_format=torch.channels_last)
    images = _random(BATCH, 3, 224, 224, dtype=torch.float32).to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (BATCH,), device="cuda")

    def gradients() -> Any:
        with torch.autocast("cuda", torch.bfloat16):
            loss = functional.cross_entropy(model(images), labels)
        return torch.autograd.grad(loss, list(model.parameters()))

    first, seconds = _timed(gradients)
    yield "ResNet-50, first step", "s", seconds, None
    if is_ours:
        yield "ResNet-50, second step", "ms", 1e3 * _timed(gradients)[1], None
        seconds, last = _timed(wait_for_kernels)[1], gradients()
        is_right = all(torch.equal(*pair) and pair[0].any() for pair in zip(first, last, strict=True))
        yield "ResNet-50, then until the best kernels arrive", "s", seconds, is_right


def _float32(is_ours: bool) -> Iterator[Row]:
    a, b = (_random(SIDE, SIDE, dtype=torch.float32) for _ in range(2))
    result, seconds = _timed(lambda: gemm(a, b) if is_ours else a @ b)
    yield "first float32 product", "s", seconds, is_close(result, a.double() @ b.double())


def _lengths(is_ours: bool) -> Iterator[Row]:
    """Three kinds of kernel: with a bias, with a bias and an activation, and bare."""
    weights = {name: _random(n * WIDTH, k * WIDTH) for name, (n, k) in _LAYERS.items()}
    x = _random(LONGEST, 4 * WIDTH)
    biases = {name: _random(len(weights[name])) for name in ("qkv", "up")}
    times, is_right = [], True
    for length in np.exp(np.random.default_rng(0).uniform(0, np.log(LONGEST), LENGTHS)).astype(int).tolist():
        for name, weight in weights.items():
            own = x[:length, : weight.shape[1]].contiguous(), weight, biases.get(name)
            activation = "gelu" if name == "up" else None
            result, seconds = _timed(functools.partial(_linear, *own, is_ours, activation))
            times.append(seconds)
            is_right &= is_close(result, _linear(*own, False, activation).double())
    yield f"4 layers at {LENGTHS} lengths", "s", sum(times), is_right
    yield (
        f"4 layers at {LENGTHS} lengths, over {_STALL_SECONDS} s",
        "calls",
        sum(t > _STALL_SECONDS for t in times),
        None,
    )


def _new_sizes(is_ours: bool) -> Iterator[Row]:
    """The host's time for each length once, in random order. The mean includes planning, and loading the kernels."""
    x, weight, times = _random(LONGEST, WIDTH), _random(WIDTH, WIDTH), []
    for length in (np.random.default_rng(0).permutation(LONGEST) + 1).tolist():
        rows, _ = x[:length], torch.cuda.synchronize()
        start = time.perf_counter()
        _linear(rows, weight, None, is_ours)
        times.append(1e6 * (time.perf_counter() - start))
    yield f"a new length, median of {LONGEST}", "us", float(np.median(times)), None
    yield f"a new length, mean of {LONGEST}", "us", float(np.mean(times)), None
    yield "a new length, median of the first 100", "us", float(np.median(times[:100])), None


JOBS = {"resnet": _resnet, "float32": _float32, "lengths": _lengths, "new sizes": _new_sizes}

if __name__ == "__main__":
    torch.manual_seed(0)
    for row in JOBS[sys.argv[1]](sys.argv[2] == OURS):
        print(json.dumps(row), flush=True)
    wait_for_kernels()  # or a worker would write into the cache while that is removed
