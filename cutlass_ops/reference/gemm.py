"""Computes a lowered product in host memory, through the same addresses and strides as the kernels."""

import ctypes
from collections.abc import Sequence

import numpy as np

from ..problem import Operand, Problem
from .epilogue import finish


def _view(operand: Operand, addresses: Sequence[int]) -> np.ndarray:
    span = operand.span
    if not span:
        return np.empty(operand.shape, operand.dtype.numpy)
    memory = (ctypes.c_char * len(span)).from_address(addresses[operand.slot] + operand.offset + span.start)
    return np.ndarray(operand.shape, operand.dtype.numpy, memoryview(memory), -span.start, operand.strides)


def run(problem: Problem, addresses: Sequence[int], scalars: Sequence[float]) -> None:
    def widened(operand: Operand) -> np.ndarray:
        distinct = tuple(slice(None if stride else 1) for stride in operand.strides)
        return np.broadcast_to(_view(operand, addresses)[distinct].astype(np.float32), operand.shape)

    epilogue = problem.epilogue
    c, bias = (widened(addend) if addend else None for addend in (epilogue.c, epilogue.bias))
    alpha, beta = scalars
    with np.errstate(all="ignore"):  # inf and NaN pass through in silence, as on the GPU
        product = widened(problem.a) @ widened(problem.b)
        _view(problem.out, addresses)[...] = finish(product, c, bias, alpha, beta, epilogue.activation)
