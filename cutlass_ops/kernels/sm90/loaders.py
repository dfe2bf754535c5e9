"""How a factor reaches shared memory. The Python side of the three *_loader.cuh files."""

import math
from ctypes import c_char, c_int, c_void_p
from dataclasses import dataclass

from ...dtypes import DType, float32
from ...problem import FULL_ALIGNMENT, Operand
from ...runtime import tensor_map
from ...runtime.arguments import Address, Argument, MappedTensor, Struct, pack
from ..common.convert import NOT_K_MAJOR
from ..common.primitives import Strided, address_of, strided
from .resources import REALIGNED, rows_in_stage
from .tile import ROW_BYTES, SLAB_ROWS

_TMA_STRIDE_LIMIT = 1 << 40


class TmaLoaderParams(Struct):
    cpp_name = "cutlass_ops::sm90::TmaLoaderParams"
    _fields_ = (
        ("map", c_char * tensor_map.SIZE),
        ("outer_batch_mask", c_int),
        ("inner_batch_mask", c_int),
        ("_padding", c_char * 56),
    )


class ThreadLoaderParams(Struct):
    cpp_name = "cutlass_ops::sm90::ThreadLoaderParams"
    _fields_ = (("matrix", Strided), ("end", c_void_p), ("lines", c_int), ("positions", c_int))


@dataclass(frozen=True)
class Access:
    """How a factor [..., rows, k] lies in memory, as far as a loader cares."""

    k_major: bool
    obstacle: str | None = None
    """Why TMA cannot read it."""
    word_bytes: int = 0
    """If TMA cannot but threads can, which takes 16-bit elements, how much they can move at once."""

    @classmethod
    def of(cls, factor: Operand) -> "Access":
        k_major = not factor.is_column_major
        matrix = factor if k_major else factor.transposed
        if not k_major and matrix.dtype.size != 2:
            return cls(True, NOT_K_MAJOR)
        if not matrix.has_contiguous_lines:
            return cls(k_major, "neither of its axes is contiguous")
        if matrix.line_alignment < FULL_ALIGNMENT:
            obstacle = "its address or a stride is no multiple of 16 bytes"
        elif not all(0 <= stride < _TMA_STRIDE_LIMIT for stride in matrix.strides):
            obstacle = "a stride is negative or too large"
        elif matrix.lines > 1 and matrix.strides[-2] < matrix.positions * matrix.dtype.size:
            obstacle = "its lines overlap"
        else:
            return cls(k_major)
        word_bytes = min(matrix.vector_bytes, 8)
        return cls(k_major, obstacle, word_bytes if word_bytes >= matrix.dtype.size == 2 else 0)

    def is_copied(self, in_place: bool) -> bool:
        return self.obstacle is not None and not (in_place and self.word_bytes)


@dataclass(frozen=True)
class Loader:
    dtype: DType
    extent: int
    k_major: bool
    is_b: bool
    sharers: int
    word_bytes: int
    """0 for TMA."""

    @property
    def major(self) -> str:
        return "Major::K" if self.k_major else "Major::MN"

    @property
    def label(self) -> str:
        return ("k" if self.k_major else "mn") + str(self.word_bytes or "")

    @property
    def box_rows(self) -> int:
        own_rows = rows_in_stage(self.extent, self.k_major) // self.sharers
        return own_rows if self.k_major else math.gcd(own_rows, SLAB_ROWS)

    @property
    def cpp(self) -> str:
        operand = f"OperandTile<{self.dtype.size}, {self.extent}, {self.major}>"
        if self.word_bytes == REALIGNED:
            return f"RealigningLoader<{operand}>"
        if self.word_bytes:
            return f"ThreadLoader<{operand}, {self.word_bytes}>"
        return f"TmaLoader<{operand}, Sharers<Blocks, {self.is_b:d}>, {self.box_rows}>"

    def pack(self, part: Operand) -> Argument:
        matrix = part if self.k_major else part.transposed
        if self.word_bytes:
            end = Address(matrix.slot, matrix.offset + matrix.span.stop)
            return pack(
                ThreadLoaderParams, matrix=strided(matrix), end=end, lines=matrix.lines, positions=matrix.positions
            )
        # TMA takes no zero stride, so a broadcast axis gets length 1 and its coordinate is masked.
        outer = list(zip(matrix.shape, matrix.strides, strict=True))[2::-1]
        layout = tensor_map.TensorMap(
            matrix.dtype.size,
            extents=(matrix.positions, *(extent if stride else 1 for extent, stride in outer)),
            strides=tuple(stride or FULL_ALIGNMENT for _, stride in outer),
            box=(ROW_BYTES // matrix.dtype.size, self.box_rows, 1, 1),
            rounds_to_tf32=self.dtype is float32,  # wgmma would truncate
        )
        return pack(
            TmaLoaderParams,
            map=MappedTensor(address_of(matrix), layout),
            outer_batch_mask=-bool(matrix.strides[0]),
            inner_batch_mask=-bool(matrix.strides[1]),
        )
