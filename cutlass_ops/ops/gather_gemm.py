"""The matrix product of picked rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.op import IndexCheck, Lowered, Op
from ..problems.arrays import ArraySpec, Operand
from ..problems.epilogue import Epilogue, Scalars
from ..problems.jobs import Problem
from ..tuning.hints import Hint
from . import checks
from .scalars import classified

_ARRAYS = ("a", "b", "c", "bias", "a_rows", "b_rows", "out_rows", "out")
_OPTIONS = ("trans_a", "accumulate", "check_indices", "activation", "out_dtype", "precision", "hint", "tile", "split_k")


def gather_gemm(
    a: Any,
    b: Any,
    *,
    a_rows: Any = None,
    b_rows: Any = None,
    out_rows: Any = None,
    trans_a: bool = False,
    accumulate: bool = False,
    check_indices: bool = True,
    bias: Any = None,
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
    """out[out_rows] = activation(alpha * a[a_rows] @ b[b_rows] + beta * c[out_rows] + bias), with no gathered copy.

    Args:
        a, b: matrices of any library, dtype and strides that `gemm` takes.
        a_rows, b_rows, out_rows: int32 or int64 indices, on the host or the GPU. -1 reads a row of zeros, or
            writes nothing. `out_rows` needs `out`, whose other rows stay as they are.
        trans_a: multiply a[a_rows].T, so that both gathers run along the sum: a weight gradient.
        accumulate: add the finished result to `out`. Only then may `out_rows` repeat.
        check_indices: raise IndexError for an index out of range, which waits for the GPU. Otherwise it counts as -1.
        bias, c, alpha, beta, activation, out, out_dtype, precision, hint, tile, split_k, stream: as for `gemm`.

    Returns:
        `out`, or a new array.
    """
    alpha, beta, scalars = classified(alpha, beta, c)
    arrays = a, b, c, bias, *map(checks.as_indices, (a_rows, b_rows, out_rows)), out
    options = trans_a, accumulate, check_indices, activation, out_dtype, precision, hint, tile, split_k
    op = _ADDING if checks.flag("accumulate", accumulate) else _STORING
    return dispatcher.call(op, arrays, (*options, beta != 0, scalars), (alpha, beta), stream)


def _picked(name: str, spec: ArraySpec, shape: tuple[int, ...], indices: Operand | None = None) -> Operand:
    operand = checks.operand(_ARRAYS, name, spec, shape, checks.broadcast_strides(name, spec, shape))
    return operand.picked(indices) if indices else operand


def _described(factor: Operand) -> str:
    name = f"{factor.name}[{factor.picks.indices.name}]" if factor.picks else factor.name
    return f"{name} has shape {factor.shape}"


def _result_shape(out: ArraySpec | None, out_rows: Operand | None, product: tuple[int, int]) -> tuple[int, int]:
    if out_rows is None:
        return product
    if out is None:
        raise ValueError("out_rows picks rows of out, so it needs out; pass the array to write into")
    if out_rows.positions != product[0]:
        raise ValueError(f"out_rows has {out_rows.positions} indices, but the product has shape {product}")
    return checks.matrix("out", out).shape[0], product[1]


def lower(
    specs: Sequence[Any],
    trans_a: Any = False,
    accumulate: Any = False,
    check_indices: Any = True,
    activation: Any = None,
    out_dtype: Any = None,
    precision: Any = "full",
    hint: Any = None,
    tile: Any = None,
    split_k: Any = None,
    reads_c: bool = True,
    scalars: Scalars = Scalars.ONES,
) -> Lowered:
    given_a, given_b, c, bias, *given_indices, out = specs
    a_rows, b_rows, out_rows = (
        spec and checks.indices(name, _ARRAYS.index(name), spec)
        for name, spec in zip(_ARRAYS[4:-1], given_indices, strict=True)
    )
    a = _picked("a", given_a, checks.matrix("a", given_a).shape, a_rows)
    b = _picked("b", given_b, checks.matrix("b", given_b).shape, b_rows)
    shapes, product = f"{_described(a)} and {_described(b)}", checks.product_dtype(a.dtype, b.dtype)
    a = a.transposed if checks.flag("trans_a", trans_a) else a
    if a.positions != b.lines:
        rule = "with trans_a they must have as many rows" if trans_a else "their inner sizes must be equal"
        raise ValueError(f"{shapes}, but {rule}: {a.positions} is not {b.lines}")
    if accumulate and out is None:
        raise ValueError("accumulate adds to out, so it needs out; pass the array to add to")

    shape = _result_shape(out, out_rows, (a.lines, b.positions))
    c, bias = c and _picked("c", c, shape, out_rows), bias and _picked("bias", bias, (a.lines, b.positions))
    result = checks.result_spec(
        out, out_dtype, shape, checks.default_result(product, scalars, activation, bool(c or bias))
    )
    target = _picked("out", result, shape, out_rows)
    if accumulate:
        checks.can_be_added_to("out", target.dtype)
    epilogue = Epilogue(target, c if reads_c else None, bias, None, None, activation, scalars, adds=bool(accumulate))
    checks.result_can_hold(epilogue, product)
    checking = checks.flag("check_indices", check_indices) and any(given_indices)
    problem, request = Problem(a, b, epilogue, checks.precision(precision)), checks.request(hint, tile, split_k)
    return Lowered(problem, (result,), request, IndexCheck.ALWAYS if checking else IndexCheck.NEVER)


_STORING = Op(gather_gemm, _ARRAYS, lower, ("alpha", "beta", *_OPTIONS))
_ADDING = replace(_STORING, c_may_be_out=False)
