"""The warm path of calls that are autocast or differentiated. One key finds the casts, the call and its gradients."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from ...dispatch import dispatcher
from ...dispatch.call import Call
from ...dispatch.dispatcher import Runnable
from ...dispatch.op import Arguments
from ...frontends.torch import is_differentiated
from .autograd import BackwardPlan, ForwardCall, record
from .casts import cached_cast, casts_of, is_parameter

_MOST_PLANS = 64


class BoundHook:
    """Repeats what torch's dispatch hook did for a call with one new result, on plain tensors of one device."""

    def __init__(self, call: Call) -> None:
        op, given = call.op, call.array_arguments()
        self._op, self._options, self._names = op, call.options, tuple(given)
        self._slots = list(map(op.arrays.index, given))
        casts = casts_of(op, given).items()
        self._casts = [(op.arrays.index(name), name, dtype, name in op.weights) for name, dtype in casts]
        # The key leaves out a sparse call's number of rows, on which the strides of their cast may depend.
        self._keeps_layouts = not any(name in op.mapped_rows for name, _ in casts)
        self._is_differentiated = any(map(is_differentiated, given.values()))
        self._forward: Runnable | None = None
        self._plans: dict[Hashable, BackwardPlan] = {}

    def run(
        self, arrays: Sequence[Any], addresses: list[int], scalars: tuple[complex, ...], stream: Any, kmap: Any
    ) -> Any:
        if stream is not None:
            return None
        inputs, originals = arrays, dict[str, torch.Tensor]()
        if self._casts:
            inputs, arrays = self._cast(arrays, addresses, originals)
        if not self._forward or (result := self._forward.run(arrays, addresses, scalars, None, kmap)) is None:
            result = self._call_again(arrays, scalars, kmap)
        if not self._is_differentiated:
            return result
        plan = self._plans.get(key := (scalars, *originals)) or self._new_plan(key, arrays, scalars, originals, result)
        computed = plan, kmap, originals, result, map(arrays.__getitem__, plan.saved_slots)
        return record(computed, *map(inputs.__getitem__, self._slots))

    def _cast(self, given: Sequence[Any], addresses: list[int], originals: Arguments) -> tuple[list[Any], list[Any]]:
        """The tensors that autograd sees, and those that are multiplied. They differ where `is_cast_inside` holds.

        A cast's layout follows from its original's, so the key holds for it, once its address is filled in.
        """
        inputs, arrays = list(given), list(given)
        with torch._C.DisableTorchFunction():  # modes do not see autocast's own casts either
            for slot, name, dtype, is_weight in self._casts:
                tensor = given[slot]
                if self._is_differentiated and ((is_kept := is_parameter(tensor)) or is_weight):
                    cast = cached_cast(tensor, dtype) if is_kept else tensor.detach().to(dtype)
                    originals[name] = tensor
                else:
                    cast = inputs[slot] = tensor.to(dtype)
                arrays[slot], addresses[slot] = cast, cast.data_ptr()
        return inputs, arrays

    def _call_again(self, arrays: Sequence[Any], scalars: tuple[complex, ...], kmap: Any) -> Any:
        """Goes through the dispatcher, and notes the bound call that it finds, if any."""
        with torch.no_grad(), dispatcher.recording() as calls:
            result = dispatcher.call(self._op, arrays, self._options, scalars, None, kmap)
        self._forward = calls[0].bound if calls[0] and self._keeps_layouts else None
        return result

    def _new_plan(
        self, key: Hashable, arrays: Sequence[Any], scalars: tuple[complex, ...], originals: Arguments, result: Any
    ) -> BackwardPlan:
        keywords = self._op.keywords(self._options, scalars, None, None)
        keywords.pop("kmap", None)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        call = ForwardCall(self._op, keywords, self._names)
        return self._plans.setdefault(key, BackwardPlan(call, self._op.array_arguments(arrays), originals, result))
