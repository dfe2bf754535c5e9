"""Binds the call behind each gradient, so that a repeated backward pass skips the Python of its gradient rules.

A training step has many small layers, and that Python takes longer than their launches.
"""

import math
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
    sources: tuple[int, ...]
    """For each of the call's slots, the place of its address among those of a backward pass."""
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


class BackwardPass(NamedTuple):
    """The gradients of one backward pass, on the arrays at these addresses."""

    known: dict[str, _BoundGradient | None]
    """By the array's name. None for a gradient that takes more than one call on the arrays as they lie."""
    addresses: list[int]
    kmap: SparseMap | None

    def gradient(self, name: str, by_rule: Callable[[str], Any]) -> Any:
        if bound := self.known.get(name):
            call, sources, scalars = bound
            addresses = list(map(self.addresses.__getitem__, sources))
            if (result := call.run([None] * len(sources), addresses, scalars, None, self.kmap)) is not None:
                return result
        return by_rule(name) if name in self.known else self._learn(name, by_rule)

    def _learn(self, name: str, by_rule: Callable[[str], Any]) -> Any:
        with dispatcher.recording() as calls:
            gradient = by_rule(name)
        if all(calls):  # otherwise a call was cold, and may be warm next time
            self.known[name] = self._bound(calls[0], gradient) if len(calls) == 1 and calls[0] else None
        return gradient

    def _bound(self, recorded: dispatcher.RecordedCall, gradient: Any) -> _BoundGradient | None:
        call, inputs = recorded.bound, recorded.addresses
        if not isinstance(call, BoundCall) or call.footprints or call.op.listed_outputs is not None:
            return None
        if recorded.kmap not in (None, self.kmap) or not set(inputs) <= set(self.addresses):
            return None
        if not (returning := _returning(call, recorded.result, gradient)):
            return None
        return _BoundGradient(returning, (*map(self.addresses.index, inputs), 0), recorded.scalars)


class BoundGradients:
    """The gradients of the forward calls that share one key, which fixes their options, shapes and dtypes."""

    def __init__(self) -> None:
        self._known: dict[Hashable, dict[str, _BoundGradient | None]] = {}

    def backward_pass(
        self, arrays: Sequence[Any], facts: Hashable, kmap: SparseMap | None, counts: Sequence[str | None] = ()
    ) -> BackwardPass | None:
        """The pass for the result's gradient and the saved arrays, or None if they need the full path.

        Each array's whole signature counts, since hooks can put anything in place of a gradient or a saved array.
        `facts` are whatever else the rules depend on. `counts` names the map's count of each array's rows.
        """
        if kmap is None:
            key, addresses = key_of(arrays)
        else:
            rows = [(slot, getattr(kmap, count)) for slot, count in enumerate(counts) if count]
            (key, addresses), facts = key_of([*arrays, *kmap.links], rows), (facts, kmap.layouts)
        if key is None:
            return None
        addresses.insert(0, 0)  # that of every absent array
        key = key, facts, *map(addresses.index, addresses)  # which says what arrays are empty, or share an address
        if (known := self._known.get(key)) is None:
            if len(self._known) >= _MOST_KEYS:
                self._known.clear()
            known = self._known[key] = {}
        return BackwardPass(known, addresses, kmap)
