"""How an epilogue is divided between registers and stores. The Python side of writer.cuh."""

from dataclasses import dataclass, replace

from ...dtypes import DType, float32
from ...problem import FULL_ALIGNMENT, Epilogue, Operand
from ..common.epilogue import EpilogueType

_CHEAP_ACTIVATIONS = (None, "relu", "leaky_relu")
"""Any other, unrolled over all of a thread's sums, would double the code and its compile time."""


def _is_vector(bias: Operand) -> bool:
    return 0 in bias.strides[-2:]


def finishes_early(epilogue: Epilogue) -> bool:
    has_matrix = epilogue.c is not None or (epilogue.bias is not None and not _is_vector(epilogue.bias))
    return not has_matrix and epilogue.activation in _CHEAP_ACTIVATIONS


@dataclass(frozen=True)
class Writer:
    epilogue: EpilogueType
    """Without the bias if that is a vector."""
    early: bool
    transposed: bool
    """The tile's rows are adjacent in the output."""
    vector_bias: DType | None = None
    bias_along_columns: bool = False

    @classmethod
    def of(cls, epilogue: Epilogue, transposed: bool) -> "Writer":
        """For an epilogue in memory order."""
        bias, early = epilogue.bias, finishes_early(epilogue)
        if bias is None or not _is_vector(bias):
            return cls(EpilogueType.of(epilogue), early, transposed)
        along_columns = (bias.strides[-2] == 0) != transposed
        return cls(EpilogueType.of(replace(epilogue, bias=None)), early, transposed, bias.dtype, along_columns)

    @classmethod
    def of_workspace(cls, transposed: bool) -> "Writer":
        return cls(EpilogueType(float32, FULL_ALIGNMENT // float32.size), True, transposed)

    @property
    def label(self) -> str:
        return "t_" * self.transposed + self.epilogue.label + "_bias" * bool(self.vector_bias)

    @property
    def bias_cpp(self) -> str:
        if not self.vector_bias:
            return "NoTileBias"
        return f"TileBias<Shape, {self.vector_bias.cpp}, {self.bias_along_columns:d}, {self.transposed:d}>"
