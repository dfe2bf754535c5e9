"""The autograd node of a call on lists, in which a tensor may serve several members."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...dispatch.op import Arguments
from ...ops.gradients import in_wide_dtype, wide_dtype, without_float8
from .activations import follows_from_result, from_input, from_result
from .array_library import xp
from .autograd import ForwardCall, bias_spec, without_autocast


class Lists(torch.autograd.Function):
    """A call on lists. Its tensors are one list after another."""

    @staticmethod
    def forward(ctx: Any, call: ForwardCall, *tensors: Any) -> Any:
        saved, activation = _lists(call.names, tensors), call.keywords["activation"]
        ctx.sharers = {name: _sharers(column) for name, column in saved.items()}
        results, ctx.biases = call.compute(saved), {}
        if not activation or all(follows_from_result(activation, result) for result in results):
            ctx.biases = {name: list(map(bias_spec, saved.pop(name))) for name in call.op.biases if name in saved}
            if activation:
                saved["out"] = results
        ctx.call, ctx.saved_names = call, tuple(saved)
        ctx.save_for_backward(*(tensor for column in saved.values() for tensor in column))
        return tuple(results)

    @staticmethod
    @without_autocast
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        call, saved = ctx.call, _lists(ctx.saved_names, ctx.saved_tensors)
        if not (activation := call.keywords["activation"]):
            before = [without_float8(xp, grad) for grad in grads]
        elif "out" in saved:
            before = list(map(functools.partial(from_result, activation), grads, saved.pop("out")))
        else:
            inputs = call.before_activation(saved, grads[0].dtype)
            before = list(map(functools.partial(from_input, activation), grads, inputs))
        columns = {**saved, **ctx.biases}
        given = (zip(columns, member, strict=True) for member in zip(*columns.values(), strict=True))
        calls = [{name: array for name, array in member if array is not None} | call.keywords for member in given]
        members, found = list(zip(before, calls, strict=True)), list[Any]()
        for name, needed in _lists(call.names, ctx.needs_input_grad[1:]).items():
            wanted = [sharers for sharers in ctx.sharers[name] if needed[sharers[0]]]
            found += _of_column(call.op.list_gradient, name, members, wanted)
        return None, *found


def _sharers(column: Sequence[Any]) -> list[list[int]]:
    """For each distinct tensor of a list, the members that have it."""
    members = collections.defaultdict(list)
    for index, tensor in enumerate(column):
        members[id(tensor)].append(index)
    return list(members.values())


def _of_column(
    rule: Callable[..., list[Any]],
    name: str,
    members: Sequence[tuple[torch.Tensor, Arguments]],
    wanted: list[list[int]],
) -> list[Any]:
    """The gradients of one list. That of a shared tensor is added up here, since autograd would round every term."""
    chosen = []
    for sharers in wanted:
        for grad, call in map(members.__getitem__, sharers):
            wider = {"gradient_dtypes": {name: wide_dtype(xp, call[name].dtype)}} if len(sharers) > 1 else {}
            chosen.append((grad, call | wider))
    terms, found = iter(rule(xp, name, chosen)), list[Any]([None] * len(members))
    for first, *others in wanted:
        found[first] = next(terms)
        for _ in others:
            found[first] = in_wide_dtype(xp, found[first]) + next(terms)
    return found


def _lists(names: tuple[str, ...], flat: tuple[Any, ...]) -> dict[str, list[Any]]:
    count = len(flat) // len(names)
    return {name: list(flat[i * count : (i + 1) * count]) for i, name in enumerate(names)}
