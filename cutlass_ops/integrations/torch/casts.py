"""Autocast's casts of operands. As in torch, a parameter is cast once for a whole autocast block."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import torch

from ...dispatch.op import Arguments, Op
from ...frontends.torch import autocast_dtype, is_plain
from ...frontends.torch_modes import hidden, tracer

InnerCasts = tuple[tuple[str, torch.dtype], ...]
"""The operands that a differentiated call casts itself, with their new dtypes."""


def _cast(given: Any) -> Any:
    """The same object, if nothing is cast."""
    if type(given) is list:
        members = list(map(_cast, given))
        return given if all(new is old for new, old in zip(members, given, strict=True)) else members
    dtype = autocast_dtype(given) if isinstance(given, torch.Tensor) else None
    return given.to(dtype) if dtype else given


def casts_of(op: Op, arrays: Arguments) -> dict[str, torch.dtype]:
    """The tensors that autocast changes, and into what. As in torch, it leaves a call with `out` alone."""
    if "out" in arrays or not torch._C._is_any_autocast_enabled():
        return {}
    tensors = ((name, own) for name, own in arrays.items() if name in op.operands and isinstance(own, torch.Tensor))
    return {name: dtype for name, own in tensors if (dtype := autocast_dtype(own))}


def autocast_operands(op: Op, arrays: Arguments) -> Arguments:
    """Cast copies of the operands that autocast changes, lists included."""
    if "out" in arrays or not torch._C._is_any_autocast_enabled():
        return {}
    return {name: cast for name, old in arrays.items() if name in op.operands and (cast := _cast(old)) is not old}


def is_parameter(tensor: torch.Tensor) -> bool:
    """Whether a tensor is a parameter or a view of one, such as a transposed weight."""
    root = tensor if (base := tensor._base) is None else base
    return root.is_leaf and root.requires_grad


def is_cast_inside(op: Op, name: str, tensor: torch.Tensor) -> bool:
    """Whether a differentiated call casts an operand itself, which spares its gradient a rounding and a cast back.

    The call must then keep the original, so that is only for weights, which live on anyway.
    """
    return name in op.weights or is_parameter(tensor)


class _Casts(dict[Hashable, tuple[torch.Tensor, torch.Tensor]]):
    """Each cast beside its original, which keeps the address in the key from being reused."""


def _nothing() -> None:
    return None


_current: Callable[[], _Casts | None] = _nothing


def _casts_of_this_block() -> _Casts:
    """torch does not say when a block ends, but it then empties its own cache. So ours hangs on an entry of that."""
    global _current
    if (casts := _current()) is None:
        was_enabled, casts = torch.is_autocast_enabled("cpu"), _Casts()
        torch.set_autocast_enabled("cpu", True)
        try:
            with torch.enable_grad():
                empty = torch.empty(0, 0, dtype=torch.float32, device="cpu")
                product = torch.addmm(empty.clone().requires_grad_(), empty, empty)
        finally:
            torch.set_autocast_enabled("cpu", was_enabled)
        product.grad_fn.next_functions[0][0].metadata[__name__] = casts
        _current = weakref.ref(casts)
    return casts


def forget_casts() -> None:
    """After a backward pass, an optimiser may change the parameters without a new version."""
    if casts := _current():
        casts.clear()


def cached_cast(parameter: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A plain parameter's copy in autocast's dtype, which is made once for each block, version and stream."""
    stream = None
    if parameter.is_cuda:
        if torch._C._cuda_isCurrentStreamCapturing():  # a graph must hold its own cast
            return parameter.detach().to(dtype)
        stream = torch._C._cuda_getCurrentRawStream(parameter.get_device())
    key = parameter.data_ptr(), parameter.shape, parameter.stride(), parameter.dtype, parameter._version, dtype, stream
    if not (known := (casts := _casts_of_this_block()).get(key)):
        known = casts[key] = parameter, parameter.detach().to(dtype)
    return known[1]


def cast_weight(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Any weight's copy in autocast's dtype. Grad mode must be off."""
    if not (is_plain(type(weight)) and is_parameter(weight)) or tracer():
        return weight.to(dtype)
    with hidden():
        return cached_cast(weight, dtype)
