"""The matrix product of picked rows."""

import functools
from collections.abc import Sequence
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.op import Arguments, ArrayRole, IndexCheck, Lowered, Op, register
from ..problems.arrays import ArraySpec, Operand
from ..problems.epilogue import Epilogue, Scalars
from ..problems.jobs import Problem
from ..tuning.hints import Hint
from . import checks, gemm, gradients
from .gradients import Array, ArrayLibrary
from .scalars import classified

_ROLES = {
    **dict.fromkeys(("a", "b"), ArrayRole.OPERAND),
    **dict.fromkeys(("c", "bias"), ArrayRole.BIAS),
    **dict.fromkeys(("a_rows", "b_rows", "out_rows"), ArrayRole.INDEX),
    "out": ArrayRole.OUTPUT,
}
_ARRAYS = tuple(_ROLES)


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
    scalars, reads_c, kind = classified(alpha, beta, c)
    arrays = a, b, c, bias, *map(checks.as_indices, (a_rows, b_rows, out_rows)), out
    options = trans_a, accumulate, check_indices, activation, out_dtype, precision, hint, tile, split_k
    op = _ADDING if checks.flag("accumulate", accumulate) else _STORING
    return dispatcher.call(op, arrays, (*options, reads_c, kind), scalars, stream)


def _picked(name: str, spec: ArraySpec, shape: tuple[int, ...], indices: Operand | None = None) -> Operand:
    operand = checks.operand(_ARRAYS, name, spec, shape, checks.broadcast_strides(name, spec, shape))
    return operand.picked(indices) if indices else operand


def _described(operand: Operand) -> str:
    name = f"{operand.name}[{operand.picks.indices.name}]" if operand.picks else operand.name
    return f"{name} has shape {operand.shape}"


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
    *,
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
    epilogue = Epilogue(
        target, c if reads_c else None, bias, None, None, checks.activation(activation), scalars, adds=bool(accumulate)
    )
    checks.result_can_hold(epilogue, product)
    checking = checks.flag("check_indices", check_indices) and any(given_indices)
    problem, request = Problem(a, b, epilogue, checks.precision(precision)), checks.request(hint, tile, split_k)
    return Lowered(problem, (result,), request, IndexCheck.ALWAYS if checking else IndexCheck.NEVER)


def places(xp: ArrayLibrary, rows: Array, count: int) -> Array:
    """The indices, with `count` in place of each that names no row."""
    return xp.where((rows >= 0) & (rows < count), rows, count)


def gathered(xp: ArrayLibrary, matrix: Array, rows: Array | None) -> Array:
    """matrix[rows], with zeros for an index that names no row."""
    return matrix if rows is None else xp.pad(matrix, (1, 0))[places(xp, rows, matrix.shape[0])]


def _gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments, out_rows: Array | None = None) -> Array:
    """The gradient for one array, where that for the result is grad[out_rows]."""
    if name in _STORING.biases:
        return gradients.bias_gradient(xp, name, gathered(xp, grad, out_rows), call)
    a, b, own, rows = call["a"], call["b"], call[name], call.get(f"{name}_rows")
    picks: Arguments
    if name == "b":
        left, right, picks = a.conj(), grad, {"a_rows": call.get("a_rows"), "b_rows": out_rows}
    elif call["trans_a"]:
        left, right, picks = b.conj(), gathered(xp, grad, out_rows).mT, {"a_rows": call.get("b_rows")}
    else:
        left, right, picks = grad, gathered(xp, b, call.get("b_rows")).conj().mT, {"a_rows": out_rows}
    keywords = {**gradients.operand_keywords(xp, name, grad, call), "trans_a": name == "b" and not call["trans_a"]}
    if rows is not None:  # a row that was read many times gets many additions, so they are not rounded to 16 bits
        dtype = keywords.pop("out_dtype")
        total = xp.zeros(own.shape, gradients.wide_dtype(xp, grad.dtype if dtype is None else dtype), grad)
        keywords.update(out=total, out_rows=rows, accumulate=True)
    hint = Hint.BACKWARD_WEIGHT if keywords["trans_a"] else Hint.BACKWARD_INPUT
    return gradients.real_if_real(
        xp, gather_gemm(left, right, **picks, **keywords, check_indices=False, hint=hint), own
    )


def _scatter_gradients(xp: ArrayLibrary, names: Sequence[str], grad: Array, call: Arguments) -> Arguments:
    """The gradients of a call with `out`. `grad` is for all its rows, and the name "out" for what they held before."""
    rows: Array = call.get("out_rows")
    found, count = {}, grad.shape[0]
    own, own_rows = gradients.without_float8(xp, grad), rows
    if "out" in names and not call["accumulate"]:
        ones = xp.zeros((rows.shape[0], 1), xp.float32, grad) + 1
        found["out"] = xp.where(xp.segment_sum(ones, places(xp, rows, count), count + 1)[:-1] > 0, 0, own)
    elif "out" in names:
        found["out"] = grad
    if call["activation"]:  # the result went into `out`, so what came before it is computed again
        kept = "a_rows", "b_rows", "trans_a", "bias", "alpha", "beta", "precision"
        c = gathered(xp, xp.broadcast_to(call["c"], grad.shape), rows) if "c" in call else None
        keywords = {"c": c, "out_dtype": own.dtype, "check_indices": False, **{key: call.get(key) for key in kept}}
        before = gather_gemm(call["a"], call["b"], **keywords)
        own, own_rows = xp.activation_gradient(call["activation"], gathered(xp, own, rows), before), None
    for name in [name for name in names if name != "out"]:
        if name == "c" and rows is not None:
            terms = gradients.in_wide_dtype(xp, gathered(xp, own, own_rows))
            spread = xp.segment_sum(terms, places(xp, rows, count), count + 1)
            found[name] = gradients.bias_gradient(xp, name, spread[:-1], call)
        else:
            found[name] = _gradient(xp, name, own, call, own_rows)
    return found


_op = functools.partial(
    Op,
    gather_gemm,
    _ROLES,
    lower,
    ("trans_a", "accumulate", "check_indices", *gemm.OPTIONS),
    gradient=_gradient,
    in_place_gradient=_scatter_gradients,
)
_STORING, _ADDING = register(_op()), _op(c_may_be_out=False)
