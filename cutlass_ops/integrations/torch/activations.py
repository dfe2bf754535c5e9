"""The derivatives of the activations, on torch's own kernels."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

_aten = torch.ops.aten


def _silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    if not torch.is_grad_enabled():  # torch's own has no derivative
        return _aten.silu_backward(grad, x)
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (grad * wide.sigmoid() * (1 + wide * (-wide).sigmoid())).to(grad.dtype)


Backward = Callable[[Tensor, Tensor], Tensor]

_FROM_RESULT: dict[str, Backward] = {
    "relu": lambda grad, y: _aten.threshold_backward.default(grad, y, 0),
    "leaky_relu": lambda grad, y: _aten.leaky_relu_backward(grad, y, 0.01, False),
    "sigmoid": _aten.sigmoid_backward,
    "tanh": _aten.tanh_backward,
}
_FROM_INPUT: dict[str, Backward] = {
    **_FROM_RESULT,  # the two ReLUs keep the sign
    "sigmoid": lambda grad, x: _aten.sigmoid_backward(grad, x.sigmoid()),
    "tanh": lambda grad, x: _aten.tanh_backward(grad, x.tanh()),
    "gelu": _aten.gelu_backward,
    "gelu_tanh": functools.partial(_aten.gelu_backward, approximate="tanh"),
    "silu": _silu_backward,
}


def follows_from_result(activation: str, result: Tensor) -> bool:
    """Whether an activation's derivative follows from its result. If not, its input has to be computed again."""
    return activation in _FROM_RESULT and result.itemsize > 1


def from_result(activation: str, grad: Tensor, result: Tensor) -> Tensor:
    return _FROM_RESULT[activation](grad, result)


def from_input(activation: str, grad: Tensor, x: Tensor) -> Tensor:
    if x.dtype == torch.float16:  # a sum beyond its range has the derivative of the largest, not NaN
        x = x.clamp(-65504, 65504)
    return _FROM_INPUT[activation](grad.to(x.dtype) if grad.itemsize == 1 else grad, x)
