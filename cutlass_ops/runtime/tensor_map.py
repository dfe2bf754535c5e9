"""TMA descriptors."""

import ctypes
from dataclasses import dataclass

from ..errors import CudaError
from . import driver
from .driver import call, cu

SIZE = 128
_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


@dataclass(frozen=True)
class TensorMap:
    """A tiled map with the 128-byte swizzle, which loads zeros out of bounds. Innermost axis first."""

    item_size: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, of every axis but the first."""
    box: tuple[int, ...]
    rounds_to_tf32: bool = False

    def encode(self, address: int) -> bytes:
        """Its first word is the address, so it can be pointed elsewhere like any pointer.

        That is all cuTensorMapReplaceAddress does, as a test confirms, at the cost of a driver call.
        """
        element = "TFLOAT32" if self.rounds_to_tf32 else _TYPES[self.item_size]
        encoded = call(
            "cuTensorMapEncodeTiled",
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            len(self.extents),
            address,
            [cu.cuuint64_t(extent) for extent in self.extents],
            [cu.cuuint64_t(stride) for stride in self.strides],
            [cu.cuuint32_t(side) for side in self.box],
            [cu.cuuint32_t(1)] * len(self.extents),
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        words = (ctypes.c_uint64 * (SIZE // 8)).from_buffer_copy(ctypes.string_at(encoded.getPtr(), SIZE))
        if words[0] != address:
            raise CudaError("this driver lays out tensor maps in an unknown way")
        if self._span() < 128 << 10 and driver.version() <= 13010:
            words[1] &= ~(1 << 21)  # these drivers set it wrongly for small tensors; CUTLASS 4.7 clears it too
        return bytes(words)

    def _span(self) -> int:
        strides = (self.item_size, *self.strides)
        return self.item_size + sum((n - 1) * stride for n, stride in zip(self.extents, strides, strict=True))
