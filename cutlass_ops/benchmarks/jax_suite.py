"""The `jax` suite: a jitted float32 training step of a perceptron, beside XLA at precision="highest"."""

import functools
import importlib.util
import time
from collections.abc import Callable, Iterator
from typing import Any

from .. import gemm
from .measurements import OURS, Measurement
from .timing import interleaved_medians
from .workload import WorkloadInputs

SIZES = (8192, 4096), (4096, 2048), (1024, 1024)
"""Rows in a batch, and the width of the layers."""
_LAYERS, _STEPS, _ROUNDS = 4, 5, 7


def _training(rows: int, width: int) -> Measurement:
    import jax
    from jax import numpy as jnp

    def step_with(layer: Callable[..., Any]) -> Callable[..., Any]:
        def loss(layers: Any, x: Any) -> Any:
            return jnp.square(functools.reduce(lambda y, own: layer(y, *own), layers, x) - x).mean()

        @jax.jit
        def step(layers: Any, x: Any) -> Any:
            value, gradients = jax.value_and_grad(loss)(layers, x)
            return jax.tree.map(lambda own, gradient: own - gradient, layers, gradients), value

        return step

    steps = {
        OURS: step_with(lambda x, weight, bias: gemm(x, weight, bias=bias, activation="relu")),
        "XLA": step_with(lambda x, weight, bias: jax.nn.relu(jnp.matmul(x, weight, precision="highest") + bias)),
    }
    key, *keys = jax.random.split(jax.random.key(0), 1 + _LAYERS)
    first = [(jax.random.normal(own, (width, width)) * (2 / width) ** 0.5, jnp.zeros(width)) for own in keys]
    x, losses = jax.random.normal(key, (rows, width)), {}

    def sample(name: str) -> float:
        started, layers = time.perf_counter(), first
        for _ in range(_STEPS):
            layers, losses[name] = steps[name](layers, x)
        jax.block_until_ready(layers)
        return 1e3 * (time.perf_counter() - started) / _STEPS

    times = interleaved_medians(list(steps), sample, _ROUNDS)
    is_right = bool(jnp.isclose(losses[OURS], losses["XLA"], rtol=1e-4))
    return Measurement(f"{_LAYERS} layers of {width}, batch {rows}", "ms", times, is_right, "float32")


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    if not importlib.util.find_spec("jax"):
        raise ValueError('this suite needs JAX: pip install "jax[cuda13]"')
    return (_training(*sizes) for sizes in SIZES)
