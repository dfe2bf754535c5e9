"""How a product reads the image of a convolution: where it lies or from a copy, and how its channels fill K."""

from dataclasses import dataclass, replace

from ...kernels.architectures import HOPPER
from ...kernels.arithmetic import STAGE_BYTES
from ...kernels.common.primitives import SMALLEST_CP_ASYNC, round_up
from ...kernels.gather.im2col import Im2col
from ...kernels.program import Program
from ...kernels.transform import bf16x3
from ...kernels.transform.tensors import channels_last_copy
from ...problems.arrays import FULL_ALIGNMENT, Operand
from ...problems.convolution import Convolution, Window, as_rows_of_pixels, spatial
from ...problems.dtypes import DType, float32, float64
from ...problems.gpu import Gpu
from ..rewriting import interleaved

_MOST_NARROW_WORDS = 3
"""The most narrow words in a pixel that is read in place. One with more is gathered faster from a padded copy."""


def _reason_to_copy(image: Operand, dtype: DType) -> str | None:
    if image.dtype is not dtype:
        return f"it is multiplied as {dtype}"
    if not image.has_contiguous_lines:
        return "its channels are not contiguous"
    word_bytes = image.vector_bytes
    words = image.positions * dtype.size // word_bytes
    if word_bytes < SMALLEST_CP_ASYNC or (word_bytes < FULL_ALIGNMENT and words > _MOST_NARROW_WORDS):
        return "its pixels do not start and end on 16 bytes"
    return None


def _in_whole_words(channels: int, dtype: DType) -> int:
    word_bytes = min(FULL_ALIGNMENT, max(SMALLEST_CP_ASYNC, 1 << (channels * dtype.size - 1).bit_length()))
    return round_up(channels, word_bytes // dtype.size)


def _depth(channels: int, dtype: DType, convolution: Convolution, gpu: Gpu) -> int:
    """Positions of K per tap. BF16x3 and TMA need a tap to fill whole stages, which is worth some zeros."""
    if dtype is float32 and convolution.precision == "full":
        stage, most_growth = bf16x3.DEPTH, 2.0
    elif gpu.capability == HOPPER and dtype is not float64 and convolution.groups == 1:
        stage, most_growth = STAGE_BYTES // dtype.size, 4 / 3
    else:
        return channels
    padded = round_up(channels, stage)
    return padded if padded <= most_growth * channels else channels


@dataclass(frozen=True)
class Reading:
    dtype: DType
    reason_to_copy: str | None
    channels: int
    """The image's channels, or those of its copy if there is one."""
    depth: int
    """Positions of K per filter tap."""

    @classmethod
    def of(cls, image: Operand, dtype: DType, convolution: Convolution, gpu: Gpu) -> "Reading":
        reason = _reason_to_copy(image, dtype)
        channels, parts = _in_whole_words(image.positions, dtype) if reason else image.positions, 1 + dtype.is_complex
        return cls(dtype, reason, channels, _depth(channels * parts, dtype.real, convolution, gpu) // parts)

    def prepared(self, program: Program, image: Operand) -> Operand:
        if self.reason_to_copy is None:
            return image
        return channels_last_copy(program, image, self.dtype, self.channels, self.reason_to_copy)

    def im2col(
        self, image: Operand, outputs: tuple[int, ...], taps: tuple[int, ...], windows: tuple[Window, ...]
    ) -> Operand:
        """The real im2col matrices of a prepared image. They are ordinary matrices if a window is just a pixel."""
        image = interleaved(image) if image.dtype.is_complex else image
        depth, pixels = self.depth * (1 + self.dtype.is_complex), as_rows_of_pixels(image)
        is_pointwise = (
            max(taps) == 1 and outputs == spatial(image) and all(w.stride == 1 and not w.padding for w in windows)
        )
        if is_pointwise and not pixels.folds and depth == image.positions:
            return pixels
        # Saying so keeps a lone position from looking like a broadcast.
        return Im2col.of(replace(image, strides=(*image.strides[:-1], image.dtype.size)), outputs, taps, windows, depth)
