"""The matrix product: its function, its lowering, its partition and its gradients."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.op import SUMMED, Arguments, ArrayRole, Labels, Lowered, Op, PartitionRule, register
from ..problems import batching, dtypes
from ..problems.arrays import ArraySpec, Operand
from ..problems.epilogue import Epilogue, Scalars
from ..problems.jobs import Problem
from ..tuning.hints import Hint
from . import checks, gradients, vectorising
from .epilogues.function import NO_FUNCTION, UserFunction
from .epilogues.fused_op import FusedOps
from .epilogues.reductions import TopK
from .gradients import Array, ArrayLibrary
from .scalars import classified, with_scales

ROLES = {
    "a": ArrayRole.OPERAND,
    "b": ArrayRole.OPERAND,
    "c": ArrayRole.BIAS,
    "bias": ArrayRole.BIAS,
    "scale_a": ArrayRole.SCALE,
    "scale_b": ArrayRole.SCALE,
    "out": ArrayRole.OUTPUT,
}
ARRAYS = tuple(ROLES)
OPTIONS = ("activation", "out_dtype", "precision", "hint", "tile", "split_k", "reads_c", "scalars")
"""Those of every op that has an epilogue."""
GRADIENT_HINTS = {"a": Hint.BACKWARD_INPUT, "b": Hint.BACKWARD_WEIGHT}


def gemm(
    a: Any,
    b: Any,
    *,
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
    conj_a: bool = False,
    conj_b: bool = False,
    epilogue: Callable[..., Any] | None = None,
    epilogue_args: Sequence[Any] | None = None,
    reduce: str | TopK | None = None,
    axis: int = -1,
    stream: Any = None,
) -> Any:
    """activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias), with numpy.matmul's shape rules.

    The accumulators and the epilogue are float32 or wider, and are rounded once. See docs/dtypes.md.

    Args:
        a, b: arrays of any library, on the host or the GPU, with any strides: float8, float16, bfloat16,
            float32, float64, complex64, complex128, any integer or bool. Mixed types promote as in numpy.
        bias, c: arrays that broadcast to the result. c is not read if beta is 0.
        scale_a, scale_b: a number, or an array of one number, or of one per row of a and per column of b.
        alpha, beta: numbers.
        activation: "relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh" or "leaky_relu".
        out: where to put the result. It may be a strided view, and may overlap an input.
        out_dtype: the default is out's dtype, or else the operands'. float8 gives bfloat16, and int8 gives
            int32, or float32 once a scale or an epilogue is used.
        precision: for float32 and complex64. "full" is as accurate as plain multiply-adds by any method,
            "fma" uses nothing else, and "tf32" rounds the operands to 11 bits.
        hint: which size changes between calls, so that tuning results are kept accordingly.
        tile, split_k: pin the selector's choice, as `explain` reports it.
        conj_a, conj_b: take that operand's complex conjugate, without a copy of its own.
        epilogue: a function of numpy operations, `epilogue(acc, *epilogue_args)`, that the kernel applies to each
            element before it is rounded. It is traced, and never sees data. See docs/epilogues.md.
        epilogue_args: up to 8 numbers, or arrays that broadcast to the product.
        reduce: "sum", "max", "min", "argmax", "argmin", "logsumexp" or a `TopK`, along `axis`, which is -1 or -2.
        stream: a stream to run on instead of the array library's current one.

    Returns:
        `out`, or a new array in the library and on the device of the first device operand. With
        host operands only, it is in the library of `a`. A `TopK` gives a pair: values and indices.
    """
    scalars, reads_c, kind = classified(alpha, beta, c)
    if scale_a is not None or scale_b is not None:
        scalars, kind, scale_a, scale_b = with_scales(scalars, kind, scale_a, scale_b)
    options = activation, out_dtype, precision, hint, tile, split_k, reads_c, kind, conj_a, conj_b
    arrays = a, b, c, bias, scale_a, scale_b, out
    if epilogue is epilogue_args is reduce is None and axis == -1:
        return dispatcher.call(_GEMM, arrays, options, scalars, stream)
    return _FUSED.call(arrays, options, scalars, stream, epilogue, epilogue_args, reduce, axis)


def _as_matrix(name: str, spec: ArraySpec | None, new_axis: int) -> ArraySpec:
    """A vector gains an axis, as in numpy.matmul."""
    if spec is None:
        raise TypeError(f"{name} is None, not an array")
    if not spec.shape:
        raise ValueError(f"{name} has no axes, and a matrix product needs at least one; use alpha to scale")
    checks.extents(name, spec)
    if len(spec.shape) > 1:
        return spec
    shape, strides = [*spec.shape], [*spec.strides]
    shape.insert(new_axis, 1)
    strides.insert(new_axis, 0)
    return spec._replace(shape=tuple(shape), strides=tuple(strides))


def lower(specs: Sequence[Any], **options: Any) -> Lowered:
    """`specs` has an ArraySpec, or None, for each of a, b, c, bias, scale_a, scale_b and out."""
    lowered = _with_all_batch_axes(specs, **options)
    assert isinstance(lowered.problem, Problem)
    problem = batching.simplify(lowered.problem)
    return replace(lowered, problem=problem.with_shared_operand() if specs[1].starts_at_a else problem)


def _with_all_batch_axes(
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
    conj_a: Any = False,
    conj_b: Any = False,
    takes_every_integer: bool = True,
    function: UserFunction = NO_FUNCTION,
) -> Lowered:
    given_a, given_b, c, bias, scale_a, scale_b, out = specs
    a, b = _as_matrix("a", given_a, 0), _as_matrix("b", given_b, 1)
    types = checks.read_dtype("a", a), checks.read_dtype("b", b)
    product = dtypes.product_type(*types) if takes_every_integer else checks.product_dtype(*types)
    (*a_batch, m, k), (*b_batch, b_k, n) = a.shape, b.shape
    shapes = f"a has shape {given_a.shape} and b has shape {given_b.shape}"
    if k != b_k:
        raise ValueError(f"{shapes}, but their inner sizes must be equal: {k} is not {b_k}")
    # Not by numpy, since a tracer's sizes may be symbolic.
    pairs = list(itertools.zip_longest(a_batch[::-1], b_batch[::-1], fillvalue=1))
    if any(1 not in pair and pair[0] != pair[1] for pair in pairs):
        raise ValueError(f"{shapes}, whose batch axes do not broadcast")
    batch = tuple(other if own == 1 else own for own, other in pairs[::-1])
    has_m, has_n = len(given_a.shape) > 1, len(given_b.shape) > 1
    result_shape = (*batch, *(m,) * has_m, *(n,) * has_n)

    def operand(name: str, spec: ArraySpec, conjugates: Any) -> Operand:
        shape = (*batch, *spec.shape[-2:])
        own = checks.operand(ARRAYS, name, spec, shape, checks.broadcast_strides(name, spec, shape))
        return checks.conjugated(own, checks.flag(f"conj_{name}", conjugates))

    def like_result(name: str, spec: ArraySpec) -> Operand:
        strides = list(checks.broadcast_strides(name, spec, result_shape))
        if not has_m:
            strides.insert(len(batch), 0)
        if not has_n:
            strides.append(0)
        return checks.operand(function.slots(ARRAYS), name, spec, (*batch, m, n), strides)

    def scale(name: str, spec: ArraySpec, axis: int) -> Operand:
        return checks.operand(
            ARRAYS, name, spec, (*batch, m, n), checks.scale_strides(name, spec, (*batch, m, n), axis)
        )

    c, bias = c and like_result("c", c), bias and like_result("bias", bias)
    scales = scale_a and scale("scale_a", scale_a, -2), scale_b and scale("scale_b", scale_b, -1)
    default = checks.default_result(product, scalars, activation, has_terms=any((c, bias, *scales, function.trace)))
    if default is not product and dtypes.promoted(*types) is None:  # wide integers, which float32 would round
        only_adds = scalars is Scalars.ONES and activation is None and not any((*scales, function.trace))
        default = product if only_adds and all(product.holds(own.dtype) for own in (c, bias) if own) else dtypes.float64
    results = checks.EVERY_RESULT if takes_every_integer else dtypes.RESULTS
    c = c if reads_c else None
    default = function.result_type(default, [c, bias, *scales], scalars)
    result = checks.result_spec(out, out_dtype, result_shape, default, results=results)
    epilogue = Epilogue(like_result("out", result), c, bias, *scales, checks.activation(activation), scalars)
    epilogue = function.applied(epilogue, product, like_result)
    checks.result_can_hold(epilogue, product)
    problem = Problem(operand("a", a, conj_a), operand("b", b, conj_b), epilogue, checks.precision(precision))
    problem = checks.with_bytes_as_int8(problem) if takes_every_integer else problem
    return Lowered(problem, (result,), checks.request(hint, tile, split_k))


def _labels(ranks: dict[str, int]) -> Labels:
    batch = [f"batch {axis}" for axis in range(max(ranks["a"], ranks["b"]) - 2)]
    m, n = ["m"] * (ranks["a"] > 1), ["n"] * (ranks["b"] > 1)
    own = {"a": [*batch, *m, SUMMED], "b": [*batch, SUMMED, *n], "scale_b": [*batch, "m", "n"]}
    own["scale_a"] = ["m"] if ranks.get("scale_a") == 1 else own["scale_b"]
    return {name: tuple(own.get(name, [*batch, *m, *n])[::-1][:rank][::-1]) for name, rank in ranks.items()}


def scales_of(call: Arguments) -> Arguments:
    """A call's scale arrays, shaped to broadcast to its result."""
    given = {name: call[name] for name in ("scale_a", "scale_b") if name in call}
    return {name: own[:, None] if name == "scale_a" and own.ndim == 1 else own for name, own in given.items()}


def scaled(xp: ArrayLibrary, grad: Array, scales: Arguments, without: str = "") -> Array:
    """A gradient times the scales, in float32 or wider, since a small scale would flush 16 bits to zero."""
    for name, scale in scales.items():
        if name != without:
            grad = gradients.in_wide_dtype(xp, grad) * gradients.without_float8(xp, scale).conj()
    return grad


def with_late_scales(xp: ArrayLibrary, grad: Array, scales: Arguments) -> tuple[Array, Arguments]:
    """The gradient and the scale arguments for an operand's gradient. A lone real number can wait for the epilogue."""
    late = {
        name: own.reshape(())
        for name, own in scales.items()
        if math.prod(own.shape) == 1 and not xp.is_complex(own.dtype)
    }
    return scaled(xp, grad, {name: own for name, own in scales.items() if name not in late}), late


def unscaled_keywords(xp: ArrayLibrary, grad: Array, call: Arguments) -> Arguments:
    """The keywords that give alpha * a @ b again, which a scale's gradient needs and the forward call never stored."""
    return {"alpha": call["alpha"], "precision": call["precision"], "out_dtype": gradients.wide_dtype(xp, grad.dtype)}


def gradient_operands(xp: ArrayLibrary, name: str, a: Array, b: Array, grad: Array) -> tuple[Array, Array, bool]:
    """The two matrices whose product is an operand's gradient, and whether that product is its transpose.

    That is so for a transposed weight, whose gradient then needs no copy.
    """
    if name == "a":
        return grad, b.conj().mT, False
    if b.ndim == 2 and grad.ndim > 2:
        a, grad = (own.reshape((math.prod(own.shape[:-1]), own.shape[-1])) for own in (a, grad))
    return (grad.mT, a.conj(), True) if xp.is_column_major(b) else (a.conj().mT, grad, False)


def gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments) -> Array:
    if name in _GEMM.biases:
        return gradients.bias_gradient(xp, name, grad, call)
    a, b = (call[each].conj() if call.get(f"conj_{each}") else call[each] for each in "ab")
    own, scales = call[name], scales_of(call)
    if b.ndim == 1:
        b, grad = b[:, None], grad[..., None]
    if a.ndim == 1:
        a, grad = a[None], grad[..., None, :]
    if name in scales:
        total = scaled(xp, gemm(a, b, **unscaled_keywords(xp, grad, call)).conj() * grad, scales, without=name)
        return gradients.real_if_real(xp, gradients.summed_to(xp, scales[name].shape, total), own).reshape(own.shape)

    grad, late = with_late_scales(xp, grad, scales)
    (left, right, is_transposed), shape = gradient_operands(xp, name, a, b, grad), (a if name == "a" else b).shape
    keywords = gradients.operand_keywords(xp, name, grad, call)
    if keywords["out_dtype"] is not None and max(left.ndim, right.ndim) > 2 and shape[:-2] != grad.shape[:-2]:
        keywords["out_dtype"] = gradients.wide_dtype(xp, keywords["out_dtype"])  # its batches are still to be added up
    total = gemm(left, right, hint=GRADIENT_HINTS[name], **late, **keywords)
    total = gradients.summed_to(xp, shape, total.mT if is_transposed else total)
    total = total.conj() if call.get(f"conj_{name}") else total
    return gradients.real_if_real(xp, total.reshape(own.shape) if own.ndim == 1 else total, own)


_GEMM = register(
    Op(
        gemm,
        ROLES,
        lower,
        (*OPTIONS, "conj_a", "conj_b"),
        partition=PartitionRule(_labels, gemm),
        gradient=gradient,
        vectorised=vectorising.of_gemm,
        is_plain_product=True,
    )
)
_FUSED = FusedOps(_GEMM, _with_all_batch_axes)
