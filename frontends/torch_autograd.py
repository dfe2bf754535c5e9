"""Autograd for an op that multiplies two factors and then applies an epilogue.

Such an op has an attribute `gradient(factor's name, grad_out, the call's keywords)`.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.nn import functional

_ACTIVATIONS = {
    **{name: getattr(functional, name) for name in ("relu", "gelu", "silu", "sigmoid", "tanh", "leaky_relu")},
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}
_TERMS = ("c", "bias")


class _Product(torch.autograd.Function):
    """Its activation is ReLU or none, as the others' derivatives need what came before them."""

    @staticmethod
    def forward(ctx: Any, op: Any, keywords: dict[str, Any], names: tuple[str, ...], *tensors: torch.Tensor) -> Any:
        given = dict(zip(names, tensors, strict=True))
        result = op(**given, **keywords)
        ctx.terms = {
            name: (given.pop(name).shape, tensors[names.index(name)].dtype) for name in _TERMS if name in given
        }
        ctx.op, ctx.keywords, ctx.names, ctx.saved_names = op, keywords, names, tuple(given)
        ctx.save_for_backward(*given.values(), *[result] * bool(keywords["activation"]))
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: torch.Tensor) -> Any:
        saved = ctx.saved_tensors
        call = {**ctx.keywords, **dict(zip(ctx.saved_names, saved, strict=False))}
        if call["activation"]:
            grad_out = torch.ops.aten.threshold_backward(grad_out, saved[-1], 0)

        def gradient(name: str) -> torch.Tensor:
            if name not in _TERMS:
                return ctx.op.gradient(name, grad_out, call)
            shape, dtype = ctx.terms[name]
            total = grad_out.to(torch.promote_types(dtype, grad_out.dtype)).sum_to_size(shape)
            return total * call["beta"] if name == "c" and call["beta"] != 1 else total

        needed = zip(ctx.names, ctx.needs_input_grad[3:], strict=True)
        return None, None, None, *(gradient(name) if is_needed else None for name, is_needed in needed)


def differentiated(op: Callable[..., Any], arrays: dict[str, Any], keywords: dict[str, Any]) -> torch.Tensor:
    if "out" in arrays:
        raise ValueError(
            f"an argument requires grad, and {op.__name__} with out= is not differentiable; leave out= out"
        )
    tensors = {name: array for name, array in arrays.items() if isinstance(array, torch.Tensor)}
    keywords = {**keywords, **{name: array for name, array in arrays.items() if name not in tensors}}
    finish = _ACTIVATIONS.get(keywords["activation"]) if keywords["activation"] != "relu" else None
    if finish:
        keywords["activation"] = None
    result = _Product.apply(op, keywords, tuple(tensors), *tensors.values())
    if not isinstance(result, torch.Tensor):
        raise TypeError(f"an argument requires grad, but the result of {op.__name__} is no tensor; pass only tensors")
    return finish(result) if finish else result
