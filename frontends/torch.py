"""torch, on the GPU and on the host."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from .. import dtypes
from ..problem import ArraySpec
from ..runtime import streams
from .base import Allocator, DeviceBuffer, Frontend, NativeFrontend, read_only, spec_of

TRACED_TYPES = frozenset((FakeTensor, FunctionalTensor))
_AUTOCAST_DTYPES = frozenset((torch.float32, torch.bfloat16, torch.float16))

# What torch.compile's output allocates with. It skips the dispatcher, and half of torch.empty's time.
_empty_on_current_device = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
_is_autocasting = torch._C._is_any_autocast_enabled
_SHAPE, _DTYPE, _REQUIRES_GRAD, _IS_COMPLEX, _ARGUMENTS = map(
    operator.attrgetter, ("shape", "dtype", "requires_grad", "is_complex", "args")
)


def is_differentiated(tensor: torch.Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def _has_own_memory(tensor: torch.Tensor) -> bool:
    if tensor.layout != torch.strided or tensor.is_nested:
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


def _empty(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: int
) -> tuple[torch.Tensor, int]:
    if _empty_on_current_device and torch._C._cuda_getDevice() == device:
        tensor = _empty_on_current_device(shape, strides, dtype)
    else:
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device=torch.device("cuda", device))
    return tensor, tensor.data_ptr()


def autocast_dtype(tensor: torch.Tensor) -> torch.dtype | None:
    """What autocast would now turn this factor into, if it would change it."""
    if tensor.dtype not in _AUTOCAST_DTYPES:
        return None
    kind = "cuda" if tensor.is_cuda else "cpu"
    if not torch.is_autocast_enabled(kind):
        return None
    dtype = torch.get_autocast_dtype(kind)
    return None if dtype is tensor.dtype else dtype


class TracedFrontend(Frontend):
    """The tensors that torch traces with."""

    integration = "torch"

    def describe(self, array: Any, name: str, writable: bool) -> DeviceBuffer:
        raise TypeError(f"{name} is a fake tensor, and this call cannot be traced; make it outside the trace")


class TorchFrontend(NativeFrontend):
    integration = "torch"

    def for_type(self, array_type: type) -> Frontend:
        return TracedFrontend() if array_type in TRACED_TYPES else self

    def signature(self, array: torch.Tensor) -> tuple[int, tuple[Any, ...]]:
        has_sign = array.is_neg() or array.is_conj()
        is_recorded = (array.requires_grad or forward_ad._current_level >= 0) and is_differentiated(array)
        cast = _is_autocasting() and autocast_dtype(array)
        return array.data_ptr(), (array.shape, array.stride(), array.dtype, array.device, has_sign, is_recorded, cast)

    def signatures(self, arrays: Sequence[torch.Tensor]) -> tuple[Sequence[int], Sequence[Sequence[Hashable]]]:
        """Column by column, so that no Python frame is entered for a tensor."""
        types = list(map(_DTYPE, arrays))
        may_be_differentiated = forward_ad._current_level >= 0 or (
            torch.is_grad_enabled() and any(map(_REQUIRES_GRAD, arrays))
        )
        if (
            any(map(torch.Tensor.is_neg, arrays))
            or (any(map(_IS_COMPLEX, set(types))) and any(map(torch.Tensor.is_conj, arrays)))
            or (may_be_differentiated and any(map(is_differentiated, arrays)))
            or (_is_autocasting() and any(map(autocast_dtype, arrays)))
        ):
            raise LookupError
        getters = torch.Tensor.data_ptr, _SHAPE, torch.Tensor.stride, torch.Tensor.get_device
        addresses, *columns = (list(map(getter, arrays)) for getter in getters)
        return addresses, [*columns, types]

    def describe(self, array: torch.Tensor, name: str, writable: bool) -> np.ndarray | DeviceBuffer:
        if array.device.type not in ("cpu", "cuda") or (array.is_cuda and torch.version.hip):
            raise ValueError(f"{name} is on the device '{array.device}'; move it to the CPU or to a CUDA GPU")
        if not _has_own_memory(array):
            raise TypeError(f"{name} is a sparse, nested or vmapped tensor; pass an ordinary dense one")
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
        return functools.partial(_empty, spec.shape, strides, getattr(torch, spec.dtype), device)

    def allocate_all(self, allocators: Sequence[Any], device: int) -> tuple[Sequence[Any], Sequence[int]]:
        if not (_empty_on_current_device and torch._C._cuda_getDevice() == device):
            return super().allocate_all(allocators, device)
        shapes, strides, types, _ = zip(*map(_ARGUMENTS, allocators), strict=True)
        tensors = list(map(_empty_on_current_device, shapes, strides, types))
        return tensors, list(map(torch.Tensor.data_ptr, tensors))

    def scratch_allocator(self, size: int, device: int) -> Allocator:
        return functools.partial(_empty, (size,), (1,), torch.uint8, device)


frontend = TorchFrontend()
