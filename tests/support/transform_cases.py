"""Calls for the frameworks' transforms, each beside the same computation in plain torch, which is their oracle."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

import cutlass_ops as co


class Case(NamedTuple):
    ours: Callable
    plain: Callable
    shapes: tuple
    is_complex: bool = False

    def values(self, mapped=()):
        """`mapped` has, for each array, the place of a further axis of 3, or None."""
        random, arrays = np.random.default_rng(0), []
        for shape, axis in zip(self.shapes, mapped or [None] * len(self.shapes), strict=True):
            shape = shape if axis is None else (*shape[:axis], 3, *shape[axis:])
            real, imaginary = random.standard_normal((2, *shape))
            arrays.append(np.asarray(real + 1j * imaginary if self.is_complex else real))
        return arrays

    def mappings(self):
        """Each array alone, by its first axis and by its last, and then all together."""
        count = len(self.shapes)
        for place, shape in enumerate(self.shapes):
            yield tuple((0, len(shape))[place % 2] if own == place else None for own in range(count))
        yield (0,) * count


def _channels_last(x, w):
    return functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1)


CASES = {
    "product": Case(co.gemm, torch.matmul, ((4, 5), (5, 6))),
    "batches": Case(co.gemm, torch.matmul, ((2, 1, 4, 5), (3, 5, 6))),
    "layer": Case(
        lambda a, b, bias, c: co.gemm(a, b, bias=bias, c=c, alpha=0.5, beta=2, activation="gelu"),
        lambda a, b, bias, c: functional.gelu(0.5 * a @ b + 2 * c + bias),
        ((2, 4, 5), (5, 6), (6,), (4, 1)),
    ),
    "vector first": Case(
        lambda a, b, bias: co.gemm(a, b, bias=bias, activation="relu"),
        lambda a, b, bias: (a @ b + bias).relu(),
        ((5,), (2, 5, 6), (6,)),
    ),
    "vector last": Case(lambda a, b, c: co.gemm(a, b, c=c), lambda a, b, c: a @ b + c, ((4, 5), (5,), (4,))),
    "two vectors": Case(lambda a, b, c: co.gemm(a, b, c=c), lambda a, b, c: a @ b + c, ((5,), (5,), ())),
    "scales": Case(
        lambda a, b, rows, columns: co.gemm(a, b, scale_a=rows, scale_b=columns),
        lambda a, b, rows, columns: rows[:, None] * columns * (a @ b),
        ((4, 5), (5, 4), (4,), (4,)),
    ),
    "complex": Case(
        lambda a, b: co.gemm(a, b, conj_a=True, alpha=2j), lambda a, b: 2j * a.conj() @ b, ((4, 5), (5, 6)), True
    ),
    "einsum": Case(
        lambda *arrays: co.einsum("aij,jk,ka->ia", *arrays),
        lambda *arrays: torch.einsum("aij,jk,ka->ia", *arrays),
        ((2, 4, 5), (5, 6), (6, 2)),
    ),
    "convolution": Case(
        lambda x, w, bias: co.conv2d(x, w, bias, 2, 1, groups=2, activation="tanh"),
        lambda x, w, bias: functional.conv2d(x, w, bias, 2, 1, groups=2).tanh(),
        ((2, 4, 6, 5), (6, 2, 3, 2), (6,)),
    ),
    "one image": Case(co.conv1d, functional.conv1d, ((4, 7), (5, 4, 3))),
    "channels last": Case(
        lambda x, w: co.conv2d(x, w, padding=1, layout="NHWC"), _channels_last, ((2, 4, 5, 2), (4, 3, 3, 2))
    ),
    "transpose": Case(
        lambda x, w, c: co.conv_transpose1d(x, w, None, 2, 1, 1, c=c),
        lambda x, w, c: functional.conv_transpose1d(x, w, None, 2, 1, 1) + c,
        ((2, 4, 5), (4, 2, 3), (2, 2, 10)),
    ),
}


def loss_of(function):
    return lambda *arrays: (abs(function(*arrays) + 1) ** 2).sum()
