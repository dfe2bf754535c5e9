"""One small call of each op, in each of its forms, beside the same thing written with torch's own functions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional, grad

import cutlass_ops as co

from .oracle import F16, integers, wide

ACTIVATIONS = {
    None: lambda x: x,
    **{name: getattr(functional, name) for name in ("relu", "leaky_relu", "gelu", "silu", "sigmoid", "tanh")},
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}
INDICES = {
    "picks": np.array([3, -1, 0, 3, 7, 8]),
    "others": np.array([1, 1, 4, -1, 2, 0], np.int32),
    "places": np.array([4, 0, -1, 7, 2, 5]),
    "ends": np.array([4, 4, 7], np.int32),
}


class Form(NamedTuple):
    shapes: tuple
    """Of the two factors."""
    ours: Callable
    """Given the factors, INDICES in their library, and the shared keywords."""
    theirs: Callable
    """The bare product, given the factors as tensors."""
    bias_shape: tuple = ()
    """As it broadcasts to the result. Empty if the op has none."""

    def values(self, seed=0, dtype=F16):
        random = np.random.default_rng(seed)
        return [integers(random, shape, dtype) for shape in self.shapes]

    def expected(self, values):
        return self.theirs(*(torch.as_tensor(wide(own)) for own in values)).resolve_conj().numpy()


def rows(matrix, name):
    picks = torch.as_tensor(INDICES[name], device=matrix.device)
    return matrix[picks] * (picks >= 0)[:, None]


def _gather(a, b, trans_a=False, **keywords):
    return co.gather_gemm(a, b, trans_a=trans_a, check_indices=False, **keywords)


def _channels_last(function):
    return lambda x, w: function(x.movedim(-1, 1), w.movedim(-1, 1)).movedim(1, -1)


DENSE = {
    "gemm": Form(((5, 8), (8, 16)), lambda a, b, _, **k: co.gemm(a, b, **k), torch.matmul, (16,)),
    "linear": Form(((2, 3, 8), (16, 8)), lambda x, w, _, **k: co.gemm(x, w.T, **k), lambda x, w: x @ w.T, (16,)),
    "broadcast": Form(((2, 1, 3, 8), (4, 8, 5)), lambda a, b, _, **k: co.gemm(a, b, **k), torch.matmul, (5,)),
    "vector first": Form(((8,), (2, 8, 5)), lambda a, b, _, **k: co.gemm(a, b, **k), torch.matmul, (5,)),
    "vector last": Form(((2, 5, 8), (8,)), lambda a, b, _, **k: co.gemm(a, b, **k), torch.matmul, (5,)),
    "gather": Form(
        ((9, 6), (5, 8)),
        lambda a, b, at, **k: _gather(a, b, a_rows=at["picks"], b_rows=at["others"], **k),
        lambda a, b: rows(a, "picks") @ rows(b, "others"),
        (8,),
    ),
    "gather along the sum": Form(
        ((9, 8), (5, 16)),
        lambda a, b, at, **k: _gather(a, b, True, a_rows=at["picks"], b_rows=at["others"], **k),
        lambda a, b: rows(a, "picks").T @ rows(b, "others"),
        (16,),
    ),
    "groups": Form(
        ((9, 8), (3, 16, 8)),
        lambda a, b, at, **k: co.grouped_gemm(a, b.swapaxes(1, 2), offsets=at["ends"], **k),
        lambda a, b: torch.cat([a[:4] @ b[0].T, a[4:7] @ b[2].T, 0 * a[7:] @ b[2].T]),
        (16,),
    ),
    "conv1d": Form(
        ((4, 11), (6, 2, 3)),
        lambda x, w, _, **k: co.conv1d(x, w, dilation=2, groups=2, padding="full", flip=True, **k),
        lambda x, w: functional.conv1d(x, w.flip(2), None, 1, 4, 2, 2),
        (6, 1),
    ),
    "conv2d": Form(
        ((2, 6, 7, 8), (16, 3, 2, 8)),
        lambda x, w, _, **k: co.conv2d(x, w, stride=[2, 1], padding=((0, 1), (2, 1)), layout="NHWC", **k),
        _channels_last(lambda x, w: functional.conv2d(functional.pad(x, (2, 1, 0, 1)), w, stride=(2, 1))),
        (16,),
    ),
    "conv_transpose2d": Form(
        ((2, 8, 3, 4), (8, 5, 2, 3)),
        lambda x, w, _, **k: co.conv_transpose2d(x, w, stride=(2, 1), output_padding=(1, 2), dilation=(1, 3), **k),
        lambda x, w: functional.conv_transpose2d(x, w, stride=(2, 1), output_padding=(1, 2), dilation=(1, 3)),
        (5, 1, 1),
    ),
    "conv_grad_input": Form(
        ((8, 8, 3, 3), (2, 8, 3, 3)),
        lambda w, y, _, **k: co.conv_grad_input((y.shape[0], 8, 6, 5), w, y, 2, 1, **k),
        lambda w, y: functional.conv_transpose2d(y, w.conj(), None, 2, 1, (1, 0)),
    ),
    "conv_grad_weight": Form(
        ((2, 8, 6, 5), (2, 8, 4, 3)),
        lambda x, y, _, **k: co.conv_grad_weight(x, (8, 8, 3, 3), y, **k),
        lambda x, y: functional.conv2d(x.conj().transpose(0, 1), y.transpose(0, 1)).transpose(0, 1),
    ),
}

_SITES = np.array([[0, 0], [0, 1], [0, 3], [0, 4], [0, 5], [0, 8]], np.int32)


def _as_line(features):
    line = features.new_zeros(1, features.shape[1], 9)
    line[0][:, _SITES[:, 1].tolist()] = features.T
    return line


def _at_sites(line):
    return line[0].T[_SITES[:, 1].tolist()]


SPARSE = {
    "sparse conv": Form(
        ((6, 8), (16, 3, 8)),
        lambda x, w, at, **k: co.sparse.conv(x, w, at["kmap"], **k),
        lambda x, w: _at_sites(functional.conv1d(_as_line(x), w.mT, padding=1)),
        (16,),
    ),
    "sparse grad_input": Form(
        ((16, 3, 8), (6, 16)),
        lambda w, y, at, **k: co.sparse.conv_grad_input(w, y, at["kmap"], **k),
        lambda w, y: _at_sites(functional.conv_transpose1d(_as_line(y), w.mT, padding=1)),
    ),
    "sparse grad_weight": Form(
        ((6, 8), (6, 16)),
        lambda x, y, at, **k: co.sparse.conv_grad_weight(x, y, at["kmap"], **k),
        lambda x, y: grad.conv1d_weight(_as_line(x), (16, 8, 3), _as_line(y), padding=1).mT,
    ),
}
FORMS = DENSE | SPARSE


def indices_in(put):
    return {name: put(values) for name, values in INDICES.items()} | {"kmap": co.sparse.build_map(put(_SITES), [9], 3)}
