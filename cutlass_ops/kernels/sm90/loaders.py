"""How an operand reaches shared memory in the Hopper family. See the *_loader.cuh files."""

import enum
import math
from ctypes import c_char, c_int, c_void_p
from dataclasses import dataclass

from ...problems.arrays import FULL_ALIGNMENT, Operand
from ...problems.dtypes import DType, float32, float64
from ...runtime import tensor_map
from ...runtime.arguments import Address, Argument, MappedTensor, Struct, pack
from ..arithmetic import STAGE_BYTES
from ..common.primitives import Strided, address_of, strided
from ..gather.im2col import Im2col, Taps
from ..gather.indices import NOT_GATHERABLE, pack_picked_lines
from ..gather.mapped_rows import MappedRows
from ..transform.convert import NOT_K_MAJOR
from . import convolution_loaders
from .resources import REALIGNED, rows_in_stage

_LONGEST_LINE_BYTES = 1 << 33
"""TMA's coordinates are int32, and a complex128 number takes two."""


class TmaLoaderParams(Struct):
    cpp_name = "cutlass_ops::sm90::TmaLoaderParams"
    _fields_ = (
        ("map", c_char * tensor_map.SIZE),
        ("outer_batch_mask", c_int),
        ("inner_batch_mask", c_int),
        ("_padding", c_char * 56),
    )


class MapAlone(Struct):
    cpp_name = "cutlass_ops::sm90::MapAlone"
    _fields_ = (("map", c_char * tensor_map.SIZE),)


class ThreadLoaderParams(Struct):
    cpp_name = "cutlass_ops::sm90::ThreadLoaderParams"
    _fields_ = (("matrix", Strided), ("end", c_void_p), ("lines", c_int), ("positions", c_int))


class Form(enum.StrEnum):
    MATRIX = ""
    IM2COL = "im2col"
    GATHER = "gather"
    TAPS = "taps"
    PICKED = "picked"
    MAPPED = "mapped"


@dataclass(frozen=True)
class Access:
    """How an operand [..., rows, k] lies in memory, as far as a loader cares."""

    k_major: bool
    obstacle: str | None = None
    """Why TMA cannot read the operand, or None if it can."""
    word_bytes: int = 0
    """The bytes per load, if threads can read the operand and TMA cannot. A matrix needs 16-bit elements for that."""
    form: Form = Form.MATRIX
    axes: int = 0
    """The number of spatial axes of an im2col operand."""

    @classmethod
    def of(cls, operand: Operand) -> "Access":
        k_major = not operand.is_column_major
        if isinstance(operand, MappedRows):
            return cls(k_major, None, FULL_ALIGNMENT, Form.MAPPED)
        if isinstance(operand, Im2col):
            if convolution_loaders.suits_im2col(operand):
                return cls(k_major, form=Form.IM2COL, axes=len(operand.taps))
            return cls(k_major, None, operand.word_bytes, Form.GATHER, len(operand.taps))
        if isinstance(operand, Taps):
            if convolution_loaders.suits_tap_loader(operand):
                return cls(convolution_loaders.is_k_major(operand), form=Form.TAPS)
            return cls(True, "a stage would span several taps, or they are not aligned")
        matrix = operand if k_major else operand.transposed
        if operand.picks:
            # Only TMA rounds to tf32.
            suits_wgmma = matrix.dtype.size == 2 or (k_major and matrix.dtype.size == 1)
            if suits_wgmma and matrix.vector_bytes > REALIGNED:
                return cls(k_major, None, matrix.vector_bytes, Form.PICKED)
            return cls(True, NOT_GATHERABLE)
        if not k_major and matrix.dtype.size != 2 and matrix.dtype.real is not float64:
            return cls(True, NOT_K_MAJOR)
        if not matrix.has_contiguous_lines:
            return cls(k_major, "neither of its axes is contiguous")
        if matrix.line_alignment < FULL_ALIGNMENT:
            obstacle = "its address or a stride is no multiple of 16 bytes"
        elif not all(0 <= stride < tensor_map.STRIDE_LIMIT for stride in matrix.strides):
            obstacle = "a stride is negative or too large"
        elif matrix.lines > 1 and matrix.strides[-2] < matrix.positions * matrix.dtype.size:
            obstacle = "its lines overlap"
        elif matrix.positions * matrix.dtype.size > _LONGEST_LINE_BYTES:
            obstacle = "its lines are too long"
        else:
            return cls(k_major)
        word_bytes = min(matrix.vector_bytes, 8)
        return cls(k_major, obstacle, word_bytes if word_bytes >= matrix.dtype.size == 2 else 0)

    def is_copied(self, in_place: bool) -> bool:
        return self.obstacle is not None and not (in_place and self.word_bytes)

    @property
    def is_gathered(self) -> bool:
        return self.form in (Form.GATHER, Form.PICKED, Form.MAPPED)

    def word_by_threads(self, in_place: bool) -> int:
        """The bytes per load if threads load the operand, and 0 if TMA loads it or its copy."""
        return self.word_bytes * (in_place or self.is_gathered)

    @property
    def label(self) -> str:
        return (f"{self.form}{self.axes}d_" if self.axes else f"{self.form}_" * bool(self.form)) + (
            "k" if self.k_major else "mn"
        )


def is_readable(operand: Operand, precision: str) -> bool:
    """Whether the Hopper family can read an operand, or a copy of it.

    Im2col and mapped rows have no copy, so they must suit wgmma as they are. Only TMA rounds to tf32.
    """
    if not isinstance(operand, Im2col | MappedRows) or operand.dtype is not float32 or precision != "tf32":
        return True
    return isinstance(operand, Im2col) and not operand.is_column_major and convolution_loaders.suits_im2col(operand)


@dataclass(frozen=True)
class Loader:
    dtype: DType
    extent: int
    access: Access
    is_b: bool
    sharers: int
    is_bf16x3: bool
    is_listed: bool = False

    @property
    def major(self) -> str:
        return "Major::K" if self.access.k_major else "Major::MN"

    @property
    def label(self) -> str:
        return self.access.label + str(self.access.word_bytes or "")

    @property
    def box_rows(self) -> int:
        panel = STAGE_BYTES // self.dtype.size
        own_rows = rows_in_stage(self.extent, self.access.k_major, panel) // self.sharers
        return own_rows if self.access.k_major else math.gcd(own_rows, panel)

    @property
    def cpp(self) -> str:
        operand = f"OperandTile<{self.dtype.size}, {self.extent}, {self.major}>"
        boxes, word_bytes = f"{operand}, Sharers<Blocks, {self.is_b:d}>, {self.box_rows}", self.access.word_bytes
        im2col_arguments = f"{self.access.axes}, {self.is_bf16x3:d}"
        gather = f"ThreadMapOf<{operand}, {word_bytes}>, {self.dtype.size}, {self.access.k_major:d}"
        match self.access.form:
            case Form.IM2COL:
                return f"Im2colLoader<{boxes}, {im2col_arguments}>"
            case Form.GATHER:
                return f"GatherLoader<{operand}, Im2col<{gather}, {im2col_arguments}>>"
            case Form.PICKED:
                return f"GatherLoader<{operand}, PickedLines<{gather}>>"
            case Form.MAPPED:
                return f"GatherLoader<{operand}, MappedRows<{gather}, {self.is_bf16x3:d}>>"
            case Form.TAPS:
                return f"TapLoader<{boxes}>"
        if word_bytes == REALIGNED:
            return f"RealigningLoader<{operand}>"
        if word_bytes:
            return f"ThreadLoader<{operand}, {word_bytes}>"
        return f"TmaLoader<{boxes}{', MapAlone' * self.is_listed}>"

    def pack(self, part: Operand) -> Argument:
        if isinstance(part, MappedRows):
            return part.pack_for_gather()
        if isinstance(part, Im2col):
            return (
                part.pack_for_gather()
                if self.access.word_bytes
                else convolution_loaders.pack_im2col(part, self.box_rows)
            )
        if isinstance(part, Taps):
            return convolution_loaders.pack_taps(part, self.box_rows)
        if part.picks:
            return pack_picked_lines(part)
        matrix = part if self.access.k_major else part.transposed
        if self.access.word_bytes:
            end = Address(matrix.slot, matrix.offset + matrix.bounds[1])
            return pack(
                ThreadLoaderParams, matrix=strided(matrix), end=end, lines=matrix.lines, positions=matrix.positions
            )
        # TMA takes no zero stride, so a broadcast axis gets length 1 and its coordinate is masked.
        outer = list(zip(matrix.shape, matrix.strides, strict=True))[2::-1]
        word = matrix.dtype.real.size
        layout = tensor_map.TiledMap(
            word,
            extents=(matrix.positions * (matrix.dtype.size // word), *(n if stride else 1 for n, stride in outer)),
            strides=tuple(stride or FULL_ALIGNMENT for _, stride in outer),
            box=(STAGE_BYTES // word, self.box_rows, 1, 1),
            rounds_to_tf32=self.dtype is float32,  # wgmma would truncate
        )
        mapped = MappedTensor(address_of(matrix), layout)
        if self.is_listed:
            return pack(MapAlone, map=mapped)
        return pack(
            TmaLoaderParams,
            map=mapped,
            outer_batch_mask=-bool(matrix.strides[0]),
            inner_batch_mask=-bool(matrix.strides[1]),
        )
