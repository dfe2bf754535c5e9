"""Takes over the calls on torch tensors that are autocast, differentiated or traced."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..frontends.torch import TRACED_TYPES, autocast_dtype, is_differentiated
from ..op import Arguments, Op
from .gradients.convolutions import FILTERS
from .torch_autograd import Call, differentiated, record, unfused_activation
from .torch_replay import Replays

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


def _filter_cast(arrays: Arguments) -> tuple[str, torch.dtype] | None:
    name = next(filter(arrays.__contains__, FILTERS), "")
    dtype = isinstance(own := arrays.get(name), torch.Tensor) and "out" not in arrays and autocast_dtype(own)
    return (name, dtype) if dtype else None


def take_over(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    tensors = tensors_in(arrays)
    if any(map(is_differentiated, tensors)):
        cast = autocast_factors({name: array for name, array in arrays.items() if name not in FILTERS})
        return differentiated(function, arrays | cast, keywords, _filter_cast(arrays))
    arrays.update(cast := autocast_factors(arrays))
    if not TRACED_TYPES.isdisjoint(map(type, tensors)):
        from .torch_operators import as_operator

        return as_operator(function, arrays, keywords)
    return function(**arrays, **keywords) if cast else NotImplemented


class _Shortcut:
    """`take_over`, with all that follows from the signature decided."""

    def __init__(self, op: Op, arrays: Sequence[Any]) -> None:
        self._op, self._replays = op, Replays()
        self._call: Call | None = None
        self._scalars: Sequence[complex] = ()
        given = {
            name: own for name, own in zip(op.arrays, arrays, strict=True) if own is not None and name != op.derived
        }
        self._names, self._slots = tuple(given), list(map(op.arrays.index, given))
        self._is_differentiated = any(map(is_differentiated, given.values()))
        self._filter_cast = _filter_cast(given) if self._is_differentiated else None
        factors = [name for name in given if name in _FACTORS and not (self._filter_cast and name in FILTERS)]
        self._casts = [(self._names.index(name), dtype) for name in factors if (dtype := autocast_dtype(given[name]))]

    def __call__(
        self, arrays: Sequence[Any], options: tuple[Any, ...], scalars: Sequence[complex], rows: int | None
    ) -> Any:
        tensors = list(map(arrays.__getitem__, self._slots))
        for place, dtype in self._casts:
            tensors[place] = tensors[place].to(dtype)
        if not (call := self._call) or scalars != self._scalars:
            keywords = self._op.named(options, scalars, None)
            call = Call(self._op.function, keywords, self._names, self._filter_cast, self._replays, rows)
            if not self._op.derived:  # such an option, a sparse map, changes within a signature and holds memory
                self._call, self._scalars = call, scalars
        if self._is_differentiated:
            return record(call, *tensors)
        return call.run(dict(zip(self._names, tensors, strict=True)))


def _is_plain(array: Any) -> bool:
    is_real = isinstance(array, torch.Tensor) and type(array) not in TRACED_TYPES
    return is_real and not (array.is_neg() or array.is_conj())


def shortcut(op: Op, arrays: Sequence[Any], keywords: Arguments) -> _Shortcut | None:
    """For a call with one new result, on plain tensors that all lie on one device."""
    if op.listed_outputs is not None or arrays[-1] is not None or unfused_activation(keywords):
        return None
    given = [own for own in arrays if own is not None]
    return _Shortcut(op, arrays) if all(map(_is_plain, given)) and len({own.device for own in given}) == 1 else None
