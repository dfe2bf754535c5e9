"""The gradients of gather_gemm."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ....dispatch.op import Arguments
from ....ops.gather_gemm import gather_gemm
from ....tuning.hints import Hint
from .epilogue import TERMS, factor_keywords, from_input, like_factor, of_term, wide_dtype, widened, without_activation


def places(rows: Tensor, count: int) -> Tensor:
    """An index that names no row becomes `count`."""
    return torch.where((rows >= 0) & (rows < count), rows, count)


def taken(matrix: Tensor, rows: Tensor | None) -> Tensor:
    return matrix if rows is None else functional.pad(matrix, (0, 0, 0, 1))[places(rows, matrix.shape[0])]


def of_gather(name: str, grad: Tensor, call: Arguments, out_rows: Tensor | None = None) -> Tensor:
    """The result's gradient is grad[out_rows]."""
    if name in TERMS:
        return of_term(name, taken(grad, out_rows), call)
    a, b, own, rows = call["a"], call["b"], call[name], call.get(f"{name}_rows")
    picks: Arguments
    if name == "b":
        left, right, picks = a.conj(), grad, {"a_rows": call.get("a_rows"), "b_rows": out_rows}
    elif call["trans_a"]:
        left, right, picks = b.conj(), taken(grad, out_rows).T, {"a_rows": call.get("b_rows")}
    else:
        left, right, picks = grad, taken(b, call.get("b_rows")).mH, {"a_rows": out_rows}
    keywords = {**factor_keywords(name, grad, call), "trans_a": name == "b" and not call["trans_a"]}
    if rows is not None:  # a row that was read many times gets many additions, so they are not rounded to 16 bits
        total = grad.new_zeros(own.shape, dtype=wide_dtype(keywords.pop("out_dtype") or grad.dtype))
        keywords.update(out=total, out_rows=rows, accumulate=True)
    hint = Hint.BACKWARD_WEIGHT if keywords["trans_a"] else Hint.BACKWARD_INPUT
    return like_factor(gather_gemm(left, right, **picks, **keywords, check_indices=False, hint=hint), own)


def of_scatter(names: Sequence[str], grad: Tensor, call: Arguments) -> dict[str, Tensor]:
    """Of a gather_gemm into `out`. `grad` is for all rows of it, and the name "out" for what they held before."""
    found, rows, (count, columns) = {}, call.get("out_rows"), grad.shape
    own, own_rows = widened(grad), rows
    if "out" in names and not call["accumulate"]:
        is_written = grad.new_zeros(count + 1, dtype=torch.bool).index_fill(0, places(rows, count).long(), True)
        found["out"] = grad.masked_fill(is_written[:-1, None], 0)
    elif "out" in names:
        found["out"] = grad
    if call["activation"]:  # the result went into `out`, so what came before it is computed again
        kept = "a_rows", "b_rows", "trans_a", "bias", "alpha", "beta", "precision"
        c = taken(call["c"].expand(grad.shape), rows) if "c" in call else None
        keywords = {"c": c, "out_dtype": grad.dtype, "check_indices": False, **{key: call.get(key) for key in kept}}
        before = gather_gemm(call["a"], call["b"], **without_activation(keywords, grad.dtype))
        own, own_rows = from_input(call["activation"], taken(own, rows), before), None
    for name in [name for name in names if name != "out"]:
        if name == "c" and rows is not None:
            terms = taken(own, own_rows).to(wide_dtype(own.dtype))
            spread = terms.new_zeros(count + 1, columns).index_add(0, places(rows, count), terms)
            found[name] = of_term(name, spread[:-1], call)
        else:
            found[name] = of_gather(name, own, call, own_rows)
    return found
