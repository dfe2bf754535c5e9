"""Any other library, through DLPack."""

import contextlib
import sys
from typing import Any

import numpy as np

from ..errors import CudaError
from ..problems import dtypes
from ..runtime import device as devices
from ..runtime import streams
from . import capsule
from .base import DeviceBuffer, Frontend, read_only, spec_of


def _capsule_of(array: Any, stream: int | None) -> Any:
    try:
        return array.__dlpack__(stream=stream, max_version=(capsule.MAJOR_VERSION, 1))
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(stream=stream)


class _HostResult:
    """A numpy array that exports bfloat16 and float8 too."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __dlpack_device__(self) -> tuple[int, int]:
        return capsule.CPU, 0

    def __dlpack__(self, *, max_version: Any = None, **_: Any) -> Any:
        array, dtype = self._array, dtypes.BY_NAME[self._array.dtype.name]
        return capsule.export(
            array, array.ctypes.data, array.shape, array.strides, dtype, self.__dlpack_device__(), max_version
        )


class DlpackFrontend(Frontend):
    def describe(self, array: Any, name: str, writable: bool) -> np.ndarray | DeviceBuffer:
        try:
            kind, ordinal = array.__dlpack_device__()
            on_host = kind in (capsule.CPU, capsule.PINNED)
            if not on_host and kind not in (capsule.CUDA, capsule.MANAGED):
                raise ValueError(f"{name} is on a device of DLPack type {int(kind)}; move it to the CPU or a CUDA GPU")
            # A producer orders its stream with ours on whichever GPU is current.
            with contextlib.nullcontext() if on_host else devices.device(ordinal).active():
                owner = _capsule_of(array, None if on_host else streams.LEGACY)
            tensor, is_writable = capsule.open_capsule(owner)
        except CudaError:
            raise
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"{name} cannot be read through DLPack: {error}") from error
        if tensor.dtype is None:
            raise TypeError(
                f"{name} has the unknown DLPack type {tensor.code} of {tensor.bits} bits; cast it to bfloat16"
            )
        if writable and not is_writable:
            raise read_only(name, "its library does not export it as writable")

        address, shape = (tensor.data or 0) + tensor.byte_offset, tensor.extents[: tensor.ndim]
        if on_host:
            return capsule.host_view(owner, address, shape, tensor.strides, dtypes.numpy_dtype(tensor.dtype), writable)
        found = devices.ordinal_of_pointer(address)  # libraries may number GPUs differently
        spec = spec_of(address, shape, tensor.strides, tensor.dtype, tensor.bits // 8)
        # DLPack orders the producer before us, but has no way to order us before the producer.
        return DeviceBuffer(address, spec, ordinal if found is None else found, streams.LEGACY, owner, False)

    def adopt(self, result: Any, like: Any) -> Any:
        if hasattr(like, "__array_namespace__"):
            library = like.__array_namespace__()
        else:
            library = sys.modules.get(type(like).__module__.partition(".")[0])
        if not hasattr(library, "from_dlpack"):
            return result
        return library.from_dlpack(_HostResult(result) if isinstance(result, np.ndarray) else result)


frontend = DlpackFrontend()
