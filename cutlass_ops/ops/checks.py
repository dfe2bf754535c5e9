"""Checks on the arguments that all ops share."""

import numbers
from typing import Any

import numpy as np

from .. import dtypes
from ..dtypes import DType
from ..kernels.common.epilogue import ACTIVATIONS
from ..problem import ArraySpec
from ..tuning.hints import Hint
from ..tuning.selector import Request

_PRECISIONS = ("full", "fma", "tf32")
_FACTOR_TYPES = tuple(name for name, dtype in dtypes.BY_NAME.items() if dtype.wgmma)
_LARGEST_EXTENT = 2**31 - 1024  # kernels count in 32 bits, up to a cluster of tiles past the end


def _either(names: Any) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}"


def real_number(name: str, value: Any) -> float:
    if isinstance(value, numbers.Real) or (isinstance(value, np.generic) and value.dtype.name in dtypes.BY_NAME):
        return float(value)
    raise TypeError(f"{name} is of type {type(value).__name__}; pass a real Python or numpy number")


def _refuse_dtype(name: str, dtype: str, allowed: Any, cast: str) -> TypeError:
    return TypeError(
        f"{name} has dtype {dtype}, and must be {_either(allowed)}; "
        f"cast it with {name}.astype('{cast}'), or in torch {name}.to(torch.{cast})"
    )


def factor_dtype(**factors: ArraySpec) -> DType:
    usable = [spec.dtype for spec in factors.values() if spec.dtype in _FACTOR_TYPES]
    for name, spec in factors.items():
        if spec.dtype not in _FACTOR_TYPES:
            raise _refuse_dtype(name, spec.dtype, _FACTOR_TYPES, usable[0] if usable else "float16")
    if len(set(usable)) > 1:
        found = " and ".join(f"{name} is {spec.dtype}" for name, spec in factors.items())
        raise TypeError(f"{found}, but their dtypes must be equal; cast one, for example with .astype('{usable[0]}')")
    return dtypes.BY_NAME[usable[0]]


def stored_dtype(name: str, spec: ArraySpec) -> DType:
    """That of a result or an addend."""
    if spec.dtype not in dtypes.BY_NAME:
        raise _refuse_dtype(name, spec.dtype, dtypes.BY_NAME, "float32")
    return dtypes.BY_NAME[spec.dtype]


def result_spec(out: ArraySpec | None, out_dtype: Any, shape: tuple[int, ...], default: DType) -> ArraySpec:
    asked = None if out_dtype is None else dtypes.name_of(out_dtype)
    if asked is not None and asked not in dtypes.BY_NAME:
        raise TypeError(f"out_dtype is {asked}, and must be {_either(dtypes.BY_NAME)}")
    if out is None:
        return ArraySpec.dense(shape, dtypes.BY_NAME[asked] if asked else default)
    stored_dtype("out", out)
    if asked not in (None, out.dtype):
        raise TypeError(f"out has dtype {out.dtype} but out_dtype is {asked}; leave out_dtype out")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    steps = (stride for stride, extent in zip(out.strides, shape, strict=True) if extent > 1)
    if any(count % out.item_size for count in (out.alignment, *steps)):
        raise ValueError(
            f"out has elements that are not aligned to their {out.item_size} bytes; pass an ordinary array"
        )
    return out


def broadcast_strides(name: str, spec: ArraySpec, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of the array once broadcast to `shape`, with 0 for every axis of length 1."""
    missing = len(shape) - len(spec.shape)
    if missing < 0 or any(own not in (1, extent) for own, extent in zip(spec.shape, shape[missing:], strict=True)):
        raise ValueError(f"{name} has shape {spec.shape}, which does not broadcast to the result's shape {shape}")
    return (0,) * missing + tuple(stride * (own > 1) for own, stride in zip(spec.shape, spec.strides, strict=True))


def extents(name: str, spec: ArraySpec) -> None:
    if max(spec.shape) > _LARGEST_EXTENT:
        raise ValueError(f"{name} has shape {spec.shape}, and an axis may have at most {_LARGEST_EXTENT} elements")


def activation(name: Any) -> str | None:
    if name is not None and not (isinstance(name, str) and name in ACTIVATIONS):
        raise ValueError(f"activation is {name!r}, and must be {_either(map(repr, (*ACTIVATIONS, None)))}")
    return name


def precision(name: Any) -> None:
    if not (isinstance(name, str) and name in _PRECISIONS):
        raise ValueError(f"precision is {name!r}, and must be {_either(map(repr, _PRECISIONS))}")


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
