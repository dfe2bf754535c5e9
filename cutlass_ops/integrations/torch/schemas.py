"""How an op's keywords travel through the schema of a torch operator."""

import ast
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ...dispatch.op import Arguments
from ...ops.scalars import DynamicScalar, UnitScale
from ...problems import dtypes
from ...problems.sparse_maps import LinkLayout, SegmentLayout
from ...sparse.kernel_map import Direction, KernelMap
from ...sparse.segment_map import SegmentMap
from ...tuning.hints import Hint

SCALARS = "alpha", "beta"


def _same(value: Any) -> Any:
    return value


def _steps(value: Any) -> list[int]:
    """Symbolic numbers become constants, as the kernel depends on them."""
    return [operator.index(step) for step in (value if isinstance(value, (list, tuple)) else (value,))]


def _literal(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join([_literal(part) for part in value]) + "]"
    return f"'{value}'" if isinstance(value, str) else str(operator.index(value))


def _torch_dtype(dtype: Any) -> Any:
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    return getattr(torch, dtype if isinstance(dtype, str) else dtypes.name_of(dtype))


def _map_as_numbers(kmap: KernelMap | SegmentMap) -> list[int]:
    if isinstance(kmap, SegmentMap):
        return [kmap.in_count, kmap.out_count, *kmap.layout]
    directions = [number for _, layout, flips in (kmap._forward, kmap._backward) for number in (*layout, int(flips))]
    return [kmap.in_count, kmap.out_count, *directions, *kmap.kernel_size]


def map_from(numbers: Sequence[int], links: Sequence[torch.Tensor]) -> KernelMap | SegmentMap:
    """A map with all that an op reads of one, which leaves out its coordinates and geometry."""
    ins, outs, kernel_size = numbers[0], numbers[1], tuple(numbers[10:])
    if not kernel_size:
        return SegmentMap(ins, outs, links[0], SegmentLayout(*numbers[2:]))
    both = [
        Direction(own, LinkLayout(*numbers[i : i + 3]), bool(numbers[i + 3]))
        for own, i in zip(links, (2, 6), strict=True)
    ]
    return KernelMap("", kernel_size, (), (), (), None, (), ins, None, (), outs, *both)


class SchemaType(NamedTuple):
    """A keyword's type in a schema, and its conversions to and from that."""

    type: str
    encode: Callable[[Any], Any] = _same
    decode: Callable[[Any], Any] = _same


SCHEMA_TYPES = {
    **dict.fromkeys(SCALARS, SchemaType("Scalar")),
    **dict.fromkeys(("x_shape", "w_shape"), SchemaType("SymInt[]", list, tuple)),
    **dict.fromkeys(("stride", "dilation", "output_padding"), SchemaType("int[]", _steps, tuple)),
    **dict.fromkeys(("flip", "trans_a", "accumulate", "check_indices", "conj_a", "conj_b"), SchemaType("bool", bool)),
    **dict.fromkeys(("layout", "activation", "tile"), SchemaType("str?")),
    "padding": SchemaType("str", _literal, functools.lru_cache(256)(ast.literal_eval)),
    "groups": SchemaType("int"),
    "split_k": SchemaType("int?"),
    **dict.fromkeys(("padding_mode", "precision", "reduce", "subscripts"), SchemaType("str")),
    "out_dtype": SchemaType("ScalarType?", _torch_dtype),
    "hint": SchemaType("int?", lambda hint: None if hint is None else hint.value, lambda value: value and Hint(value)),
    "kmap": SchemaType("int[]", _map_as_numbers),
}


def is_number(value: Any) -> bool:
    """Under torch.compile, a numpy scalar is an array without axes."""
    return isinstance(value, (int, float, complex)) or (isinstance(value, (np.ndarray, np.generic)) and value.ndim == 0)


def _is_constant(value: Any) -> bool:
    if not torch.compiler.is_dynamo_compiling():
        return not isinstance(value, DynamicScalar)
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import, but loaded by now

    return isinstance(value, complex) or (isinstance(value, (int, float)) and has_static_value(value))


def _as_tensor(name: str, value: Any) -> torch.Tensor:
    """Without axes, on the host, and in double precision."""
    if isinstance(value, DynamicScalar):
        return value.array
    if not is_number(value):
        raise TypeError(f"{name} is of type {type(value).__name__}; pass a Python or numpy number")
    if isinstance(value, (int, float, complex)):
        return torch.ones((), dtype=torch.float64, device="cpu") * value
    tensor = torch.as_tensor(value, device="cpu")
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def encoded_scalars(keywords: Arguments, scales: Arguments) -> tuple[Arguments, bool]:
    """alpha and beta, with the scales that are numbers folded in, and whether a scale is or may be hidden in them.

    They are tensors if one of them may change, since a Scalar's every value would compile the graph again.
    """
    given = {name: keywords[name] for name in SCALARS if name in keywords} | scales
    is_constant = all(_is_constant(value) for value in given.values())
    scalars = {name: value if is_constant else _as_tensor(name, value) for name, value in given.items()}
    is_scaled = len(scales) > 0 or not is_constant or type(scalars.get("alpha")) is UnitScale
    for name in scales:
        scalars["alpha"] = scalars["alpha"] * scalars.pop(name)
    return scalars, is_scaled


def decoded_scalar(tensor: torch.Tensor, is_traced: bool) -> Any:
    return DynamicScalar(tensor, tensor.is_complex()) if is_traced else tensor.item()
