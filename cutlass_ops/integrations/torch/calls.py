"""Takes over the calls on torch tensors that are autocast, differentiated, traced or seen by a mode or a subclass."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ...dispatch.op import Arguments, Op
from ...frontends.torch import check_storage, has_own_dispatch, is_differentiated, is_plain
from ...frontends.torch_modes import hidden, is_intercepted, records_above_autograd, tracer
from . import operators
from .autograd import Call, differentiated, record
from .casts import autocast_operands, casts_of, is_cast_inside
from .determinism import in_fixed_order
from .replay import Replays


def _tensors_in(arrays: Arguments) -> Iterator[tuple[str, torch.Tensor]]:
    for name, given in arrays.items():
        named = ((f"{name}[{i}]", own) for i, own in enumerate(given)) if type(given) is list else [(name, given)]
        yield from ((own_name, own) for own_name, own in named if isinstance(own, torch.Tensor))


def take_over(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    if records_above_autograd():
        return operators.as_operator(function, arrays, keywords)
    tensors = dict(_tensors_in(arrays))
    types = set(map(type, tensors.values()))
    if not (is_wrapped := any(map(has_own_dispatch, types))):
        for name, tensor in tensors.items():
            check_storage(tensor, name)  # before a cast reads it
    if any(map(is_differentiated, tensors.values())):
        inner = {name: dtype for name, dtype in casts_of(arrays).items() if is_cast_inside(name, arrays[name])}
        outer = autocast_operands({name: own for name, own in arrays.items() if name not in inner})
        return differentiated(function, arrays | outer, keywords, tuple(inner.items()))

    arrays.update(cast := autocast_operands(arrays))
    is_watched = is_intercepted() or not all(map(is_plain, types))
    if is_wrapped or tracer() or (is_watched and operators.has_operator(function, arrays, keywords)):
        return operators.as_operator(function, arrays, keywords)
    if cast or is_intercepted():
        with hidden():
            return function(**arrays, **keywords)
    return (
        in_fixed_order(function, arrays, keywords) if torch.are_deterministic_algorithms_enabled() else NotImplemented
    )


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
        self._casts = [(self._names.index(name), name, dtype) for name, dtype in casts_of(given).items()]

    def __call__(
        self, arrays: Sequence[Any], options: tuple[Any, ...], scalars: Sequence[complex], rows: int | None
    ) -> Any:
        tensors, inner = list(map(arrays.__getitem__, self._slots)), []
        for place, name, dtype in self._casts:
            if self._is_differentiated and is_cast_inside(name, tensors[place]):
                inner.append((name, dtype))
            else:
                tensors[place] = tensors[place].to(dtype)
        if not (call := self._call) or scalars != self._scalars or tuple(inner) != call.inner_casts:
            keywords = self._op.named(options, scalars, None)
            call = Call(self._op.function, keywords, self._names, tuple(inner), self._replays, rows)
            if not self._op.derived:  # such an option, a sparse map, changes within a signature and holds memory
                self._call, self._scalars = call, scalars
        if self._is_differentiated:
            return record(call, *tensors)
        return call.run(dict(zip(self._names, tensors, strict=True)))


def _is_plain(array: Any) -> bool:
    return isinstance(array, torch.Tensor) and is_plain(type(array)) and not (array.is_neg() or array.is_conj())


def shortcut(op: Op, arrays: Sequence[Any], keywords: Arguments) -> _Shortcut | None:
    """For a call with one new result, on plain tensors that all lie on one device."""
    if op.listed_outputs is not None or arrays[-1] is not None:
        return None
    given = [own for own in arrays if own is not None]
    return _Shortcut(op, arrays) if all(map(_is_plain, given)) and len({own.device for own in given}) == 1 else None
