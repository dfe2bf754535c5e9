"""Checks `reduce` and `axis`, and lowers a product whose result is reduced."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...dispatch.op import Lowered
from ...problems import batching, dtypes
from ...problems.arrays import ArraySpec, Operand, dense_strides
from ...problems.dtypes import DType
from ...problems.jobs import Problem
from ...problems.reductions import LARGEST_K, ReducedProblem, Reduction
from .. import checks

_NAMES = "sum", "max", "min", "argmax", "argmin", "logsumexp"


@dataclass(frozen=True)
class TopK:
    """As `reduce`, keeps the k largest or smallest values, sorted, and their indices. k is at most 64."""

    k: int
    largest: bool = True

    def __post_init__(self) -> None:
        checks.count("k", self.k, 1, LARGEST_K)
        checks.flag("largest", self.largest)


def reduction_of(reduce: Any, axis: Any, index_dtype: str) -> Reduction:
    if not isinstance(axis, numbers.Integral) or axis not in (-1, -2):
        raise ValueError(f"axis is {axis!r}; pass -1 to reduce each row of the product, or -2 to reduce each column")
    if isinstance(reduce, TopK):
        return Reduction("largest" if reduce.largest else "smallest", int(reduce.k), int(axis), True, index_dtype)
    if not (isinstance(reduce, str) and reduce in _NAMES):
        raise ValueError(f"reduce is {reduce!r}, and must be {', '.join(map(repr, _NAMES))} or a cutlass_ops.TopK")
    is_index = reduce.startswith("arg")
    return Reduction(reduce.removeprefix("arg"), 1, int(axis), not is_index, index_dtype if is_index else None)


def _check(reduction: Reduction, product: ArraySpec, matrix_axes: int) -> None:
    if -reduction.axis > matrix_axes:
        raise ValueError(
            f"axis is {reduction.axis}, which is no row or column of a product of shape {product.shape}; "
            "give the vector a second axis"
        )
    if reduction.selects and (length := product.shape[reduction.axis]) < reduction.kept:
        raise ValueError(
            f"reduce selects {reduction.kept} of {length} values, "
            f"along axis {reduction.axis} of a product of shape {product.shape}"
        )
    if reduction.kind != "sum" and dtypes.BY_NAME[product.dtype].is_complex:
        raise TypeError("the values are complex, and only reduce='sum' takes those; pass epilogue=abs, or take .real")


def _results(reduction: Reduction, product: ArraySpec, out: ArraySpec | None, out_dtype: Any) -> list[ArraySpec]:
    shape, dtype = list(product.shape), dtypes.BY_NAME[product.dtype]
    if reduction.is_pair:
        shape[reduction.axis] = reduction.kept
        return [ArraySpec.dense(tuple(shape), own) for own in (dtype, dtypes.BY_NAME[str(reduction.index_dtype)])]
    del shape[reduction.axis]
    if reduction.index_dtype:
        allowed = dtypes.int32, dtypes.int64
        return [checks.result_spec(out, None, tuple(shape), dtypes.BY_NAME[reduction.index_dtype], results=allowed)]
    if reduction.kind == "sum" and dtype.is_integer:  # as in numpy
        dtype = dtypes.BY_NAME["uint64" if dtype.name.startswith("u") else "int64"]
    return [checks.result_spec(out, out_dtype, tuple(shape), dtype, results=checks.EVERY_RESULT)]


def _unrounded(problem: Problem) -> DType:
    result = problem.out.dtype
    value = dtypes.epilogue_type(problem.accumulator_type, result)
    return result if result.is_integer else value if result.is_complex else value.real


def lower(
    unreduced: Lowered,
    reduction: Reduction,
    operands: Sequence[Any],
    outputs: dict[str, int],
    out: ArraySpec | None,
    out_dtype: Any,
) -> Lowered:
    """Reduces a lowered product, whose batch axes are as the call gave them.

    `operands` are the specs of a and b, and `outputs` gives the slot of each result by its name.
    """
    problem, (product,), rank = unreduced.problem, unreduced.results, len(unreduced.problem.outputs[0].shape)
    assert isinstance(problem, Problem)
    axes = [*range(rank - 2), *(axis for axis, own in zip((-2, -1), operands, strict=True) if len(own.shape) > 1)]
    _check(reduction, product, len(axes) - rank + 2)
    results, reduced = _results(reduction, product, out, out_dtype), axes[reduction.axis]
    if not reduction.is_pair:
        axes.remove(reduced)

    # The first result, broadcast to the product, decides which batch axes can merge.
    first, strides = results[0], [0] * rank
    for axis, stride in zip(axes, checks.broadcast_strides("out", first, first.shape), strict=True):
        strides[axis] = stride
    step, strides[reduced], dtype = strides[reduced], 0, _unrounded(problem)
    problem = replace(problem, epilogue=replace(problem.epilogue, out=replace(problem.out, strides=tuple(strides))))
    problem = batching.simplify(problem.transposed if reduced == -2 else problem, keeps_n=True)
    problem = problem.with_shared_operand() if operands[1].starts_at_a else problem
    *lines, _ = shape = problem.out.shape

    def output(name: str, spec: ArraySpec) -> Operand:
        own = tuple(stride // first.item_size * spec.item_size for stride in (*problem.out.strides[:-1], step))
        return Operand(name, outputs[name], dtypes.BY_NAME[spec.dtype], (*lines, reduction.kept), own, spec.alignment)

    written = list(map(output, outputs, results))
    nowhere = replace(problem.out, dtype=dtype, strides=dense_strides(shape, dtype.size))
    job = ReducedProblem(
        replace(problem, epilogue=replace(problem.epilogue, out=nowhere)),
        reduction,
        written[0] if reduction.has_values else None,
        written[-1] if reduction.index_dtype else None,
    )
    return Lowered(job, tuple(results), unreduced.request)
