"""Pooling over a kernel map's windows or over the samples of a batch, and its gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.op import Arguments, ArrayRole, Lowered, Op, register
from ..ops import checks
from ..ops.gradients import Array, ArrayLibrary
from ..problems.arrays import ArraySpec
from ..problems.pooling import REDUCTIONS, Links, Pooling
from ..problems.sparse_maps import MOST_ROWS
from ..tuning.selector import Request
from .kernel_map import KernelMap
from .lowering import RowChecks, check_floats
from .segment_building import samples_of
from .segment_map import SegmentMap

_LINKS = "links", "reverse_links"


def _call(op: Op, rows: tuple[Any, ...], kmap: Any, reduce: Any, stream: Any) -> Any:
    if not isinstance(kmap, KernelMap | SegmentMap):
        raise TypeError(f"kmap is of type {type(kmap).__name__}; pass what cutlass_ops.sparse.build_map returns")
    return dispatcher.call(op, (*rows, *kmap.links, None), (reduce,), (), stream, kmap)


def pool(features: Any, kmap: KernelMap | SegmentMap, reduce: str = "max", *, stream: Any = None) -> Any:
    """Reduces the active sites of each window, channel by channel.

    Args:
        features: [N, C], with a row for each of the map's inputs, in float16, bfloat16, float32 or float64.
        kmap: from `build_map`.
        reduce: "max", "mean" or "sum". Inactive sites do not count as zeros.
        stream: as for `gemm`.

    Returns:
        A new array [len(kmap.out_coords), C].
    """
    return _call(_POOL, (features,), kmap, reduce, stream)


def pool_grad(
    grad_out: Any, kmap: KernelMap | SegmentMap, reduce: str = "max", *, features: Any = None, stream: Any = None
) -> Any:
    """The gradient for the features of `pool`, given the gradient for its result.

    Only "max" needs the `features`. Rows that tie for a maximum share its gradient.
    """
    return _call(_GRAD, (grad_out, features), kmap, reduce, stream)


def pool_tangent(
    tangent: Any, kmap: KernelMap | SegmentMap, reduce: str = "max", *, features: Any = None, stream: Any = None
) -> Any:
    """How the result of `pool` changes with its features. It is the gradient of `pool_grad`."""
    return _call(_TANGENT, (tangent, features), kmap, reduce, stream)


def global_pool(features: Any, batch: Any, batch_size: int, reduce: str = "mean") -> Any:
    """Reduces the rows of each sample, channel by channel. It waits for the GPU, to check `batch`.

    Args:
        features: [N, C], in float16, bfloat16, float32 or float64.
        batch: int32 or int64 [N], the sample of each row, in any order.
        batch_size: the number of samples.
        reduce: "mean", "sum", "max" or "first".

    Returns:
        A new array [batch_size, C], with zeros for a sample that has no rows.
    """
    batch_size = checks.count("batch_size", batch_size, 0, MOST_ROWS)
    return pool(features, samples_of(checks.as_indices(batch), batch_size), reduce)


def check_reduction(reduce: Any, allowed: Sequence[str] = REDUCTIONS) -> None:
    if not (isinstance(reduce, str) and reduce in allowed):
        raise ValueError(f"reduce is {reduce!r}, and must be one of {', '.join(map(repr, allowed))}")


def _lower(names: Sequence[str], specs: Sequence[Any], *, kmap: KernelMap | SegmentMap, reduce: Any) -> Lowered:
    """Lowers any of the three ops. Each is linear in its first array."""
    check_reduction(reduce, REDUCTIONS[:-1] if isinstance(kmap, KernelMap) else REDUCTIONS)
    call, name = RowChecks(names, specs, kmap), names[0]
    given, scores = call.rows(name), call.rows("features") if reduce == "max" else None
    check_floats(given, scores or given)
    if scores and scores.positions != given.positions:
        raise ValueError(f"features has {scores.positions} channels, but {name} has {given.positions}")

    layouts: Sequence[Any] = (
        (kmap._forward.layout, kmap._backward.layout) if isinstance(kmap, KernelMap) else (kmap.layout,) * 2
    )
    forward, backward = (
        Links(call.operand(own, call.specs[own], (1, layout.length)), layout)
        for own, layout in zip(_LINKS, layouts, strict=True)
    )
    is_gradient = name == "grad_out"
    result = ArraySpec.dense((kmap.in_count if is_gradient else kmap.out_count, given.positions), given.dtype)
    values, out = None if given == scores else given, call.operand("out", result, result.shape)
    return Lowered(Pooling(values, scores, out, forward, backward, reduce, is_gradient), (result,), Request())


def _gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments) -> Array:
    """The gradient rule of all three ops. Each is linear, but for the choice that the features make."""
    if name == "features" and ("grad_out" in call or "tangent" in call):
        return xp.zeros(call[name].shape, call[name].dtype, grad)
    features = call["features"] if call["reduce"] == "max" else None
    return (pool_tangent if name == "grad_out" else pool_grad)(grad, call["kmap"], call["reduce"], features=features)


def _op(function: Callable[..., Any], out: str, **inputs: str) -> Op:
    roles = dict.fromkeys(inputs, ArrayRole.DATA) | dict.fromkeys(_LINKS, ArrayRole.MAP) | {"out": ArrayRole.OUTPUT}
    lower, rows = functools.partial(_lower, tuple(roles)), inputs | {"out": out}
    return register(Op(function, roles, lower, ("reduce",), scalars=(), gradient=_gradient, mapped_rows=rows))


_IN, _OUT = "in_count", "out_count"
_POOL = _op(pool, features=_IN, out=_OUT)
_GRAD = _op(pool_grad, grad_out=_OUT, features=_IN, out=_IN)
_TANGENT = _op(pool_tangent, tangent=_IN, features=_IN, out=_OUT)
