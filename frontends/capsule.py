"""Reads and writes DLPack capsules."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np

from ..problems.dtypes import DType

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
MAJOR_VERSION = 1

_READ_ONLY, _COPIED = 1, 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED = {(6, 8): "bool", (10, 8): "float8_e4m3fn", (12, 8): "float8_e5m2"}

# Prototypes of our own, since those of ctypes.pythonapi are shared with every other library.
_name_of = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("extents", POINTER(c_int64)),
        ("element_strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )

    @property
    def dtype(self) -> str | None:
        if self.lanes != 1:
            return None
        return f"{_KINDS[self.code]}{self.bits}" if self.code in _KINDS else _NAMED.get((self.code, self.bits))

    @property
    def strides(self) -> list[int] | None:
        return [s * self.bits // 8 for s in self.element_strides[: self.ndim]] if self.element_strides else None


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


def open_capsule(capsule: Any) -> tuple[Tensor, bool]:
    """The tensor, valid while the capsule lives, and whether writes to it are known to reach the array.

    The capsule is not consumed, so dropping it releases the array.
    """
    name = _name_of(capsule)
    pointer = _pointer_in(capsule, name)
    if name == b"dltensor":
        return Tensor.from_address(pointer), False
    versioned = _VersionedTensor.from_address(pointer)
    if name != b"dltensor_versioned" or versioned.major != MAJOR_VERSION:
        raise BufferError(f"only DLPack {MAJOR_VERSION}.x capsules are understood")
    return versioned.tensor, not versioned.flags & (_READ_ONLY | _COPIED)


class _Exposed:
    """Memory at an address, shown to numpy as opaque elements. Arrays made from it keep `owner` alive."""

    def __init__(self, owner: Any, address: int, shape: Any, strides: Any, item_size: int, writable: bool) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address or 1, not writable),  # numpy reads a null address as "no data"
            "shape": tuple(shape),
            "strides": None if strides is None else tuple(strides),
            "typestr": f"|V{item_size}",
        }


def host_view(owner: Any, address: int, shape: Any, strides: Any, dtype: np.dtype, writable: bool) -> np.ndarray:
    return np.asarray(_Exposed(owner, address, shape, strides, dtype.itemsize, writable)).view(dtype)


def export(
    owner: Any, address: int, shape: Any, strides: Any, dtype: DType, device: tuple[int, int], max_version: Any
) -> Any:
    """A capsule for memory that `owner` keeps alive.

    numpy makes it and we correct its device and type. So its deleter is numpy's, which unlike a ctypes
    callback is safe on any thread and during interpreter shutdown. numpy never reads the memory.
    """
    same_size = np.dtype(dtype.name if dtype.is_complex else f"u{dtype.size}")
    stand_in: Any = host_view(owner, address, shape, strides, same_size, writable=True)
    capsule = stand_in.__dlpack__(max_version=max_version)
    tensor, _ = open_capsule(capsule)
    tensor.device_type, tensor.device_id = device
    tensor.code = dtype.dlpack_code
    return capsule
