"""One step of an einsum: the contraction of two arrays, or the sum of one. Its lowering and its gradients."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.op import Arguments, ArrayRole, Lowered, Op, register
from ..problems import batching, dtypes
from ..problems.arrays import ArraySpec, Ones, Operand
from ..problems.epilogue import Epilogue, Scalars
from ..problems.jobs import Problem
from ..tuning.selector import Request
from . import checks, gradients, vectorising
from .gradients import Array, ArrayLibrary
from .subscripts import Subscripts, distinct, extents

_ROLES = {"a": ArrayRole.OPERAND, "b": ArrayRole.OPERAND, "out": ArrayRole.OUTPUT}
_ARRAYS = tuple(_ROLES)
_LARGEST_GATE = 32
"""The most elements that the smaller operand's own axes may have, and take the place of the summed axes in memory."""


def contract(
    a: Any,
    b: Any = None,
    *,
    subscripts: str = "",
    conj_a: bool = False,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    stream: Any = None,
) -> Any:
    """Contracts two arrays, or sums one. `subscripts` is the text of a parsed `Subscripts`."""
    return dispatcher.call(_CONTRACT, (a, b, out), (subscripts, conj_a, out_dtype, precision), (), stream)


def _strides(labels: str, spec: ArraySpec) -> dict[str, int]:
    """The stride of each label along which an array varies. A repeated label walks a diagonal."""
    strides: dict[str, int] = {}
    for label, extent, stride in zip(labels, spec.shape, spec.strides, strict=True):
        if extent > 1 and stride:
            strides[label] = strides.get(label, 0) + stride
    return strides


def _outermost_first(labels: Sequence[str], strides: dict[str, int]) -> list[str]:
    return sorted(labels, key=lambda label: -abs(strides.get(label, 0)))


def _memory_order(output: str, sizes: dict[str, int], larger: dict[str, int], smaller: dict[str, int]) -> list[int]:
    """The order in memory of a new result's axes: C order if that costs nothing, and else after the operands'."""
    long = [label for label in output if sizes[label] > 1]
    own, others = (
        _outermost_first([label for label in long if label in first and label not in second], first)
        for first, second in ((larger, smaller), (smaller, larger))
    )
    if own and others and long[-1] in own + others and all("".join(run) in "".join(long) for run in (own, others)):
        return list(range(len(output)))
    order = _outermost_first(list(larger), larger)
    summed = [place + 1 for place, label in enumerate(order) if label not in output]
    place = summed[-1] if summed and math.prod(sizes[label] for label in others) <= _LARGEST_GATE else len(order)
    order = [label for label in (*order[:place], *others, *order[place:]) if label in output]
    return [output.index(label) for label in (*(label for label in output if label not in order), *order)]


def _ones_like(a: Operand, result: dtypes.DType, shape: tuple[int, ...]) -> Ones:
    """The second operand of a sum. Its dtype widens the accumulators as far as the result needs."""
    dtype = dtypes.float64 if result.real is dtypes.float64 else a.dtype.real
    return Ones("ones", a.slot, dtype, shape, (0,) * len(shape))


def lower(specs: Sequence[Any], *, subscripts: str, conj_a: Any, out_dtype: Any, precision: Any) -> Lowered:
    """The result's axes all become batch axes, of which some then merge into m and n. The summed ones merge into k."""
    (inputs, output), out = (parsed := Subscripts.of_text(subscripts)), specs[-1]
    given = dict(zip(_ARRAYS, specs[: len(inputs)], strict=False))
    product = dtypes.product_type(*(checks.read_dtype(name, spec) for name, spec in given.items()))
    for name, spec in given.items():
        checks.extents(name, spec)
    sizes = extents(parsed, [spec.shape for spec in given.values()])
    strides = {"b": {}, **{name: _strides(labels, given[name]) for name, labels in zip(given, inputs, strict=True)}}
    larger, smaller = sorted((strides["a"], strides["b"]), key=lambda own: -math.prod(map(sizes.__getitem__, own)))

    shape = tuple(sizes[label] for label in output)
    order = _memory_order(output, sizes, larger, smaller)
    result = checks.result_spec(out, out_dtype, shape, product, order, checks.EVERY_RESULT)
    summed = _outermost_first([label for label in sizes if label not in output], smaller | larger)
    depths = tuple(sizes[label] for label in summed)
    checks.extents("the sum", result._replace(shape=(math.prod(depths),)))

    def along_k(name: str) -> Operand:
        steps = [strides[name].get(label, 0) for label in (*output, "", "", *summed)]
        operand = checks.operand(_ARRAYS, name, given[name], (*shape, 1, 1, *depths), steps)
        merged = operand.merged(len(shape) + 1, -1)
        return checks.conjugated(merged if all(depths) else replace(merged, folds=()), name == "a" and conj_a)

    a, written = along_k("a"), _strides(output, result)
    b = (along_k("b") if "b" in given else _ones_like(a, dtypes.BY_NAME[result.dtype], a.shape)).transposed
    steps = [written.get(label, 0) for label in (*output, "", "")]
    epilogue = Epilogue(checks.operand(_ARRAYS, "out", result, (*shape, 1, 1), steps), scalars=Scalars.ONES)
    checks.result_can_hold(epilogue, product)
    problem = checks.with_bytes_as_int8(Problem(a, b, epilogue, checks.precision(precision)))
    problem = batching.as_matrices(problem)
    is_shared = "b" in given and given["b"].starts_at_a
    return Lowered(problem.with_shared_operand() if is_shared else problem, (result,), Request())


def _on_diagonals(xp: ArrayLibrary, grad: Array, labels: str, shape: Sequence[int]) -> Array:
    """An array that is `grad` where its repeated labels agree, and zero elsewhere."""

    def along(axis: int) -> Array:
        return xp.arange(shape[axis], grad).reshape([shape[axis]] + [1] * (len(shape) - axis - 1))

    firsts = [labels.index(label) for label in labels]
    grad = grad.reshape([extent if firsts[axis] == axis else 1 for axis, extent in enumerate(shape)])
    for axis, first in enumerate(firsts):
        if first != axis:
            grad = xp.where(along(axis) == along(first), grad, 0)
    return grad


def gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments) -> Array:
    inputs, output = Subscripts.of_text(call["subscripts"])
    own, labels = call[name], inputs[name == "b"]
    sizes = dict(zip(labels, own.shape, strict=True))
    other_name, others = ("a", inputs[0]) if name == "b" else ("b", "".join(inputs[1:]))
    # An axis of length 1 may have been broadcast, and is summed here.
    kept = "".join(label for label in distinct(labels) if label in output + others and sizes[label] != 1)
    keywords = gradients.operand_keywords(xp, name, grad, {**call, "alpha": 1})
    del keywords["alpha"]
    if (other := call.get(other_name)) is None:
        total = contract(grad, subscripts=f"{output}->{kept}", **keywords)
    else:
        other = other if name == "b" and call["conj_a"] else other.conj()
        total = contract(grad, other, subscripts=f"{output},{others}->{kept}", **keywords)
    total = gradients.real_if_real(xp, total.conj() if name == "a" and call["conj_a"] else total, own)
    if tuple(total.shape) == tuple(own.shape) and kept == labels:
        return total
    found = dict(zip(kept, total.shape, strict=True))
    total = total.reshape([found.get(label, 1) for label in distinct(labels)])
    return _on_diagonals(xp, xp.broadcast_to(total, list(sizes.values())), labels, own.shape)


_CONTRACT = register(
    Op(
        contract,
        _ROLES,
        lower,
        ("subscripts", "conj_a", "out_dtype", "precision"),
        scalars=(),
        gradient=gradient,
        vectorised=vectorising.of_contraction,
        is_plain_product=True,
    )
)
