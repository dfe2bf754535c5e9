"""Checks on the arguments that all ops share."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..problems import dtypes
from ..problems.arrays import ArraySpec, Operand
from ..problems.dtypes import DType
from ..problems.epilogue import Epilogue, Scalars
from ..problems.expression import Expression
from ..problems.jobs import Problem
from ..tuning.hints import Hint
from ..tuning.selector import Request
from .epilogues.activations import ACTIVATIONS, expression_of

EVERY_RESULT = (*dtypes.OPERANDS[1:], *dtypes.INTEGERS)
"""The result types of `gemm` and the contractions, which take every integer."""

_PRECISIONS = ("full", "fma", "tf32")
_LARGEST_EXTENT = 2**31 - 1024  # kernels count in 32 bits, up to a cluster of tiles past the end


def _either(names: Any) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}"


def is_number(value: Any) -> bool:
    if isinstance(value, np.generic | np.ndarray):
        return value.ndim == 0 and value.dtype.name in dtypes.BY_NAME
    return isinstance(value, numbers.Complex)


def number(name: str, value: Any) -> complex:
    """A float, unless its type is complex."""
    if not is_number(value):
        raise TypeError(f"{name} is of type {type(value).__name__}; pass a Python or numpy number")
    return complex(value) if np.iscomplexobj(value) else float(value)


def cast(name: str, dtype: object) -> str:
    return f"cast it with {name}.astype('{dtype}'), or in torch {name}.to(torch.{dtype})"


def read_dtype(name: str, spec: ArraySpec) -> DType:
    if spec.dtype not in dtypes.BY_NAME:
        nearest = "complex64" if spec.dtype == "complex32" else "complex128" if "complex" in spec.dtype else "float64"
        nearest = "bfloat16" if spec.item_size == 1 else nearest
        raise TypeError(f"{name} has dtype {spec.dtype}, which has no kernel; {cast(name, nearest)}")
    return dtypes.BY_NAME[spec.dtype]


def operand(
    slots: Sequence[str], name: str, spec: ArraySpec, shape: tuple[int, ...], strides: Sequence[int]
) -> Operand:
    dtype = read_dtype(name, spec)
    facts = name, slots.index(name), dtype, shape, tuple(strides), spec.alignment, 0, spec.overlaps_out
    return Operand(*facts, is_conjugated=spec.is_conjugated)


def conjugated(operand: Operand, is_asked: bool) -> Operand:
    """An operand's conjugate, if that is asked for and makes a difference."""
    return (
        replace(operand, is_conjugated=not operand.is_conjugated) if is_asked and operand.dtype.is_complex else operand
    )


def with_bytes_as_int8(problem: Problem) -> Problem:
    """Reads bool and uint8 as int8, which tensor cores take, where that gives the same result."""
    a, b, result = problem.a, problem.b, problem.out.dtype
    if not all(own.dtype.is_integer and own.dtype.size == 1 for own in (a, b)):
        return problem
    wraps_at_a_byte = result.is_integer and result.size == 1
    a, b = (replace(own, dtype=dtypes.int8) if wraps_at_a_byte or own.dtype is dtypes.bool_ else own for own in (a, b))
    return replace(problem, a=a, b=b)


def product_dtype(a: DType, b: DType, names: Sequence[str] = "ab") -> DType:
    """That of the bare product, for an op whose only integer kernels are for int8."""
    if dtypes.promoted(a, b) is None:
        name, dtype = (names[1], b) if a is dtypes.int8 else (names[0], a)
        raise TypeError(
            f"{name} has dtype {dtype}, and this op's only integer kernel is for int8; {cast(name, 'float64')}, "
            "which is exact up to 2^53, or cast both operands to int8 if their values fit"
        )
    return dtypes.product_type(a, b)


def default_result(product: DType, scalars: Scalars, activation_name: Any, has_terms: bool) -> DType:
    is_bare = activation(activation_name) is None and scalars is Scalars.ONES and not has_terms
    return dtypes.float32 if product.is_integer and not is_bare else product


def result_can_hold(epilogue: Epilogue, product: DType) -> None:
    """Refuses a result that would drop an imaginary part or a fraction."""
    result = epilogue.out.dtype
    inputs = {"the product": product, **{name: term.dtype for name, term in epilogue.terms.items()}}
    complex_ones = [name for name, dtype in inputs.items() if dtype.is_complex]
    complex_ones += ["alpha, beta or a scale"] * (epilogue.scalars is Scalars.COMPLEX)
    if (function := epilogue.function) and epilogue.has_user_function:
        complex_ones = ["the result of epilogue"] if function.is_complex else complex_ones * (not product.is_complex)
    elif function and result.is_complex:
        raise ValueError(f"activation is {function.name!r}, which is not defined for a {result} result")
    if complex_ones and not result.is_complex:
        raise TypeError(f"{complex_ones[0]} is complex but the result is {result}; pass a complex out or out_dtype")
    is_scaled = epilogue.scalars is not Scalars.ONES or epilogue.scale_a or epilogue.scale_b
    is_exact = product.is_integer and all(result.holds(term.dtype) for term in epilogue.terms.values())
    if result.is_integer and (is_scaled or function or not is_exact):
        raise TypeError(
            f"the result is {result}, which is only for integer operands with no scale, activation or epilogue, and a "
            f"c or bias that {result} holds; pass a float32 out or out_dtype"
        )
    if result is dtypes.bool_ and product is not dtypes.bool_:
        raise TypeError(f"the result is bool, which is only for bool operands; ask for {product} instead")


def aligned_elements(name: str, spec: ArraySpec) -> None:
    steps = (stride for stride, extent in zip(spec.strides, spec.shape, strict=True) if extent > 1)
    if any(count % spec.item_size for count in (spec.alignment, *steps)):
        raise ValueError(
            f"{name} has elements that are not aligned to their {spec.item_size} bytes; pass an ordinary array"
        )


def result_spec(
    out: ArraySpec | None,
    out_dtype: Any,
    shape: tuple[int, ...],
    default: DType,
    order: Sequence[int] | None = None,
    results: Sequence[DType] = dtypes.RESULTS,
) -> ArraySpec:
    asked = None if out_dtype is None else dtypes.name_of(out_dtype)
    allowed = [dtype.name for dtype in results]
    for said, name in (("out_dtype is", asked), ("out has dtype", out and out.dtype)):
        if name is not None and name not in allowed:
            raise TypeError(f"{said} {name}, and must be {_either(allowed)}")
    if out is None:
        return ArraySpec.dense(shape, dtypes.BY_NAME[asked] if asked else default, order)
    if asked not in (None, out.dtype):
        raise TypeError(f"out has dtype {out.dtype} but out_dtype is {asked}; leave out_dtype out")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    aligned_elements("out", out)
    return out


def broadcast_strides(name: str, spec: ArraySpec, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of the array once broadcast to `shape`, with 0 for every axis of length 1."""
    missing = len(shape) - len(spec.shape)
    if missing < 0 or any(own not in (1, extent) for own, extent in zip(spec.shape, shape[missing:], strict=True)):
        raise ValueError(f"{name} has shape {spec.shape}, which does not broadcast to the result's shape {shape}")
    return (0,) * missing + tuple(
        stride if own > 1 else 0 for own, stride in zip(spec.shape, spec.strides, strict=True)
    )


def scale_strides(name: str, spec: ArraySpec, shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    """For a scale that may vary along the batch axes of `shape`, and along `axis`: -2 for rows, -1 for columns."""
    given, own_shape = spec.shape, (*shape[:-2], *((shape[-2], 1) if axis == -2 else (1, shape[-1])))
    if len(given) == 1 and axis == -2:
        spec = spec._replace(shape=(*given, 1), strides=(*spec.strides, 0))
    try:
        return broadcast_strides(name, spec, own_shape)
    except ValueError:
        each = "row of a" if axis == -2 else "column of b"
        raise ValueError(
            f"{name} has shape {given}; pass one number, or one for each {each}: shape {(shape[axis],)} or {own_shape}"
        ) from None


def extents(name: str, spec: ArraySpec) -> None:
    if any(extent > _LARGEST_EXTENT for extent in spec.shape):
        raise ValueError(f"{name} has shape {spec.shape}, and an axis may have at most {_LARGEST_EXTENT} elements")


def matrix(name: str, spec: ArraySpec | None) -> ArraySpec:
    if spec is None:
        raise TypeError(f"{name} is None, not an array")
    if len(spec.shape) != 2:
        raise ValueError(f"{name} has shape {spec.shape}, and must be a matrix, with two axes")
    extents(name, spec)
    return spec


def as_indices(given: Any) -> Any:
    """A Python sequence becomes an array."""
    if isinstance(given, list | tuple | range):
        return np.array(given, None if len(given) else np.int64)
    return given


def indices(name: str, slot: int, spec: ArraySpec | None) -> Operand:
    if spec is None:
        raise TypeError(f"{name} is None, not an array")
    if spec.dtype not in ("int32", "int64"):
        remedy = "pass the places where it is true" if spec.dtype == "bool" else cast(name, "int64")
        raise TypeError(f"{name} has dtype {spec.dtype}, and indices must be int32 or int64; {remedy}")
    if len(spec.shape) != 1:
        raise ValueError(f"{name} has shape {spec.shape}, and must have one axis")
    extents(name, spec)
    shape = (1, *spec.shape)
    strides = broadcast_strides(name, spec, shape)
    return Operand(name, slot, dtypes.BY_NAME[spec.dtype], shape, strides, spec.alignment, 0, spec.overlaps_out)


def whole_numbers(name: str, spec: ArraySpec) -> None:
    if spec.dtype not in ("int32", "int64"):
        raise TypeError(f"{name} has dtype {spec.dtype}, and must be int32 or int64; {cast(name, 'int32')}")
    aligned_elements(name, spec)


def count(name: str, given: Any, least: int, most: int) -> int:
    if not isinstance(given, numbers.Integral):
        raise TypeError(f"{name} is {given!r}, and must be a whole number")
    if not least <= int(given) <= most:
        raise ValueError(f"{name} is {given}, and must lie between {least} and {most}")
    return int(given)


def can_be_added_to(name: str, dtype: DType) -> None:
    if dtype.is_float8:
        raise TypeError(f"{name} has dtype {dtype}, which GPUs cannot add to atomically; add up in a wider one")


def activation(name: Any) -> Expression | None:
    if name is not None and not (isinstance(name, str) and name in ACTIVATIONS):
        raise ValueError(f"activation is {name!r}, and must be {_either(map(repr, (*ACTIVATIONS, None)))}")
    return None if name is None else expression_of(name)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_ | int):
        raise TypeError(f"{name} is {value!r}; pass True or False")
    return bool(value)


def precision(name: Any) -> str:
    if not (isinstance(name, str) and name in _PRECISIONS):
        raise ValueError(f"precision is {name!r}, and must be {_either(map(repr, _PRECISIONS))}")
    return name


def request(hint: Any, tile: Any, split_k: Any) -> Request:
    if hint is not None and not isinstance(hint, Hint):
        raise TypeError(f"hint is {hint!r}; pass None or a flag such as cutlass_ops.Hint.FORWARD")
    if tile is not None and not isinstance(tile, str):
        raise TypeError(f"tile is {tile!r}; pass a name that explain() reports, such as '128x256_m2'")
    if split_k is not None and not isinstance(split_k, numbers.Integral):
        raise TypeError(f"split_k is {split_k!r}; pass a whole number")
    if split_k is not None and split_k < 1:
        raise ValueError(f"split_k is {split_k}, and must be at least 1")
    return Request(hint, tile, None if split_k is None else int(split_k))
