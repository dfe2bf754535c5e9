"""Repeats the warm call behind a forward call or a gradient, without the Python that first led to it.

A training step has many small layers, and that Python takes longer than their launches.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from threading import get_ident
from typing import Any, NamedTuple

import torch

from ...dispatch import dispatcher
from ...dispatch.call_keys import key_of
from ...dispatch.op import Arguments
from ...dispatch.warm_calls import WarmCall

_MOST_LAYOUTS = 64
_NO_OUT = (None,)


class _Step(NamedTuple):
    warm: WarmCall
    sources: tuple[int, ...]
    """For each of its slots, which of a Replay's addresses."""
    scalars: Sequence[complex]
    has_rows: bool


Steps = dict[str, _Step | None]
"""By the name of a result. None for one that takes more than a call on the tensors as they lie."""


@dataclass(slots=True)
class Replay:
    """For one set of tensors."""

    steps: Steps
    addresses: list[int]

    def result(self, name: str, rows: int | None, compute: Callable[..., Any], *arguments: Any) -> Any:
        """What `compute` returns. `rows` are the result's, which a sparse call's signature leaves out."""
        if step := self.steps.get(name):
            warm, sources, scalars, has_rows = step
            addresses = list(map(self.addresses.__getitem__, sources))
            if (result := warm.run(_NO_OUT, addresses, scalars, None, rows if has_rows else None)) is not None:
                return result
        return compute(*arguments) if name in self.steps else self._learn(name, compute, arguments)

    def _learn(self, name: str, compute: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        with dispatcher.recording() as calls:
            result = compute(*arguments)
        match calls:
            case [call] if call and call.new_result is result and set(call.addresses) <= set(self.addresses):
                sources = tuple(map(self.addresses.index, call.addresses))
                self.steps[name] = _Step(call.warm, sources, call.scalars, call.rows is not None)
            case _ if None not in calls:  # a call that was cold may be warm next time
                self.steps[name] = None
        return result


class Replays:
    """Of one signature, which fixes the options and the shapes and dtypes that the forward call was given."""

    def __init__(self) -> None:
        self._steps: dict[Hashable, Steps] = {}

    def of(self, tensors: Iterable[torch.Tensor], keywords: Arguments, *others: Hashable) -> Replay | None:
        """The replay for these tensors and any other facts, or None if they need the full path.

        Each tensor's whole signature counts, since hooks can put anything in place of a gradient or a saved tensor.
        """
        facts, rows, arrays = (get_ident(), keywords["alpha"], keywords["beta"], others), None, list(tensors)
        if kmap := keywords.get("kmap"):
            rows = [(kmap.in_count, kmap.out_count)] * len(arrays)
        key, addresses = key_of(facts, arrays, rows)
        if key is None:
            return None
        addresses.insert(0, 0)  # that of every absent array
        if kmap:
            for links, layout, flips in (kmap._forward, kmap._backward):
                addresses.append(links.data_ptr())
                key = key, layout, flips
        key = key, *map(addresses.index, addresses)  # which says what tensors are empty, or share an address
        if (steps := self._steps.get(key)) is None:
            if len(self._steps) >= _MOST_LAYOUTS:
                self._steps.clear()
            steps = self._steps[key] = {}
        return Replay(steps, addresses)
