"""Many matrix products of different sizes in one launch."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.op import Arguments, ArrayRole, IndexCheck, Lowered, Op, register
from ..frontends.registry import is_traced
from ..problems.arrays import ArraySpec, Operand
from ..problems.epilogue import Epilogue, Scalars
from ..problems.groups import ProblemList, RaggedProblem
from ..problems.jobs import Problem
from ..tuning.hints import Hint
from . import checks, gemm, gradients, lists
from .gradients import Array, ArrayLibrary
from .scalars import classified, with_scales

_RAGGED_ROLES = {name: role for name, role in gemm.ROLES.items() if name != "out"}
_RAGGED_ROLES |= {"offsets": ArrayRole.INDEX, "out": ArrayRole.OUTPUT}
_RAGGED_ARRAYS = tuple(_RAGGED_ROLES)


def grouped_gemm(
    a: Any,
    b: Any,
    *,
    offsets: Any = None,
    bias: Any = None,
    scale_a: Any = None,
    scale_b: Any = None,
    c: Any = None,
    alpha: complex = 1,
    beta: complex = 1,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    hint: Hint | None = None,
    tile: str | None = None,
    split_k: int | None = None,
    stream: Any = None,
) -> Any:
    """`gemm` for each of many groups, in one launch. Groups may be empty.

    Args:
        a, b: lists of matrices; or with `offsets`, a [M, K] and b [groups, K, N].
        offsets: the row of a at which each group ends, as int32 or int64. On the GPU they are never waited for,
            and a bad one makes the result NaN.
        bias, scale_a, scale_b, c: with lists, a list or one array for all groups. With `offsets`, bias and scale_b
            are [N] or [groups, N], scale_a is [M], and c broadcasts to [M, N].
        out: a list, or with `offsets` an array [M, N].
        alpha, beta, activation, out_dtype, precision, hint, tile, stream: as for `gemm`.
        split_k: groups are never split, so any pin counts as 1.

    Returns:
        A list of results, or with `offsets` one array [M, N].
    """
    scalars, reads_c, kind = classified(alpha, beta, c)
    if scale_a is not None or scale_b is not None:
        scalars, kind, scale_a, scale_b = with_scales(scalars, kind, scale_a, scale_b)
    options = activation, out_dtype, precision, hint, tile, split_k, reads_c, kind
    inputs = a, b, c, bias, scale_a, scale_b
    if offsets is not None:
        return dispatcher.call(_RAGGED, (*inputs, checks.as_indices(offsets), out), options, scalars, stream)
    columns = _columns(*inputs, out)
    if not a and type(stream) is not dispatcher.Interceptor:
        return []
    if is_traced():  # the tracer cannot follow a cache, and takes each list as one argument
        return dispatcher.call(_MEMBER, columns, options, scalars, stream)
    absent = [None] * len(a)
    arrays = list(itertools.chain.from_iterable([column or absent for column in columns]))
    return dispatcher.call(_list_op(len(a)), arrays, options, scalars, stream)


def _columns(*arguments: Any) -> list[Sequence[Any] | None]:
    columns: list[Sequence[Any] | None] = []
    for name, given in zip(gemm.ARRAYS, arguments, strict=True):
        if lists.is_list(given):
            if len(given) != len(arguments[0]):
                raise ValueError(f"a has {len(arguments[0])} groups but {name} has {len(given)}")
            columns.append(given)
        elif name in ("a", "b") or (name == "out" and given is not None):
            raise TypeError(
                f"{name} is of type {type(given).__name__}; pass lists of matrices, or offsets with a [M, K] and "
                "b [groups, K, N]"
            )
        else:
            columns.append(None if given is None else [given] * len(arguments[0]))
    return columns


def _lower_member(specs: Sequence[Any], **options: Any) -> Lowered:
    checks.matrix("a", specs[0]), checks.matrix("b", specs[1])
    return gemm.lower(specs, **options, takes_every_integer=False)


def _lower_list(specs: Sequence[Any], **options: Any) -> Lowered:
    def in_own_slot(operand: Operand, index: int) -> Operand:
        return replace(operand, slot=operand.slot * count + index)

    count, members, results = len(specs) // len(gemm.ARRAYS), [], list[ArraySpec]()
    for index in range(count):
        try:
            lowered = _lower_member(specs[index::count], **options)
        except (TypeError, ValueError) as error:
            raise type(error)(f"group {index}: {error}") from None
        assert isinstance(lowered.problem, Problem)
        members.append(lowered.problem.map(functools.partial(in_own_slot, index=index)))
        results += lowered.results
    request = checks.request(options["hint"], options["tile"], options["split_k"])
    return Lowered(ProblemList(tuple(members)), tuple(results), request)


@functools.lru_cache(64)
def _list_op(count: int) -> Op:
    roles = {slot: role for name, role in gemm.ROLES.items() for slot in lists.slot_names(name, count)}
    return Op(grouped_gemm, roles, _lower_list, gemm.OPTIONS, listed_outputs=count, member=_MEMBER)


def _per_group(name: str, spec: ArraySpec, shape: tuple[int, int, int]) -> tuple[int, ...]:
    """The strides of a vector along the columns, which may differ from group to group."""
    groups, _, columns = shape
    given = spec.shape
    if len(given) == 2:
        spec = spec._replace(shape=(given[0], 1, given[1]), strides=(spec.strides[0], 0, spec.strides[1]))
    try:
        return checks.broadcast_strides(name, spec, (groups, 1, columns))
    except ValueError:
        raise ValueError(f"{name} has shape {given}, and must have shape {(columns,)} or {(groups, columns)}") from None


def _ragged_shape(a: ArraySpec, b: ArraySpec | None, ends: Operand) -> tuple[int, int, int]:
    if b is None or len(b.shape) != 3:
        raise ValueError(f"b has shape {b and b.shape}, and with offsets must have three axes: [groups, K, N]")
    checks.extents("b", b)
    (rows, depth), (groups, b_depth, columns) = a.shape, b.shape
    if depth != b_depth:
        raise ValueError(f"a has shape {a.shape} and b has shape {b.shape}, but their inner sizes must be equal")
    if ends.positions != groups or (rows and not groups):
        raise ValueError(
            f"offsets has {ends.positions} numbers and b has {groups} groups; pass at least one group, and the row "
            "at which each ends, with no leading 0"
        )
    return groups, rows, columns


def _lower_ragged(
    specs: Sequence[Any],
    *,
    activation: Any = None,
    out_dtype: Any = None,
    precision: Any = "full",
    hint: Any = None,
    tile: Any = None,
    split_k: Any = None,
    reads_c: bool = True,
    scalars: Scalars = Scalars.ONES,
) -> Lowered:
    a, b, c, bias, scale_a, scale_b, offsets, out = specs
    ends = checks.indices("offsets", _RAGGED_ARRAYS.index("offsets"), offsets)
    shape = _ragged_shape(checks.matrix("a", a), b, ends)

    def operand(name: str, spec: ArraySpec, strides: Sequence[int], own_shape: tuple[int, ...] = shape) -> Operand:
        return checks.operand(_RAGGED_ARRAYS, name, spec, own_shape, strides).part()

    def shared(name: str, spec: ArraySpec, sides: tuple[int, ...] = shape[1:]) -> Operand:
        return operand(name, spec, (0, *checks.broadcast_strides(name, spec, sides)), (shape[0], *sides))

    operands = shared("a", a, a.shape), operand("b", b, checks.broadcast_strides("b", b, b.shape), b.shape)
    product = checks.product_dtype(operands[0].dtype, operands[1].dtype)
    terms = (
        c and shared("c", c),
        bias and operand("bias", bias, _per_group("bias", bias, shape)),
        scale_a and operand("scale_a", scale_a, checks.scale_strides("scale_a", scale_a, shape, -2)),
        scale_b and operand("scale_b", scale_b, _per_group("scale_b", scale_b, shape)),
    )
    result = checks.result_spec(
        out, out_dtype, shape[1:], checks.default_result(product, scalars, activation, any(terms))
    )
    epilogue = Epilogue(
        shared("out", result), terms[0] if reads_c else None, *terms[1:], checks.activation(activation), scalars
    )
    checks.result_can_hold(epilogue, product)
    problem = RaggedProblem(*operands, epilogue, checks.precision(precision), ends=ends)
    return Lowered(problem, (result,), checks.request(hint, tile, split_k), IndexCheck.ON_HOST)


def _weights_gradient(xp: ArrayLibrary, grad: Array, call: Arguments, late: Arguments) -> Array:
    left, right, is_transposed = gemm.gradient_operands(xp, "b", call["a"], call["b"], grad)
    alpha, dtype = gradients.conjugate(call["alpha"]), gradients.gradient_dtype("b", call)
    if xp.is_complex(grad.dtype) or late or alpha != 1:
        dtype = gradients.wide_dtype(xp, dtype, grad.dtype)
    total = xp.grouped_grad_weight(left.mT, right, call["offsets"], dtype, call["precision"])
    return gradients.times(xp, gemm.scaled(xp, total.mT if is_transposed else total, late), alpha)


def _ragged_gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments) -> Array:
    a, b, offsets, own = call["a"], call["b"], call["offsets"], call[name]

    def is_per_group(name: str) -> bool:
        return name in ("bias", "scale_b") and len(call[name].shape) == 2 and call[name].shape[0] > 1

    def summed_by_group(rows: Array) -> Array:
        groups, is_bad = xp.groups_of_rows(offsets, grad)
        return xp.where(is_bad, math.nan, xp.segment_sum(gradients.in_wide_dtype(xp, rows), groups, b.shape[0]))

    if name in _RAGGED.biases:
        return gradients.bias_gradient(xp, name, summed_by_group(grad) if is_per_group(name) else grad, call)
    given = gemm.scales_of(call)
    scales = {key: own[xp.groups_of_rows(offsets, grad)[0]] if is_per_group(key) else own for key, own in given.items()}
    if name in scales:
        unscaled = grouped_gemm(a, b, offsets=offsets, **gemm.unscaled_keywords(xp, grad, call))
        total = gemm.scaled(xp, unscaled.conj() * grad, scales, without=name)
        total = gradients.summed_to(xp, given[name].shape, summed_by_group(total) if is_per_group(name) else total)
        return gradients.real_if_real(xp, total, own).reshape(own.shape)
    grad, late = gemm.with_late_scales(xp, grad, scales)
    if name == "b":
        return gradients.real_if_real(xp, _weights_gradient(xp, grad, call, late), b)
    keywords = gradients.operand_keywords(xp, name, grad, call) | late
    total = grouped_gemm(grad, b.conj().mT, offsets=offsets, hint=Hint.BACKWARD_INPUT, **keywords)
    return gradients.real_if_real(xp, total, a)


def _list_gradients(xp: ArrayLibrary, name: str, members: Sequence[tuple[Array, Arguments]]) -> list[Array]:
    """One array's gradient for each member, given its gradient and its call. The operands' take one launch."""
    if name not in _MEMBER.operands or not members:
        return [gemm.gradient(xp, name, *member) for member in members]
    products = [
        gemm.gradient_operands(xp, name, call["a"], call["b"], gemm.scaled(xp, grad, gemm.scales_of(call)))
        for grad, call in members
    ]
    (lefts, rights, are_transposed), calls = zip(*products, strict=True), [call for _, call in members]
    wanted = {gradients.gradient_dtype(name, call) for call in calls}
    if any(xp.is_complex(matrix.dtype) for matrix in (*lefts, *rights)):
        dtype = None
    else:
        dtype = wanted.pop() if len(wanted) == 1 else gradients.wide_dtype(xp, *wanted)
    alpha, precision, hint = gradients.conjugate(calls[0]["alpha"]), calls[0]["precision"], gemm.GRADIENT_HINTS[name]
    totals = grouped_gemm(lefts, rights, alpha=alpha, precision=precision, out_dtype=dtype, hint=hint)
    return [
        gradients.real_if_real(xp, total.mT if is_transposed else total, call[name])
        for total, is_transposed, call in zip(totals, are_transposed, calls, strict=True)
    ]


_MEMBER = Op(grouped_gemm, gemm.ROLES, _lower_member, gemm.OPTIONS)
_RAGGED = register(
    Op(
        grouped_gemm,
        _RAGGED_ROLES,
        _lower_ragged,
        gemm.OPTIONS,
        gradient=_ragged_gradient,
        list_gradient=_list_gradients,
    )
)
