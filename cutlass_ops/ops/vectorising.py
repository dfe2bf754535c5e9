"""The ops' rules for `vmap`. Like the gradient rules they import no framework.

A rule is called as `rule(xp, function, arrays, keywords, mapped, size)`. The arrays that `mapped` names have a new
first axis of that size. It makes one call of the function, and returns the result with the new axis first, or else
NotImplemented.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from ..dispatch.op import Arguments
from ..problems.reductions import Reduction
from .conv_geometry import is_channels_last
from .epilogues.function import ARGUMENTS
from .gradients import Array, ArrayLibrary
from .subscripts import Subscripts, unnamed

Function = Callable[..., Any]


def of_gemm(
    xp: ArrayLibrary, gemm: Function, arrays: Arguments, keywords: Arguments, mapped: Collection[str], size: int
) -> Array:
    """The new axis is one more batch axis."""
    shapes = {name: tuple(own.shape[name in mapped :]) for name, own in arrays.items()}
    has_m, has_n = len(shapes["a"]) > 1, len(shapes["b"]) > 1
    batch_rank = max(2, len(shapes["a"]), len(shapes["b"])) - 2

    def as_matrices(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        if name in ("c", "bias", *ARGUMENTS):
            shape = (1,) * (batch_rank + has_m + has_n - len(shape)) + shape
            return *shape[: len(shape) - has_n], *(1,) * (not has_m), *(shape[-1:] if has_n else (1,))
        return (*shape, 1) if name in ("b", "scale_a") and len(shape) == 1 else shape

    lifted = {}
    for name, own in arrays.items():
        shape = as_matrices(name, shapes[name])
        lifted[name] = own.reshape((size if name in mapped else 1, *(1,) * (batch_rank + 2 - len(shape)), *shape))
    if "a" not in mapped and "b" not in mapped:
        lifted["a"] = xp.broadcast_to(lifted["a"], (size, *lifted["a"].shape[1:]))
    if reduction := keywords.get("reduce"):
        if has_m and has_n:
            return gemm(**lifted, **keywords)
        return _of_vector(gemm, lifted, keywords, reduction, has_m, has_n)
    *batch, m, n = (result := gemm(**lifted, **keywords)).shape
    return result.reshape((*batch, *(m,) * has_m, *(n,) * has_n))


def _of_vector(
    gemm: Function, arrays: Arguments, keywords: Arguments, reduction: Reduction, has_m: bool, has_n: bool
) -> Any:
    """Reduces a product in which a vector has become a matrix, and drops the axis that it gained."""
    if reduction.axis != -1 or not (has_m or has_n):
        return NotImplemented  # each call then says what is wrong
    results = gemm(**arrays, **keywords | {"reduce": replace(reduction, axis=-1 if has_n else -2)})
    return tuple(own[..., 0, :] if has_n else own[..., 0] for own in results) if reduction.is_pair else results[..., 0]


def of_contraction(
    xp: ArrayLibrary, contract: Function, arrays: Arguments, keywords: Arguments, mapped: Collection[str], size: int
) -> Array:
    """The new axis gets a label."""
    text = keywords["subscripts"]
    (inputs, output), label = Subscripts.of_text(text), next(own for own in unnamed(len(text)) if own not in text)
    inputs = tuple(label * (name in mapped) + labels for name, labels in zip("ab", inputs, strict=False))
    return contract(**arrays, **{**keywords, "subscripts": Subscripts(inputs, label + output).text})


def _merged(x: Array, axis: int) -> Array:
    """With an axis and the next as one."""
    return x.reshape((*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def _split(x: Array, axis: int, size: int) -> Array:
    return x.reshape((*x.shape[:axis], size, x.shape[axis] // size, *x.shape[axis + 1 :]))


def _times(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return *shape[:axis], size * shape[axis], *shape[axis + 1 :]


def of_convolution(
    xp: ArrayLibrary, conv: Function, arrays: Arguments, keywords: Arguments, mapped: Collection[str], size: int
) -> Array:
    """The new axis joins the images' batch if they share their filter, and otherwise makes more groups."""
    if not arrays.keys().isdisjoint(("c", *ARGUMENTS)) or not size:
        return NotImplemented
    images, keywords = [name for name in arrays if name in ("x", "grad_out")], dict(keywords)
    rank = len(keywords["w_shape"]) if "w_shape" in keywords else arrays["w"].ndim - ("w" in mapped)
    image_rank = arrays[images[0]].ndim - (images[0] in mapped)
    if "w" in arrays and set(mapped) == set(images):
        (name,), has_batch = images, image_rank == rank
        if "x_shape" in keywords:
            keywords["x_shape"] = _times(keywords["x_shape"], 0, size) if has_batch else (size, *keywords["x_shape"])
        result = conv(**{**arrays, name: _merged(arrays[name], 0) if has_batch else arrays[name]}, **keywords)
        return _split(result, 0, size) if has_batch else result

    channels = image_rank - (1 if is_channels_last(keywords["layout"], rank - 2) else rank - 1)
    grouped = {}
    for name, own in arrays.items():
        own, axis = own if name in mapped else xp.broadcast_to(own, (size, *own.shape)), channels * (name in images)
        grouped[name] = _merged(xp.moveaxis(own, 0, axis), axis)
    for name, axis in ("x_shape", channels), ("w_shape", 0):
        if name in keywords:
            keywords[name] = _times(keywords[name], axis, size)
    result, axis = conv(**grouped, **{**keywords, "groups": size * keywords["groups"]}), channels * ("w" in arrays)
    return xp.moveaxis(_split(result, axis, size), axis, 0)
