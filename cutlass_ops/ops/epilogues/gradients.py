"""The gradients of a call with `epilogue` or `reduce`. Like the ops' own rules, this imports no framework.

The product was never stored, so it is computed again, a panel at a time. The framework then differentiates the plain
op, the expression and the reduction on that panel. All of this is float32 or wider, and a gradient is rounded once.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

from ...dispatch import dispatcher
from ...dispatch.op import Arguments
from ...dispatch.partition import Partition
from ...problems import dtypes
from ...problems.arrays import ArraySpec
from ...problems.epilogue import FIRST_NUMBER
from ...problems.expression import Expression, Node, Type
from ...problems.jobs import Work
from ...problems.reductions import Reduction
from ..gradients import Array, ArrayLibrary, in_wide_dtype
from .function import ARGUMENTS
from .fused_op import FusedOp

PANEL_ELEMENTS = 1 << 24
"""The elements of the product in a panel. It grows with the operands, since it gives a whole gradient for some."""
_GRAD, _INDICES = "the result's gradient", "the indices"


class Differentiator(ArrayLibrary, Protocol):
    """What the gradients of a function need of a framework, beyond what the ops' own rules do."""

    def dtype(self, name: str) -> Any: ...

    def full(self, value: float, dtype: Any, like: Array) -> Array:
        """An array without axes."""

    def concatenate(self, arrays: Sequence[Array]) -> Array: ...

    def operation(self, name: str) -> Callable[..., Array]:
        """One of an Expression's, or "complex"."""

    def reduced(self, kind: str, x: Array, axis: int) -> Array: ...

    def take_along_axis(self, x: Array, indices: Array, axis: int) -> Array: ...

    def vjp(self, function: Callable[[Arguments], Array], arrays: Arguments, grad: Array) -> Arguments: ...

    def scan(
        self, step: Callable[..., tuple[Arguments, Arguments]], carry: Arguments, stacks: Arguments
    ) -> tuple[Arguments, Arguments]:
        """As `jax.lax.scan`."""


def _evaluated(
    xp: Differentiator, expression: Expression, acc: Array, arguments: Sequence[Array], numbers: Sequence[float]
) -> Array:
    types = {Type.REAL: acc.real.dtype} | {own: xp.dtype(own.name.lower()) for own in Type if own is not Type.REAL}

    def compute(node: Node, *operands: Array) -> Array:
        match node.operation:
            case "acc" | "argument":
                whole = acc if node.source is None else arguments[node.source]
                return xp.astype(getattr(whole, node.part) if node.part else whole, types[node.type])
            case "number":
                return xp.full(numbers[node.source - FIRST_NUMBER], types[node.type], acc)
            case "constant":
                return xp.full(float.fromhex(node.source), types[node.type], acc)
            case "cast":
                return xp.astype(operands[0], types[node.type])
            case "hypot":  # whose own gradient is NaN at 0
                return abs(xp.operation("complex")(*operands))
        return xp.operation(node.operation)(*operands)

    parts = [xp.broadcast_to(own, acc.shape) for own in expression.evaluate(compute)]
    return xp.operation("complex")(*parts) if expression.is_complex else parts[0]


class _Recomputation:
    def __init__(self, xp: Differentiator, op: FusedOp, arrays: Arguments, keywords: Arguments) -> None:
        self._xp, self._op = xp, op
        self._keywords: Arguments = keywords | {"stream": None}
        self._reduction: Reduction | None = keywords.get("reduce")
        specs = {
            name: ArraySpec.dense(tuple(own.shape), dtypes.BY_NAME[dtypes.name_of(own.dtype)])
            for name, own in arrays.items()
        }
        bare = {name: value for name, value in keywords.items() if name != "reduce"} | {"activation": None}
        call = dispatcher.intercept(op.function, **specs, **bare)
        job = (lowered := call.lower(call.arrays)).problem
        assert isinstance(job, Work)
        self._expression, self.partition = job.epilogue.function, Partition(call.op, call.arrays, lowered)
        is_integer = self.partition.acc_dtype.is_integer  # until the activation, which the plain op applies
        self._dtype = xp.dtype("float32" if is_integer else self.partition.acc_dtype.name)

    def __call__(self, arrays: Arguments) -> Array:
        xp, reduction = self._xp, self._reduction
        given = {name: own for name, own in arrays.items() if name in self._op.arrays}
        values = self._op.unfused(given, self._keywords, self._dtype)
        if self._expression:
            arguments = [arrays[name] for name in ARGUMENTS if name in arrays]
            values = _evaluated(xp, self._expression, values, arguments, self._keywords["epilogue"].numbers)
        if not reduction:
            return values
        if reduction.is_pair:
            return xp.take_along_axis(values, arrays[_INDICES], reduction.axis)
        return xp.reduced(reduction.kind, values, reduction.axis)

    def panels(self) -> tuple[dict[str, int], int, int]:
        """The axis along which each array is cut, its length, and the length of a panel."""
        partition, reduction = self.partition, self._reduction
        of_result = list(partition.axes["out"])
        if reduction:
            of_result[reduction.axis] = None
        if not (labels := list(filter(None, of_result))):
            return {}, 1, 1
        if reduction and not reduction.is_pair:
            del of_result[reduction.axis]
        length = partition.extents[label := max(labels, key=partition.extents.__getitem__)]
        axes = partition.axes | dict.fromkeys((_GRAD, _INDICES), tuple(of_result))
        sizes = {name: math.prod(spec.shape) for name, spec in partition.specs.items()}
        budget = max([PANEL_ELEMENTS, *(size for name, size in sizes.items() if label not in axes[name])])
        step = max(1, budget * length // max(1, sizes["out"]))
        return {name: own.index(label) for name, own in axes.items() if label in own}, length, step


def gradients(
    xp: Differentiator,
    op: FusedOp,
    arrays: Arguments,
    keywords: Arguments,
    names: Collection[str],
    grad: Array,
    indices: Array = None,
) -> Arguments:
    """The gradients for some of a call's arrays, not yet rounded. A TopK's also need its indices."""
    recomputed = _Recomputation(xp, op, arrays, keywords)
    given = arrays | {name: in_wide_dtype(xp, arrays[name]) for name in names} | {_GRAD: grad}
    given |= {} if indices is None else {_INDICES: indices}
    axes, length, step = recomputed.panels()

    def of_panel(own: Arguments) -> Arguments:
        return xp.vjp(lambda inputs: recomputed(own | inputs), {name: own[name] for name in names}, own[_GRAD])

    if step >= length:
        return of_panel(given)

    def add_panel(totals: Arguments, parts: Arguments) -> tuple[Arguments, Arguments]:
        found = of_panel(given | {name: xp.moveaxis(own, 0, axes[name]) for name, own in parts.items()})
        own = {name: xp.moveaxis(found[name], axes[name], 0) for name in names if name in axes}
        return {name: total + found[name] for name, total in totals.items()}, own

    cut = {name: xp.moveaxis(own, axes[name], 0) for name, own in given.items() if name in axes}
    totals = {name: xp.zeros(given[name].shape, given[name].dtype, grad) for name in names if name not in axes}
    whole = length - length % step
    stacks = {name: own[:whole].reshape((whole // step, step, *own.shape[1:])) for name, own in cut.items()}
    totals, stacks = xp.scan(add_panel, totals, stacks)
    found = {name: own.reshape((whole, *own.shape[2:])) for name, own in stacks.items()}
    if whole < length:
        totals, rest = add_panel(totals, {name: own[whole:] for name, own in cut.items()})
        found = {name: xp.concatenate([own, rest[name]]) for name, own in found.items()}
    return totals | {name: xp.moveaxis(own, 0, axes[name]) for name, own in found.items()}
