"""torch, on the GPU and on the host."""

import functools
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from .. import dtypes
from ..problem import ArraySpec
from ..runtime import streams
from .base import Allocator, DeviceBuffer, NativeFrontend, read_only, spec_of

# What torch.compile's output allocates with. It skips the dispatcher, and half of torch.empty's time.
_empty_on_current_device = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)


def _is_differentiated(tensor: torch.Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def _has_own_memory(tensor: torch.Tensor) -> bool:
    if tensor.layout != torch.strided or tensor.is_nested or type(tensor).__name__ == "FakeTensor":
        return False
    try:
        return tensor.data_ptr() != 0 or tensor.numel() == 0
    except RuntimeError:
        return False


def _as_numpy(tensor: torch.Tensor, name: str) -> np.ndarray:
    """Not by Tensor.numpy(), which refuses the types of ml_dtypes, and leaves a storage unable to grow."""
    try:
        dtype = dtypes.numpy_dtype(dtypes.name_of(tensor.dtype))
    except TypeError:
        raise TypeError(
            f"{name} has dtype {tensor.dtype}, which numpy lacks; cast it with .to(torch.bfloat16)"
        ) from None
    if tensor.numel() == 0:
        return np.empty(tensor.shape, dtype)
    size = dtype.itemsize
    layout = {"shape": tuple(tensor.shape), "strides": tuple(size * stride for stride in tensor.stride())}
    interface = {"version": 3, "data": (tensor.data_ptr(), False), "typestr": f"|V{size}", **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor)).view(dtype)


def _allocator(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: int) -> Allocator:
    place, current_device = torch.device("cuda", device), torch._C._cuda_getDevice

    def allocate() -> tuple[torch.Tensor, int]:
        if _empty_on_current_device and current_device() == device:
            tensor = _empty_on_current_device(shape, strides, dtype)
        else:
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device=place)
        return tensor, tensor.data_ptr()

    return allocate


class TorchFrontend(NativeFrontend):
    def take_over(self, op: Callable[..., Any], arrays: dict[str, Any], keywords: dict[str, Any]) -> Any:
        for name, array in arrays.items():
            if isinstance(array, torch.Tensor) and _is_differentiated(array):
                raise ValueError(
                    f"{name} requires grad, and {op.__name__} is not differentiable; call it under "
                    f"torch.no_grad() or inside a torch.autograd.Function, or pass {name}.detach()"
                )
        return NotImplemented

    def would_take_over(self, array: torch.Tensor) -> bool:
        return _is_differentiated(array)

    def signature(self, array: torch.Tensor) -> tuple[int, Hashable]:
        may_be_differentiated = array.requires_grad or forward_ad._current_level >= 0
        flags = array.is_neg() or array.is_conj() or (may_be_differentiated and _is_differentiated(array))
        return array.data_ptr(), (array.shape, array.stride(), array.dtype, array.device, flags)

    def describe(self, array: torch.Tensor, name: str, writable: bool) -> np.ndarray | DeviceBuffer:
        if array.device.type not in ("cpu", "cuda") or (array.is_cuda and torch.version.hip):
            raise ValueError(f"{name} is on the device '{array.device}'; move it to the CPU or to a CUDA GPU")
        if not _has_own_memory(array):
            raise TypeError(f"{name} is a sparse, nested, fake or vmapped tensor; pass an ordinary dense one")
        if array.is_neg() or array.is_conj():
            if writable:
                raise read_only(name, "it is a negated or conjugated view; pass a plain tensor")
            array = array.resolve_neg().resolve_conj()
        if not array.is_cuda:
            return _as_numpy(array, name)
        address, size, device = array.data_ptr(), array.element_size(), array.get_device()
        spec = spec_of(address, array.shape, (size * s for s in array.stride()), dtypes.name_of(array.dtype), size)
        return DeviceBuffer(address, spec, device, streams.canonical(self.stream_getter(device)()), array)

    def storage(self, array: torch.Tensor, described: np.ndarray | DeviceBuffer) -> range:
        if isinstance(described, np.ndarray) and (array.is_neg() or array.is_conj()):
            return super().storage(array, described)  # of a resolved copy
        storage = (described.owner if isinstance(described, DeviceBuffer) else array).untyped_storage()
        return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())

    def adopt(self, result: np.ndarray, like: Any) -> torch.Tensor:
        if result.dtype.kind == "c":
            return torch.from_numpy(result)
        return torch.from_numpy(result.view(f"i{result.itemsize}")).view(getattr(torch, result.dtype.name))

    def before_write(self, array: torch.Tensor, name: str) -> None:
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)  # so that autograd notices a saved tensor changing
        elif not torch.is_inference_mode_enabled():
            raise read_only(name, "it is an inference tensor; write to it inside torch.inference_mode()")

    def current_device(self) -> int | None:
        return torch.cuda.current_device() if torch.cuda.is_initialized() else None

    def stream_getter(self, device: int) -> Callable[[], int]:
        return functools.partial(torch._C._cuda_getCurrentRawStream, device)

    def using_stream(self, stream: int, device: int) -> AbstractContextManager[Any]:
        if stream == streams.LEGACY:
            return torch.cuda.stream(torch.cuda.default_stream(device))
        return torch.cuda.stream(torch.cuda.ExternalStream(stream, device))

    def allocator(self, spec: ArraySpec, device: int) -> Allocator:
        strides = tuple(max(1, stride // spec.item_size) for stride in spec.strides)
        return _allocator(spec.shape, strides, getattr(torch, spec.dtype), device)

    def scratch_allocator(self, size: int, device: int) -> Allocator:
        return _allocator((size,), (1,), torch.uint8, device)


frontend = TorchFrontend()
