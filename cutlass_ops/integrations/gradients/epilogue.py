"""The gradients of what follows a product, and the dtypes of all gradients."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...op import Arguments

_aten = torch.ops.aten
TERMS = "c", "bias"


class Term(NamedTuple):
    """All that its gradient needs to know of one."""

    shape: torch.Size
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Term":
        return cls(tensor.shape, tensor.dtype)


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]
    """Given the gradient, and the function's input."""


ACTIVATIONS = {
    "relu": Activation(functional.relu, lambda grad, x: _aten.threshold_backward.default(grad, x, 0)),
    "leaky_relu": Activation(functional.leaky_relu, lambda grad, x: _aten.leaky_relu_backward(grad, x, 0.01, False)),
    "gelu": Activation(functional.gelu, _aten.gelu_backward),
    "gelu_tanh": Activation(
        functools.partial(functional.gelu, approximate="tanh"),
        functools.partial(_aten.gelu_backward, approximate="tanh"),
    ),
    "silu": Activation(functional.silu, lambda grad, x: grad * x.sigmoid() * (1 + x * (-x).sigmoid())),
    "sigmoid": Activation(torch.sigmoid, lambda grad, x: _aten.sigmoid_backward(grad, x.sigmoid())),
    "tanh": Activation(torch.tanh, lambda grad, x: _aten.tanh_backward(grad, x.tanh())),
}


def widened(tensor: Tensor) -> Tensor:
    """torch has no arithmetic on float8."""
    return tensor.bfloat16() if tensor.itemsize == 1 else tensor


def before_activation(grad: Tensor, call: Arguments) -> Tensor:
    grad, name = widened(grad), call["activation"]
    return ACTIVATIONS[name].backward(grad, widened(call["result"])) if name else grad


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.itemsize >= 4 else torch.float32


def conjugate(number: Any) -> Any:
    return number.conjugate() if type(number) is complex else number


def factor_keywords(factor: Tensor, grad: Tensor, call: Arguments, is_conjugated: bool = False) -> Arguments:
    """For the product that gives a factor's gradient. The forward call may have used the factor's conjugate."""
    alpha, dtype = call["alpha"] if is_conjugated else conjugate(call["alpha"]), factor.dtype
    return {"alpha": alpha, "precision": call["precision"], "out_dtype": None if grad.is_complex() else dtype}


def like_factor(grad: Tensor, factor: Tensor | Term) -> Tensor:
    """Autograd casts a gradient to its tensor's dtype, unless that would drop an imaginary part."""
    return grad.real if grad.is_complex() and not factor.dtype.is_complex else grad


def summed_to(target: Tensor | Term, grad: Tensor) -> Tensor:
    """Undoes the target's broadcast."""
    if grad.shape == target.shape:
        return grad
    return grad.sum_to_size(target.shape) if grad.itemsize >= target.dtype.itemsize else _summed_wide(target, grad)


def _summed_wide(target: Tensor | Term, grad: Tensor) -> Tensor:
    padded = (1,) * (grad.ndim - len(target.shape)) + tuple(target.shape)
    axes = [axis for axis, extent in enumerate(padded) if extent == 1]
    return (grad.sum(axes, dtype=wide_dtype(grad.dtype)) if axes else grad).reshape(target.shape)


def of_term(name: str, grad: Tensor, call: Arguments) -> Tensor:
    total, beta = summed_to(call[name], grad), conjugate(call["beta"]) if name == "c" else 1
    return like_factor(total if beta == 1 else total * beta if beta else torch.zeros_like(total), call[name])
