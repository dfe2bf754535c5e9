"""Takes over the calls on torch tensors that are autocast, differentiated, transformed, traced or seen by a mode."""

from collections.abc import Iterator
from typing import Any

import torch

from ...dispatch.call import Call
from ...dispatch.dispatcher import Runnable
from ...dispatch.op import OPS, Arguments, Op
from ...frontends.to_device import copy_to_device
from ...frontends.torch import check_storage, has_own_dispatch, host_tensor, is_differentiated, is_plain
from ...frontends.torch_modes import hidden, is_intercepted, records_above_autograd, tracer
from ...ops.epilogues.fused_op import FusedOp
from . import operators
from .autograd import ForwardCall, InPlace, OneResult
from .autograd_lists import Lists
from .bound_hook import BoundHook
from .casts import InnerCasts, autocast_operands, casts_of, is_cast_inside
from .determinism import in_fixed_order
from .transforms import is_transformed, transformed


def _tensors_in(arrays: Arguments) -> Iterator[tuple[str, torch.Tensor]]:
    for name, given in arrays.items():
        named = ((f"{name}[{i}]", own) for i, own in enumerate(given)) if type(given) is list else [(name, given)]
        yield from ((own_name, own) for own_name, own in named if isinstance(own, torch.Tensor))


def take_over(call: Call) -> tuple[Any, Runnable | None] | None:
    """The dispatch hook for torch's tensors."""
    result = _result(call)
    if result is NotImplemented:
        return None
    tensors = [own for own in call.arrays if own is not None]
    can_be_bound = call.op.listed_outputs is None and call.arrays[-1] is None and not isinstance(call.op, FusedOp)
    if can_be_bound and all(map(_is_plain_tensor, tensors)) and len({own.device for own in tensors}) == 1:
        return result, None if is_intercepted() or is_transformed(tensors) or result.is_meta else BoundHook(call)
    return result, None


def _is_plain_tensor(array: Any) -> bool:
    return isinstance(array, torch.Tensor) and is_plain(type(array))


def _result(call: Call) -> Any:
    """The result of a call, or NotImplemented if torch has no part in it."""
    function, arrays, keywords = call.op.function, call.array_arguments(), call.keywords()
    if records_above_autograd():
        return operators.as_operator(function, arrays, keywords)
    op, tensors = OPS.get(function, call.op), dict(_tensors_in(arrays))
    if is_transformed(tensors.values()):
        return transformed(op, _on_one_device(arrays | autocast_operands(op, arrays)), keywords)
    types, are_meta = set(map(type, tensors.values())), {own.is_meta for own in tensors.values()}
    if len(are_meta) > 1:
        raise ValueError("some tensors are on the device 'meta', and some are not; move them to one device")
    if not (is_wrapped := any(map(has_own_dispatch, types))):
        for name, tensor in tensors.items():
            check_storage(tensor, name)  # before a cast reads it
    if any(map(is_differentiated, tensors.values())):
        if isinstance(op, FusedOp) and "out" not in arrays:
            return transformed(op, _on_one_device(arrays | autocast_operands(op, arrays)), keywords)
        inner = {name: dtype for name, dtype in casts_of(op, arrays).items() if is_cast_inside(op, name, arrays[name])}
        outer = autocast_operands(op, {name: own for name, own in arrays.items() if name not in inner})
        return _differentiated(op, arrays | outer, keywords, tuple(inner.items()))

    arrays.update(cast := autocast_operands(op, arrays))
    is_watched = is_intercepted() or not all(map(is_plain, types))
    if (
        is_wrapped
        or True in are_meta
        or tracer()
        or (is_watched and operators.has_operator(function, arrays, keywords))
    ):
        return operators.as_operator(function, arrays, keywords)
    if cast or is_intercepted():
        with hidden():
            return function(**arrays, **keywords)
    if torch.are_deterministic_algorithms_enabled():
        return in_fixed_order(call, arrays, keywords)
    return NotImplemented


def _on_one_device(arrays: Arguments) -> Arguments:
    """As tensors, where the result will be, so that autograd can save them and carry gradients back."""

    def as_tensor(array: Any) -> Any:
        if array is None or isinstance(array, torch.Tensor):
            return array
        if hasattr(array, "__cuda_array_interface__"):
            return torch.from_dlpack(copy_to_device(array))
        return host_tensor(array, "an argument")

    columns = {name: list(map(as_tensor, own if type(own) is list else [own])) for name, own in arrays.items()}
    tensors = [tensor for column in columns.values() for tensor in column if tensor is not None]
    if device := next((tensor.device for tensor in tensors if tensor.is_cuda), None):
        for name in columns.keys() - {"out", "offsets"}:  # offsets are checked only while they are on the host
            columns[name] = [x if x is None or x.is_cuda else x.to(device) for x in columns[name]]
    return {name: own if type(arrays[name]) is list else own[0] for name, own in columns.items()}


def _in_place(op: Op, arrays: Arguments, keywords: Arguments) -> torch.Tensor:
    out = arrays.pop("out")
    if not (op.in_place_gradient and ("out_rows" in arrays or keywords.get("accumulate"))):
        raise ValueError(
            f"an argument requires grad, and {op.function.__name__} with out= is not differentiable; leave out= out"
        )
    if (out if out._base is None else out._base).is_leaf and out.requires_grad:
        raise ValueError("out is a leaf that requires grad, which cannot be changed in place; pass out.clone()")
    return InPlace.apply(ForwardCall(op, keywords, tuple(arrays)), out, *arrays.values())


def _differentiated(op: Op, arrays: Arguments, keywords: Arguments, casts: InnerCasts) -> Any:
    """Makes a call as a node of the graph."""
    if not (op.gradient or isinstance(op, FusedOp)):
        raise ValueError(
            f"an argument requires grad, and {op.function.__name__} is not differentiable; "
            "call it under torch.no_grad()"
        )
    if not all(isinstance(array, torch.Tensor) and array.is_cuda for array in arrays.values()):
        arrays = _on_one_device(arrays)
    if "out" in arrays:
        return _in_place(op, arrays, keywords)
    call = ForwardCall(op, keywords, tuple(arrays))
    if any(type(arrays.get(name)) is list for name in op.operands):
        return list(Lists.apply(call, *(tensor for column in arrays.values() for tensor in column)))
    return OneResult.apply((call, casts), *arrays.values())
