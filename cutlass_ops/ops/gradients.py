"""What the ops' gradient rules share. They import no framework, and compute through an `ArrayLibrary`.

An op's `gradient` is called as `rule(xp, name, grad, call)`, and returns the gradient for the array `name`. `grad` is
that of the result before its activation. `call` has the forward call's keywords and arrays, but only the shape and
dtype of a BIAS array. Rules are made of calls of the ops, so they are differentiable and traceable in turn.

Scalars, scales and sums over broadcast axes are applied in float32 or wider. The framework then rounds a gradient once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from ..dispatch.op import Arguments
from .scalars import DynamicScalar

Array = Any
"""A framework's array. Rules use its operators, indexing, `shape`, `dtype`, `mT`, `real`, `conj` and `reshape`."""


class ArrayLibrary(Protocol):
    """What gradient rules need of a framework, beyond the attributes that all arrays have."""

    @property
    def float32(self) -> Any: ...

    @property
    def bfloat16(self) -> Any: ...

    def is_complex(self, dtype: Any) -> bool: ...

    def promote_types(self, first: Any, second: Any) -> Any: ...

    def astype(self, x: Array, dtype: Any) -> Array: ...

    def zeros(self, shape: Sequence[int], dtype: Any, like: Array) -> Array: ...

    def arange(self, count: int, like: Array) -> Array: ...

    def where(self, condition: Array, x: Any, y: Any) -> Array: ...

    def moveaxis(self, x: Array, source: int, destination: int) -> Array: ...

    def broadcast_to(self, x: Array, shape: Sequence[int]) -> Array: ...

    def sum(self, x: Array, axes: Sequence[int], dtype: Any) -> Array:
        """Adds up in float32 or wider, and rounds to `dtype`, or if that is None to the dtype of x."""

    def pad(self, x: Array, after: Sequence[int]) -> Array:
        """Appends that many zeros to each axis."""

    def segment_sum(self, rows: Array, segments: Array, count: int) -> Array:
        """`count` rows, each the sum of those that have its number in `segments`."""

    def is_column_major(self, x: Array) -> bool: ...

    def groups_of_rows(self, offsets: Array, like: Array) -> tuple[Array, Array]:
        """The group of each row of `like`, and whether an offset is bad. Rows past the end are in the last group."""

    def grouped_grad_weight(self, left: Array, right: Array, offsets: Array, dtype: Any, precision: str) -> Array:
        """left[group].T @ right[group] for each group of rows."""

    def activation_gradient(self, activation: str, grad: Array, x: Array) -> Array:
        """The gradient for an activation's input x, given that for its result."""


class BiasSpec(NamedTuple):
    """All that the gradient of `bias` or `c` needs to know of it."""

    shape: tuple[int, ...]
    dtype: Any


def wide_dtype(xp: ArrayLibrary, *dtypes: Any) -> Any:
    """The narrowest dtype that holds these, and is at least float32."""
    wide, *others = [dtype if dtype.itemsize >= 4 else xp.float32 for dtype in dtypes]
    for other in others:
        wide = xp.promote_types(wide, other)
    return wide


def in_wide_dtype(xp: ArrayLibrary, x: Array) -> Array:
    return xp.astype(x, wide_dtype(xp, x.dtype))


def without_float8(xp: ArrayLibrary, x: Array) -> Array:
    """Frameworks have no arithmetic on float8."""
    return xp.astype(x, xp.bfloat16) if x.dtype.itemsize == 1 else x


def without_activation(xp: ArrayLibrary, keywords: Arguments, result_dtype: Any) -> Arguments:
    """The keywords with which a call gives its activation's input."""
    changed = {"activation": None, "tile": None, "stream": None, "check_indices": False}
    wider = {"out_dtype": xp.bfloat16} if result_dtype.itemsize == 1 else {}
    return {name: changed.get(name, value) for name, value in keywords.items()} | wider


def conjugate(number: Any) -> Any:
    return number.conjugate() if isinstance(number, complex | DynamicScalar) else number


def times(xp: ArrayLibrary, x: Array, number: Any) -> Array:
    """The product of an array and alpha or beta, in float32 or wider."""
    if number == 1:
        return x
    return in_wide_dtype(xp, x) * (number.array if isinstance(number, DynamicScalar) else number)


def gradient_dtype(name: str, call: Arguments) -> Any:
    """The dtype of an array's gradient: its own, unless the call asks for a wider one."""
    return call.get("gradient_dtypes", {}).get(name, call[name].dtype)


def operand_keywords(
    xp: ArrayLibrary, name: str, grad: Array, call: Arguments, is_conjugated: bool = False
) -> Arguments:
    """The keywords of the product that gives an operand's gradient. The call may have used the operand's conjugate."""
    alpha = call["alpha"] if is_conjugated else conjugate(call["alpha"])
    dtype = None if xp.is_complex(grad.dtype) else gradient_dtype(name, call)
    return {"alpha": alpha, "precision": call["precision"], "out_dtype": dtype}


def real_if_real(xp: ArrayLibrary, grad: Array, array: Array | BiasSpec) -> Array:
    """The real part of a real array's gradient. A framework casts gradients, but will not drop an imaginary part."""
    return grad.real if xp.is_complex(grad.dtype) and not xp.is_complex(array.dtype) else grad


def summed_to(xp: ArrayLibrary, shape: tuple[int, ...], grad: Array, dtype: Any = None) -> Array:
    """Undoes a broadcast. The sums are float32 or wider, and are rounded to `dtype`, or else to the gradient's."""
    if grad.shape == shape:
        return grad
    leading = grad.ndim - len(shape)
    axes = [*range(leading), *(axis for axis, extent in enumerate(shape, leading) if extent == 1)]
    total = xp.sum(grad, axes, dtype) if axes else grad
    return total if total.shape == shape else total.reshape(shape)


def bias_gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments) -> Array:
    """The gradient for `bias` or `c`, which broadcast to the result."""
    bias, beta, dtype = call[name], conjugate(call["beta"]) if name == "c" else 1, gradient_dtype(name, call)
    if beta == 1 and dtype == grad.dtype:
        return summed_to(xp, bias.shape, grad)
    total = summed_to(xp, bias.shape, grad, wide_dtype(xp, grad.dtype, dtype))
    return real_if_real(xp, times(xp, total, beta) if beta else xp.zeros(total.shape, total.dtype, total), bias)
