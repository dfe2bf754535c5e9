"""Computes a lowered product in host memory, through the same addresses and strides as the kernels."""

import ctypes
from collections.abc import Sequence

import numpy as np

from .. import dtypes
from ..dtypes import DType
from ..problem import Operand, Problem
from .epilogue import finish


def _view(operand: Operand, addresses: Sequence[int]) -> np.ndarray:
    span = operand.span
    if not span:
        return np.empty(operand.shape, operand.dtype.numpy)
    memory = (ctypes.c_char * len(span)).from_address(addresses[operand.slot] + operand.offset + span.start)
    return np.ndarray(operand.shape, operand.dtype.numpy, memoryview(memory), -span.start, operand.strides)


def run(problem: Problem, addresses: Sequence[int], scalars: Sequence[complex]) -> None:
    def read(operand: Operand, dtype: DType) -> np.ndarray:
        distinct = tuple(slice(None if stride else 1) for stride in operand.strides)
        return np.broadcast_to(_view(operand, addresses)[distinct].astype(dtype.numpy), operand.shape)

    sum_type = problem.sum_type
    value_type = dtypes.epilogue_type(sum_type, problem.out.dtype)
    with np.errstate(all="ignore"):  # inf and NaN pass through in silence, as on the GPU
        if sum_type.is_integer:  # float64 is exact here, and unlike integers has a fast product
            product = (read(problem.a, dtypes.float64) @ read(problem.b, dtypes.float64)).astype(np.int64)
        else:
            product = read(problem.a, sum_type) @ read(problem.b, sum_type)
        product = product.astype(sum_type.numpy, copy=False).astype(value_type.numpy, copy=False)
        terms = {name: read(term, value_type) for name, term in problem.epilogue.terms.items()}
        _view(problem.out, addresses)[...] = finish(product, terms, scalars, problem.epilogue)
