"""The gradients of what follows a product, and the dtypes of all gradients.

Scalars, scales and sums over broadcast axes are applied in float32 or wider. Autograd then rounds a gradient once.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....dispatch.op import Arguments
from ....ops.scalars import DynamicScalar

_aten = torch.ops.aten
TERMS = "c", "bias"


class Term(NamedTuple):
    """All that the gradient of `c` or `bias` needs to know of it."""

    shape: torch.Size
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Term":
        return cls(tensor.shape, tensor.dtype)


def _silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    if not torch.is_grad_enabled():  # torch's own has no derivative
        return _aten.silu_backward(grad, x)
    wide = x.to(wide_dtype(x.dtype))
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


def widened(tensor: Tensor) -> Tensor:
    """torch has no arithmetic on float8."""
    return tensor.bfloat16() if tensor.itemsize == 1 else tensor


def follows_from_result(activation: str, result: Tensor) -> bool:
    """Whether an activation's derivative does. If not, its input is computed again, as no kernel stores that."""
    return activation in _FROM_RESULT and result.itemsize > 1


def without_activation(keywords: Arguments, result_dtype: torch.dtype) -> Arguments:
    """The keywords with which a call gives its activation's input."""
    changed = {"activation": None, "tile": None, "stream": None}
    changed |= {"out_dtype": torch.bfloat16} if result_dtype.itemsize == 1 else {}
    return keywords | changed | ({"check_indices": False} if "check_indices" in keywords else {})


def from_result(activation: str, grad: Tensor, result: Tensor) -> Tensor:
    return _FROM_RESULT[activation](grad, result)


def from_input(activation: str, grad: Tensor, x: Tensor) -> Tensor:
    if x.dtype == torch.float16:  # a sum beyond its range has the derivative of the largest, not NaN
        x = x.clamp(-65504, 65504)
    return _FROM_INPUT[activation](widened(grad), x)


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.itemsize >= 4 else torch.float32


def _holding(grad: torch.dtype, target: torch.dtype) -> torch.dtype:
    return torch.promote_types(wide_dtype(grad), wide_dtype(target))


def conjugate(number: Any) -> Any:
    return number.conjugate() if isinstance(number, complex | DynamicScalar) else number


def times(tensor: Tensor, number: Any) -> Tensor:
    """The product of a tensor and alpha or beta, in float32 or wider."""
    if number == 1:
        return tensor
    return tensor.to(wide_dtype(tensor.dtype)) * (number.array if isinstance(number, DynamicScalar) else number)


def gradient_dtype(name: str, call: Arguments) -> torch.dtype:
    """That of an operand's gradient: its own, unless the call asks for a wider one."""
    return call.get("gradient_dtypes", {}).get(name, call[name].dtype)


def factor_keywords(name: str, grad: Tensor, call: Arguments, is_conjugated: bool = False) -> Arguments:
    """For the product that gives an operand's gradient. The forward call may have used the operand's conjugate."""
    alpha, dtype = call["alpha"] if is_conjugated else conjugate(call["alpha"]), gradient_dtype(name, call)
    return {"alpha": alpha, "precision": call["precision"], "out_dtype": None if grad.is_complex() else dtype}


def for_real_operands(grad: Tensor, call: Arguments) -> tuple[Tensor, Arguments]:
    """Real operands get only the real part of a complex gradient. This takes it first, and alpha with it."""
    return times(grad, conjugate(call["alpha"])).real, {**call, "alpha": 1}


def like_factor(grad: Tensor, factor: Tensor | Term) -> Tensor:
    """Autograd casts a gradient to its tensor's dtype, unless that would drop an imaginary part."""
    return grad.real if grad.is_complex() and not factor.dtype.is_complex else grad


def summed_to(shape: torch.Size, grad: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Undoes a broadcast. The sums are float32 or wider, and are rounded to `dtype`, or else to the gradient's."""
    if grad.shape == shape:
        return grad
    padded = (1,) * (grad.ndim - len(shape)) + tuple(shape)
    axes = [axis for axis, extent in enumerate(padded) if extent == 1]
    return (grad.sum(axes, dtype=dtype) if axes else grad).reshape(shape)


def of_term(name: str, grad: Tensor, call: Arguments) -> Tensor:
    term, beta, dtype = call[name], conjugate(call["beta"]) if name == "c" else 1, gradient_dtype(name, call)
    total = summed_to(term.shape, grad, None if beta == 1 and dtype == grad.dtype else _holding(grad.dtype, dtype))
    return like_factor(times(total, beta) if beta else torch.zeros_like(total), term)
