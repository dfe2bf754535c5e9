"""How an operand reaches shared memory in the portable family. See loader.cuh."""

from ctypes import c_int
from dataclasses import dataclass

from ...problems.arrays import FULL_ALIGNMENT, Operand
from ...problems.dtypes import DType
from ...runtime.arguments import Argument, Struct, pack
from ..arithmetic import Arithmetic
from ..common.primitives import SMALLEST_CP_ASYNC, Strided, strided
from ..gather.im2col import Im2col
from ..gather.indices import NOT_GATHERABLE, pack_picked_lines
from ..gather.mapped_rows import MappedRows
from ..transform.convert import NOT_K_MAJOR


class LoaderParams(Struct):
    cpp_name = "cutlass_ops::sm80::LoaderParams"
    _fields_ = (("matrix", Strided), ("lines", c_int), ("positions", c_int))


def values_per_word(arithmetic: Arithmetic) -> int:
    """How many neighbours along k a thread splits together. See split_multiplier.cuh."""
    return 2 if arithmetic.splits_in_registers and not (arithmetic.a.is_complex and arithmetic.b.is_complex) else 1


@dataclass(frozen=True)
class Loader:
    """The cp.async loader of an operand [..., rows, k]. If there is an obstacle, it is the loader of the copy."""

    dtype: DType
    k_major: bool
    word_bytes: int
    obstacle: str | None = None
    axes: int = 0
    """The number of spatial axes of an im2col operand, and 0 for a matrix."""
    is_picked: bool = False
    is_mapped: bool = False
    is_conjugated: bool = False

    @classmethod
    def of(cls, operand: Operand, arithmetic: Arithmetic) -> "Loader":
        dtype, k_major = operand.dtype, not operand.is_column_major
        if isinstance(operand, MappedRows):
            return cls(dtype, k_major, FULL_ALIGNMENT, is_mapped=True)
        if isinstance(operand, Im2col):
            return cls(dtype, k_major, operand.word_bytes, axes=len(operand.taps))
        if not k_major and arithmetic.a.size == 1:
            return cls(dtype, True, FULL_ALIGNMENT, NOT_K_MAJOR)
        word_bytes = operand.in_memory_order.vector_bytes
        if operand.picks:
            if word_bytes < SMALLEST_CP_ASYNC:
                return cls(dtype, True, FULL_ALIGNMENT, NOT_GATHERABLE)
            return cls(dtype, k_major, word_bytes, is_picked=True)
        if word_bytes < SMALLEST_CP_ASYNC:
            return cls(
                dtype, k_major, FULL_ALIGNMENT, "its lines are not contiguous, or do not start and end on 4 bytes"
            )
        return cls(dtype, k_major, word_bytes, is_conjugated=operand.is_conjugated)

    @property
    def gathers(self) -> bool:
        return self.is_picked or self.is_mapped or self.axes > 0

    @property
    def label(self) -> str:
        return (
            f"gather{self.axes}d_" * bool(self.axes)
            + "picked_" * self.is_picked
            + "mapped_" * self.is_mapped
            + "conj_" * self.is_conjugated
            + ("k" if self.k_major else "mn")
            + str(self.word_bytes % FULL_ALIGNMENT or "")
        )

    def _padding(self, arithmetic: Arithmetic) -> int:
        """What a warp's fragments take from each line in one access, which spreads them over all banks."""
        size, run = self.dtype.size, values_per_word(arithmetic)
        if size < 4 or (self.k_major and not arithmetic.on_tensor_cores):
            return 16
        return max(16, 4 * run * size) if self.k_major else 32 // run

    def stage_bytes(self, extent: int, arithmetic: Arithmetic) -> int:
        lines, positions = (extent, arithmetic.depth) if self.k_major else (arithmetic.depth, extent)
        return lines * (positions * self.dtype.size + self._padding(arithmetic))

    def cpp(self, extent: int, arithmetic: Arithmetic) -> str:
        value = self.dtype
        if arithmetic.converts:
            value = arithmetic.accumulator if self.dtype.is_complex else arithmetic.a.real
        layout = f"{extent}, {self.k_major:d}, {arithmetic.depth}, {self._padding(arithmetic)}"
        operand, is_bf16x3 = (
            f"OperandTile<{self.dtype.cpp}, {layout}, {value.cpp}, {self.is_conjugated:d}>",
            arithmetic.is_bf16x3,
        )
        gather = f"ThreadMapOf<{operand}, Shape::kThreads, {self.word_bytes}>, {self.dtype.size}, {self.k_major:d}"
        if self.axes:
            return f"GatherLoader<{operand}, Im2col<{gather}, {self.axes}, {is_bf16x3:d}>>"
        if self.is_mapped:
            return f"GatherLoader<{operand}, MappedRows<{gather}, {is_bf16x3:d}>>"
        if self.is_picked:
            return f"GatherLoader<{operand}, PickedLines<{gather}>>"
        return f"Loader<{operand}, Shape::kThreads, {self.word_bytes}>"

    def pack(self, operand: Operand) -> Argument:
        if isinstance(operand, Im2col | MappedRows):
            return operand.pack_for_gather()
        if operand.picks:
            return pack_picked_lines(operand)
        matrix = operand if self.k_major else operand.transposed
        return pack(LoaderParams, matrix=strided(matrix), lines=matrix.lines, positions=matrix.positions)
