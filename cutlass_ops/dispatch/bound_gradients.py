"""Binds the call behind each gradient, so that a repeated backward pass skips the Python of its gradient rules.

A training step has many small layers, and that Python takes longer than their launches.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from ..frontends.base import DeviceBuffer
from ..frontends.registry import frontend_of
from . import dispatcher
from .bound_call import BoundCall
from .call_keys import key_of
from .op import SparseMap

_MOST_KEYS = 64


class _BoundGradient(NamedTuple):
    call: BoundCall
    arrays: tuple[None, ...]
    pick_addresses: Callable[[list[int]], tuple[int, ...]]
    """Gives the address for each of the call's slots, from those of a backward pass."""
    scalars: tuple[complex, ...]


def _returning(bound: BoundCall, result: Any, gradient: Any) -> BoundCall | None:
    """The call that returns the gradient itself, if that is the result of this one or a view of all of it."""
    frontend = frontend_of(gradient, "the gradient")
    if frontend is not bound.context.frontend or frontend.was_modified(gradient):
        return None
    if gradient is result:
        return bound
    view, whole = (frontend.describe(own, "the gradient", writable=False) for own in (gradient, result))
    assert isinstance(view, DeviceBuffer)
    assert isinstance(whole, DeviceBuffer)
    facts = [(own.address, own.spec.dtype, own.spec.span, math.prod(own.shape)) for own in (view, whole)]
    return bound.with_result(view.spec) if facts[0] == facts[1] and not bound.op.mapped_rows else None


def _bound(
    recorded: dispatcher.RecordedCall, gradient: Any, addresses: list[int], kmap: SparseMap | None
) -> _BoundGradient | None:
    """Binds a gradient for which the rule made this one call, if that was on the pass's own arrays as they lie."""
    call, inputs = recorded.bound, recorded.addresses
    if not isinstance(call, BoundCall) or call.footprints or call.op.listed_outputs is not None:
        return None
    if recorded.kmap not in (None, kmap) or not set(inputs) <= set(addresses):
        return None
    if not (returning := _returning(call, recorded.result, gradient)):
        return None
    pick_addresses = operator.itemgetter(*map(addresses.index, (*inputs, 0)))
    return _BoundGradient(returning, (None,) * len(call.op.arrays), pick_addresses, recorded.scalars)


def _learn(
    known: dict[str, _BoundGradient | None],
    name: str,
    by_rule: Callable[[str], Any],
    addresses: list[int],
    kmap: SparseMap | None,
) -> Any:
    """Computes a gradient by its rule, and notes how to repeat it, or None if that takes more than one bound call."""
    with dispatcher.recording() as calls:
        gradient = by_rule(name)
    if all(calls):  # otherwise a call was cold, and may be warm next time
        known[name] = _bound(calls[0], gradient, addresses, kmap) if len(calls) == 1 and calls[0] else None
    return gradient


class BoundGradients:
    """The gradients of forward calls that share a key and scalars, which fix their options, shapes and dtypes.

    Args:
        names: the arrays that can have a gradient.
        counts: for the result's gradient and each saved array, the sparse map's count of its rows, or None.
    """

    def __init__(self, names: Sequence[str], counts: Sequence[str | None]) -> None:
        self._names, self._mapped_slots = names, [(slot, count) for slot, count in enumerate(counts) if count]
        self._known: dict[Hashable, dict[str, _BoundGradient | None]] = {}

    def run(
        self, arrays: Sequence[Any], are_needed: Sequence[bool], kmap: SparseMap | None, by_rule: Callable[[str], Any]
    ) -> list[Any]:
        """The gradient for each name that is needed. `arrays` are the result's gradient and the saved arrays.

        Each array's whole signature is in the key, since hooks can put anything in place of any of them.
        """
        if kmap is None:
            key, addresses = key_of(arrays)
        else:
            rows = [(slot, getattr(kmap, count)) for slot, count in self._mapped_slots]
            key, addresses = key_of([*arrays, *kmap.links], rows)
        addresses.append(0)  # that of every absent array
        # The places say which arrays are empty, or share an address.
        known = self._known.get(whole_key := (key, *map(addresses.index, addresses)))
        if known is None:
            known = self._start(whole_key) if key else dict.fromkeys(self._names)

        gradients = []
        for name, is_needed in zip(self._names, are_needed, strict=False):
            gradient = None
            if is_needed and (bound := known.get(name)):
                call, no_arrays, pick_addresses, scalars = bound
                gradient = call.run(no_arrays, [*pick_addresses(addresses)], scalars, None, kmap)
            if is_needed and gradient is None:
                gradient = by_rule(name) if name in known else _learn(known, name, by_rule, addresses, kmap)
            gradients.append(gradient)
        return gradients

    def _start(self, key: Hashable) -> dict[str, _BoundGradient | None]:
        if len(self._known) >= _MOST_KEYS:
            self._known.clear()
        return self._known.setdefault(key, {})
