"""The Python side of epilogue.cuh."""

from ctypes import c_float, c_int, c_int64
from dataclasses import dataclass
from typing import Any

from ...dtypes import DType
from ...problem import FULL_ALIGNMENT, Epilogue, Operand
from ...runtime.arguments import Argument, Scalar, Struct, pack
from .primitives import Strided, strided

ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "leaky_relu")
_ALPHA, _BETA = Scalar(0), Scalar(1)


class EpilogueParams(Struct):
    cpp_name = "cutlass_ops::EpilogueParams"
    _fields_ = (
        ("out", Strided),
        ("c", Strided),
        ("bias", Strided),
        ("split_stride", c_int64),
        ("alpha", c_float),
        ("beta", c_float),
        ("lines", c_int),
        ("positions", c_int),
    )


def in_memory_order(epilogue: Epilogue) -> Epilogue:
    return epilogue.transposed if epilogue.out.is_column_major else epilogue


def _addend_type(addend: Operand | None, width: int) -> str:
    if addend is None:
        return "NoAddend"
    vectorised = addend.has_contiguous_lines and addend.line_alignment >= min(width * addend.dtype.size, FULL_ALIGNMENT)
    return f"Addend<{addend.dtype.cpp}, {str(vectorised).lower()}>"


@dataclass(frozen=True)
class EpilogueType:
    """What a kernel is compiled for."""

    output: DType
    width: int
    c: str = "NoAddend"
    bias: str = "NoAddend"
    activation: str = "identity"

    @classmethod
    def of(cls, epilogue: Epilogue, widest: int = FULL_ALIGNMENT) -> "EpilogueType":
        """For an epilogue in memory order."""
        out = epilogue.out
        width = min(widest, out.vector_bytes // out.dtype.size)
        addends = (_addend_type(addend, width) for addend in (epilogue.c, epilogue.bias))
        return cls(out.dtype, width, next(addends), next(addends), epilogue.activation or "identity")

    @property
    def cpp(self) -> str:
        return f"Epilogue<{self.output.cpp}, {self.width}, {self.c}, {self.bias}, activation::{self.activation}>"

    @property
    def label(self) -> str:
        words = [f"{self.output}x{self.width}"]
        words += [name for name, addend in (("c", self.c), ("bias", self.bias)) if addend != "NoAddend"]
        return "_".join(words if self.activation == "identity" else [*words, self.activation])


def pack_epilogue(part: Epilogue) -> Argument:
    fields: dict[str, Any] = {"alpha": _ALPHA}
    if part.c:
        fields.update(c=strided(part.c), beta=_BETA)
    if part.bias:
        fields.update(bias=strided(part.bias))
    return pack(EpilogueParams, out=strided(part.out), lines=part.out.lines, positions=part.out.positions, **fields)


def pack_unscaled(out: Operand, split_stride: int) -> Argument:
    """For partial products, which are stored as they are."""
    return pack(
        EpilogueParams, out=strided(out), split_stride=split_stride, alpha=1.0, lines=out.lines, positions=out.positions
    )


def bytes_moved(part: Epilogue) -> int:
    return sum(operand.distinct_bytes for operand in (part.out, part.c, part.bias) if operand)
