"""The memory that the reference back end's epilogue takes."""

import tracemalloc

import numpy as np
import pytest

import cutlass_ops as co
from cutlass_ops import settings


def peak_bytes(activation):
    a = np.ones((1024, 4), np.float32)
    co.gemm(a, a.T, activation=activation)  # imports and plans
    tracemalloc.start()
    try:
        co.gemm(a, a.T, activation=activation)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "silu", "sigmoid", "leaky_relu"])
def test_each_activation_takes_about_as_much_as_relu(monkeypatch, activation):
    monkeypatch.setenv(settings.BACKEND, "reference")
    assert peak_bytes(activation) < 1.1 * peak_bytes("relu")
