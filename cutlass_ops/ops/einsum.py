"""numpy's `matmul`, `einsum`, `tensordot`, `dot`, `vecdot` and `transpose`, on any library's arrays."""

import functools
from collections.abc import Sequence
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.call_keys import plain
from ..dispatch.op import WRAPPERS, Arguments
from ..frontends.registry import as_array, is_traced
from ..problems import dtypes
from .arguments import checked_axis, distinct_axes, dtype_of, shape_of
from .contraction import contract
from .contraction_paths import Step, steps_of
from .gemm import gemm
from .subscripts import Subscripts, from_sublists, parse, unnamed

_MOST_EINSUMS = 4096


def matmul(a: Any, b: Any, out: Any = None, **keywords: Any) -> Any:
    """`gemm` as numpy spells it: `out` may come by position, and lists count as numpy arrays."""
    return gemm(as_array(a), as_array(b), out=out, **keywords)


def _steps(subscripts: str, shapes: tuple[Sequence[int], ...], optimize: Any) -> list[Step]:
    return steps_of(parse(subscripts, [len(shape) for shape in shapes]), shapes, optimize)


_known_steps = functools.lru_cache(_MOST_EINSUMS, typed=True)(_steps)


def _cached_steps(subscripts: str, shapes: tuple[Sequence[int], ...], optimize: Any) -> list[Step]:
    if not is_traced():
        try:
            return _known_steps(subscripts, shapes, optimize)
        except TypeError:  # also for symbolic sizes, which have no hash
            pass
    return _steps(subscripts, shapes, optimize)


def _between_steps(product: dtypes.DType, asked: dtypes.DType | None) -> dtypes.DType:
    """The dtype of the products on the way to a result: the operands', or the result's if that is wider."""
    return asked if asked and asked.holds(product) else product


def _widened(array: Any, dtype: dtypes.DType, keywords: Arguments) -> Any:
    labels = unnamed(len(shape_of(array, "an operand")))
    return contract(array, subscripts=f"{labels}->{labels}", out_dtype=dtype.name, **keywords)


def _in_steps(steps: list[Step], operands: list[Any], out: Any, out_dtype: Any, keywords: Arguments) -> Any:
    """Makes each step in the dtype that all operands share. A sum of one operand keeps its accumulators' dtype."""
    if type(keywords["stream"]) is dispatcher.Interceptor:
        raise TypeError(f"this einsum takes {len(steps)} steps; pass the operands of one of them")
    given = [dtype_of(array, f"operand {index}") for index, array in enumerate(operands)]
    product = dtypes.product_type(*given)
    asked = dtype_of(out, "out") if out is not None else out_dtype and dtypes.BY_NAME.get(dtypes.name_of(out_dtype))
    common = _between_steps(product, asked)
    may_autocast = all(own is dtypes.float32 for own in (*given, common))  # which a named dtype would prevent

    for step in steps:
        taken = [operands[place] for place in step.places]
        operands = [array for place, array in enumerate(operands) if place not in step.places]
        own = dtypes.product_type(*[dtype_of(array, "an operand") for array in taken])
        dtype = common if own.is_complex else common.real
        if len(taken) == 2 and common.real is dtypes.float64 and own.real is not dtypes.float64:
            first = dtype_of(taken[0], "an operand")
            taken[0] = _widened(taken[0], common if first.is_complex else common.real, keywords)
        if operands:
            dtype = dtype.sum if len(taken) == 1 and not dtype.is_integer else dtype
            name = None if may_autocast else dtype.name
            operands.append(contract(*taken, subscripts=step.subscripts, out_dtype=name, **keywords))
    if out is None and out_dtype is None and not may_autocast:
        out_dtype = product.name
    return contract(*taken, subscripts=step.subscripts, out=out, out_dtype=out_dtype, **keywords)


def einsum(
    subscripts: Any,
    *operands: Any,
    optimize: Any = True,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    stream: Any = None,
) -> Any:
    """The Einstein sum of some arrays, in numpy's grammar. See docs/contractions.md.

    Args:
        subscripts: a string such as "bij,bjk->bik". numpy's form with a list after each operand works too.
        optimize: how three or more operands are paired. True lets opt_einsum choose, and False goes from left to
            right. It may also be the name of one of opt_einsum's methods, or a path.
        out, out_dtype, precision, stream: as for `gemm`.

    Returns:
        `out`, or a new array, whose axes lie in memory in whichever order is quickest to write.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = from_sublists((subscripts, *operands))
    arrays = [as_array(array) for array in operands]
    shapes = tuple([shape_of(array, "an operand") for array in arrays])
    steps = _cached_steps(subscripts, shapes, plain(optimize))
    if len(steps) > 1:
        return _in_steps(steps, arrays, out, out_dtype, {"precision": precision, "stream": stream})
    if steps[0].places == (1, 0):
        arrays.reverse()
    text = steps[0].subscripts
    return contract(*arrays, subscripts=text, out=out, out_dtype=out_dtype, precision=precision, stream=stream)


def _require_equal(shapes: Sequence[Sequence[int]], of_a: int, of_b: int) -> None:
    a, b = shapes
    if a[of_a] != b[of_b]:
        raise ValueError(
            f"a has shape {tuple(a)} and b has shape {tuple(b)}, but axis {of_a} of a and axis {of_b} of b are "
            f"summed together, and must be equally long: {a[of_a]} is not {b[of_b]}"
        )


def tensordot(
    a: Any,
    b: Any,
    axes: Any = 2,
    *,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    stream: Any = None,
) -> Any:
    """Sums the products of `a` and `b` over pairs of axes, as numpy.tensordot does.

    Args:
        axes: how many of a's last axes pair with b's first, or the axes of a and those of b.
        out, out_dtype, precision, stream: as for `gemm`.
    """
    a, b, axes = as_array(a), as_array(b), plain(axes)
    shapes = shape_of(a, "a"), shape_of(b, "b")
    if isinstance(axes, int) and axes >= 0:
        axes = range(-axes, 0), range(axes)
    if not (isinstance(axes, tuple) and len(axes) == 2):
        raise ValueError(f"axes is {axes!r}; pass a number of axes, or the axes of a and those of b")
    of_a, of_b = distinct_axes(axes[0], "a", len(shapes[0])), distinct_axes(axes[1], "b", len(shapes[1]))
    if len(of_a) != len(of_b):
        raise ValueError(f"axes names {len(of_a)} axes of a and {len(of_b)} of b, and must name equally many")
    first, second = unnamed(len(shapes[0])), list(unnamed(len(shapes[1]), len(shapes[0])))
    for own, other in zip(of_a, of_b, strict=True):
        _require_equal(shapes, own, other)
        second[other] = first[own]
    output = [label for label in first if label not in second] + [label for label in second if label not in first]
    text = Subscripts((first, "".join(second)), "".join(output)).text
    return contract(a, b, subscripts=text, out=out, out_dtype=out_dtype, precision=precision, stream=stream)


def dot(a: Any, b: Any, out: Any = None, *, out_dtype: Any = None, precision: str = "full", stream: Any = None) -> Any:
    """Sums over the last axis of `a` and the last but one of `b`, as numpy.dot does. A number scales the other."""
    a, b = as_array(a), as_array(b)
    ranks = len(shape_of(a, "a")), len(shape_of(b, "b"))
    axes = (-1, max(0, ranks[1] - 2)) if all(ranks) else 0
    return tensordot(a, b, axes, out=out, out_dtype=out_dtype, precision=precision, stream=stream)


def vecdot(
    a: Any,
    b: Any,
    *,
    axis: int = -1,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    stream: Any = None,
) -> Any:
    """Sums `conj(a) * b` along one axis of each, as numpy.vecdot does. The other axes broadcast."""
    a, b = as_array(a), as_array(b)
    shapes = shape_of(a, "a"), shape_of(b, "b")
    axes = checked_axis("axis", axis, "a", len(shapes[0])), checked_axis("axis", axis, "b", len(shapes[1]))
    _require_equal(shapes, *axes)
    output = unnamed(max(len(shapes[0]), len(shapes[1])) - 1)
    others = [output[len(output) + 1 - len(shape) :] for shape in shapes]
    inputs = tuple([labels[:own] + "k" + labels[own:] for labels, own in zip(others, axes, strict=True)])
    text = Subscripts(inputs, output).text
    return contract(
        a, b, subscripts=text, conj_a=True, out=out, out_dtype=out_dtype, precision=precision, stream=stream
    )


def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    """A view of an array with its axes in another order, which by default is the reverse."""
    rank = len(shape_of(a := as_array(a), "a"))
    order = list(range(rank))[::-1] if axes is None else distinct_axes(plain(axes), "a", rank)
    if len(order) != rank:
        raise ValueError(f"axes is {axes!r}, and must name each of a's {rank} axes")
    if not hasattr(a, "transpose"):
        raise TypeError(f"a is a {type(a).__name__}, which has no views; pass cutlass_ops.to_device(a)")
    return a.permute(order) if hasattr(a, "permute") else a.transpose(order)


WRAPPERS.extend((matmul, einsum, tensordot, dot, vecdot))
