"""Any other library, through __cuda_array_interface__."""

from typing import Any

import numpy as np

from ..runtime import device as devices
from ..runtime import streams
from .base import DeviceBuffer, read_only, spec_of
from .dlpack import DlpackFrontend


def _dtype_of(array: Any, typestr: str, name: str) -> np.dtype:
    try:
        # The interface spells bfloat16 and its kin as opaque bytes or "f1", so only the array itself can name them.
        dtype = np.dtype(array.dtype if typestr[1] == "V" or typestr[1:] == "f1" else typestr)
    except (AttributeError, TypeError):
        raise TypeError(
            f"{name} has the typestr {typestr!r} and no dtype that names it; pass it through DLPack"
        ) from None
    if not dtype.isnative:
        raise TypeError(f"{name} is big-endian; convert it to native byte order")
    return dtype


class ArrayInterfaceFrontend(DlpackFrontend):
    def describe(self, array: Any, name: str, writable: bool) -> DeviceBuffer:
        interface = array.__cuda_array_interface__
        address, is_read_only = interface["data"]
        if interface.get("mask") is not None:
            raise TypeError(f"{name} has a mask, which would be ignored; fill it first")
        if writable and is_read_only:
            raise read_only(name)
        dtype = _dtype_of(array, interface["typestr"], name)
        spec = spec_of(address or 0, interface["shape"], interface.get("strides"), dtype.name, dtype.itemsize)
        device = devices.ordinal_of_pointer(address) if spec.span else devices.current_device().ordinal
        if device is None:
            raise ValueError(f"{name} points to {address:#x}, which is not GPU memory")
        stream = interface.get("stream")
        return DeviceBuffer(address or 0, spec, device, stream or streams.LEGACY, array, stream is not None)


frontend = ArrayInterfaceFrontend()
