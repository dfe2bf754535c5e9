"""The table of element types. Names are numpy's, and every array library is translated to them."""

import functools
import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

_INT, _UINT, _FLOAT, _BFLOAT, _COMPLEX, _BOOL, _E4M3, _E5M2 = 0, 1, 2, 4, 5, 6, 10, 12  # DLPack's codes


def numpy_dtype(name: str) -> np.dtype:
    """The numpy dtype of a name. Raises TypeError for one that numpy cannot know."""
    if name not in np.sctypeDict:
        importlib.import_module("ml_dtypes")  # only now, as it takes longer to import than all the rest
    return np.dtype(name)


@dataclass(frozen=True)
class DType:
    name: str
    size: int
    digits: int
    """The number of significant bits."""
    top_exponent: int
    """The power of 2 that no value exceeds."""
    cpp: str
    dlpack_code: int
    atom: str | None = None
    """The type's name in CuTe's MMA atoms."""

    @property
    def numpy(self) -> np.dtype:
        return numpy_dtype(self.name)

    @property
    def is_integer(self) -> bool:
        return self.dlpack_code in (_INT, _UINT, _BOOL)

    @property
    def is_complex(self) -> bool:
        return self.dlpack_code == _COMPLEX

    @property
    def is_float8(self) -> bool:
        return self.size == 1 and not self.is_integer

    @property
    def real(self) -> "DType":
        return BY_NAME[f"float{4 * self.size}"] if self.is_complex else self

    @property
    def sum(self) -> "DType":
        """The dtype that products of this type are accumulated in."""
        if self.is_integer:
            return int64 if self.size == int64.size else int32
        return self if self.size >= float32.size else float32

    def holds(self, other: "DType") -> bool:
        """Whether this type has all of another's values. As in numpy, float64 counts as holding 64-bit integers."""
        same_kind = self.is_complex >= other.is_complex and self.is_integer <= other.is_integer
        return same_kind and self.digits >= min(other.digits, 53) and self.top_exponent >= other.top_exponent

    def __str__(self) -> str:
        return self.name


int8 = DType("int8", 1, 7, 7, "int8_t", _INT, "S8")
float8_e4m3fn = DType("float8_e4m3fn", 1, 4, 9, "__nv_fp8_e4m3", _E4M3, "E4M3")
float8_e5m2 = DType("float8_e5m2", 1, 3, 16, "__nv_fp8_e5m2", _E5M2, "E5M2")
float16 = DType("float16", 2, 11, 16, "__half", _FLOAT, "F16")
bfloat16 = DType("bfloat16", 2, 8, 128, "__nv_bfloat16", _BFLOAT, "BF16")
float32 = DType("float32", 4, 24, 128, "float", _FLOAT, "TF32")
float64 = DType("float64", 8, 53, 1024, "double", _FLOAT, "F64")
complex64 = DType("complex64", 8, 24, 128, "Complex<float>", _COMPLEX)
complex128 = DType("complex128", 16, 53, 1024, "Complex<double>", _COMPLEX)
int32 = DType("int32", 4, 31, 31, "int", _INT, "S32")
int64 = DType("int64", 8, 63, 63, "int64_t", _INT)
bool_ = DType("bool", 1, 1, 0, "bool", _BOOL)

OPERANDS = (int8, float8_e4m3fn, float8_e5m2, float16, bfloat16, float32, float64, complex64, complex128)
"""The operand types that every op has kernels for, narrowest first."""
RESULTS = (*OPERANDS[1:], int32)
"""The result types of every op."""
INTEGERS = (
    bool_,
    int8,
    DType("uint8", 1, 8, 8, "uint8_t", _UINT),
    DType("int16", 2, 15, 15, "int16_t", _INT),
    DType("uint16", 2, 16, 16, "uint16_t", _UINT),
    int32,
    DType("uint32", 4, 32, 32, "uint32_t", _UINT),
    int64,
    DType("uint64", 8, 64, 64, "uint64_t", _UINT),
)

BY_NAME = {dtype.name: dtype for dtype in (*OPERANDS, *INTEGERS)}


@functools.cache
def narrowest_holding(*given: DType) -> DType:
    return next(dtype for dtype in OPERANDS if all(map(dtype.holds, given)))


@functools.cache
def promoted(a: DType, b: DType) -> tuple[DType, DType] | None:
    """The types in which two operands are multiplied, or None for integers that tensor cores cannot take."""
    if a.is_float8 and b.is_float8:
        return a, b
    common = narrowest_holding(a, b)
    if a.is_integer and b.is_integer and not (common is int8 and int8 in (a, b)):
        return None
    return common, common


def product_type(*operands: DType) -> DType:
    """The dtype of the bare product of some operands. It is numpy's, except that 8 bits are widened."""
    if all(own.is_integer for own in operands):
        common = BY_NAME[np.result_type(*(own.name for own in operands)).name]
        return int32 if common is int8 and len(operands) > 1 else common
    if all(own.is_float8 for own in operands):
        return bfloat16
    common = narrowest_holding(*operands)
    return bfloat16 if common.is_float8 else common


def epilogue_type(accumulator_type: DType, result: DType) -> DType:
    """The dtype that an epilogue computes in."""
    if result.is_integer:
        return result.sum if accumulator_type.is_integer else int64
    return narrowest_holding(float32 if accumulator_type.is_integer else accumulator_type, result)


@functools.lru_cache(256)
def _numpy_name(dtype: np.dtype) -> str:
    return dtype.name  # which numpy works out anew each time, in Python


def name_of(dtype: Any) -> str:
    """The name of a dtype given as a string, or as numpy, CuPy, JAX or torch spells it."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return _numpy_name(np.dtype(dtype))
    except (TypeError, ValueError):
        return str(dtype)
