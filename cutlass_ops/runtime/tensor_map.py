"""TMA descriptors."""

import ctypes
import functools
from dataclasses import dataclass
from typing import Any, ClassVar

from ..errors import CudaError
from . import driver
from .driver import call, cu

SIZE = 128
STRIDE_LIMIT = 1 << 40
_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


@functools.lru_cache(1024)
def _numbers(type_name: str, values: tuple[int, ...]) -> list[Any]:
    """Whole numbers as the bindings take them, which are slow to make."""
    return list(map(getattr(cu, type_name), values))


@dataclass(frozen=True)
class TensorMap:
    """A map with the 128-byte swizzle, which loads zeros out of bounds. Innermost axis first."""

    _encoder: ClassVar[str]

    item_size: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, of every axis but the first."""
    box: tuple[int, ...]
    rounds_to_tf32: bool = False

    def _traversal(self) -> tuple[Any, ...]:
        """The encoder's arguments that say what a load takes."""
        raise NotImplementedError

    def encode(self, address: int) -> bytes:
        """Its first word is the address, so it can be pointed elsewhere like any pointer.

        That is all cuTensorMapReplaceAddress does, as a test confirms, at the cost of a driver call.
        """
        element = "TFLOAT32" if self.rounds_to_tf32 else _TYPES[self.item_size]
        encoded = call(
            self._encoder,
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            len(self.extents),
            address,
            _numbers("cuuint64_t", self.extents),
            _numbers("cuuint64_t", self.strides),
            *self._traversal(),
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        words = (ctypes.c_uint64 * (SIZE // 8)).from_buffer_copy(ctypes.string_at(encoded.getPtr(), SIZE))
        if words[0] != address:
            raise CudaError("this driver lays out tensor maps in an unknown way")
        if self.span < 128 << 10 and driver.version() <= 13010:
            words[1] &= ~(1 << 21)  # these drivers set it wrongly for small tensors; CUTLASS 4.7 clears it too
        return bytes(words)

    @property
    def span(self) -> int:
        strides = (self.item_size, *self.strides)
        return self.item_size + sum((n - 1) * stride for n, stride in zip(self.extents, strides, strict=True))


class TiledMap(TensorMap):
    _encoder = "cuTensorMapEncodeTiled"

    def _traversal(self) -> tuple[Any, ...]:
        return _numbers("cuuint32_t", self.box), _numbers("cuuint32_t", (1,) * len(self.extents))


@dataclass(frozen=True, kw_only=True)
class Im2colMap(TensorMap):
    """Of images [channel, *spatial, image]. Its box is a number of channels and a number of windows.

    Windows start from the lower corner to the last pixel plus the upper corner, `steps` apart.
    """

    _encoder = "cuTensorMapEncodeIm2col"

    lower_corner: tuple[int, ...]
    upper_corner: tuple[int, ...]
    steps: tuple[int, ...]

    def _traversal(self) -> tuple[Any, ...]:
        steps = _numbers("cuuint32_t", (1, *self.steps, 1))
        return list(self.lower_corner), list(self.upper_corner), *self.box, steps
