"""Computes lowered work in host memory, through the same addresses and strides as the kernels."""

import ctypes
from collections.abc import Sequence

import numpy as np

from .. import dtypes
from ..convolution import Convolution
from ..dtypes import DType
from ..problem import Operand, Work
from . import convolution
from .epilogue import finish


def _view(operand: Operand, addresses: Sequence[int]) -> np.ndarray:
    span = operand.span
    if not span:
        return np.empty(operand.shape, operand.dtype.numpy)
    memory = (ctypes.c_char * len(span)).from_address(addresses[operand.slot] + operand.offset + span.start)
    return np.ndarray(operand.shape, operand.dtype.numpy, memoryview(memory), -span.start, operand.strides)


def _finished(part: Work, addresses: Sequence[int], scalars: Sequence[complex]) -> np.ndarray:
    def read(operand: Operand, dtype: DType) -> np.ndarray:
        distinct = tuple(slice(None if stride else 1) for stride in operand.strides)
        return np.broadcast_to(_view(operand, addresses)[distinct].astype(dtype.numpy), operand.shape)

    sum_type = part.sum_type
    value_type = dtypes.epilogue_type(sum_type, part.out.dtype)
    # float64 is exact for integer factors, and unlike integers has a fast product.
    a, b = (read(factor, dtypes.float64 if sum_type.is_integer else sum_type) for factor in (part.a, part.b))
    product = convolution.sums(part, a, b) if isinstance(part, Convolution) else a @ b
    product = product.astype(np.int64) if sum_type.is_integer else product
    product = product.astype(sum_type.numpy, copy=False).astype(value_type.numpy, copy=False)
    terms = {name: read(term, value_type) for name, term in part.epilogue.terms.items()}
    return finish(product, terms, scalars, part.epilogue)


def run(work: Work, addresses: Sequence[int], scalars: Sequence[complex]) -> None:
    parts: Sequence[Work] = work.phases() if isinstance(work, Convolution) else [work]
    with np.errstate(all="ignore"):  # inf and NaN pass through in silence, as on the GPU
        results = [_finished(part, addresses, scalars) for part in parts]  # all of them first, as out may be an input
        for part, result in zip(parts, results, strict=True):
            _view(part.out, addresses)[...] = result
