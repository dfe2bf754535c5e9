"""Takes over the calls on torch tensors that are autocast, differentiated or traced."""

from collections.abc import Callable
from typing import Any

import torch

from ..frontends.torch import TRACED_TYPES, autocast_dtype, is_differentiated
from ..op import Arguments
from .torch_autograd import differentiated

_FACTORS = frozenset(("a", "b", "x", "w", "features", "weight", "grad_out"))


def tensors_in(arrays: Arguments) -> list[torch.Tensor]:
    members = [member for given in arrays.values() for member in (given if type(given) is list else (given,))]
    return [member for member in members if isinstance(member, torch.Tensor)]


def _cast(given: Any) -> Any:
    """The same object, if nothing is cast."""
    if type(given) is list:
        members = list(map(_cast, given))
        return given if all(new is old for new, old in zip(members, given, strict=True)) else members
    dtype = autocast_dtype(given) if isinstance(given, torch.Tensor) else None
    return given.to(dtype) if dtype else given


def autocast_factors(arrays: Arguments) -> Arguments:
    """Those that autocast changes. As in torch, it leaves a call with `out` alone."""
    if "out" in arrays or not torch._C._is_any_autocast_enabled():
        return {}
    return {name: cast for name, old in arrays.items() if name in _FACTORS and (cast := _cast(old)) is not old}


def take_over(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    cast = autocast_factors(arrays)
    arrays.update(cast)
    tensors = tensors_in(arrays)
    if any(map(is_differentiated, tensors)):
        return differentiated(function, arrays, keywords)
    if not TRACED_TYPES.isdisjoint(map(type, tensors)):
        from .torch_operators import as_operator

        return as_operator(function, arrays, keywords)
    return function(**arrays, **keywords) if cast else NotImplemented
