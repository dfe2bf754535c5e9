"""torch, on the GPU and on the host."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from ..problems import dtypes
from ..problems.arrays import ArraySpec, byte_span
from ..runtime import streams
from . import transfers
from .base import Allocator, DeviceBuffer, Frontend, NativeFrontend, Signatures, read_only, spec_of
from .torch_modes import hidden, is_intercepted, tracer

_AUTOCAST_DTYPES = frozenset((torch.float32, torch.bfloat16, torch.float16))

# What torch.compile's output allocates with. It skips the dispatcher, and half of torch.empty's time.
_empty_on_current_device = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
_is_autocasting, _is_deterministic = torch._C._is_any_autocast_enabled, torch._C._get_deterministic_algorithms
_SHAPE, _DTYPE, _REQUIRES_GRAD, _IS_COMPLEX, _ARGUMENTS = map(
    operator.attrgetter, ("shape", "dtype", "requires_grad", "is_complex", "args")
)


def is_differentiated(tensor: torch.Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def has_own_dispatch(array_type: type[torch.Tensor]) -> bool:
    """Whether a subclass computes its operators itself, as fake and distributed tensors do. It may have no memory."""
    return array_type.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl


def is_plain(array_type: type[torch.Tensor]) -> bool:
    """Whether torch treats a type as it does Tensor."""
    is_passive = array_type is torch.Tensor or array_type.__torch_function__ is torch._C._disabled_torch_function_impl
    return is_passive and not has_own_dispatch(array_type)


@functools.lru_cache(1 << 14)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> int:
    """The bytes from a tensor's address to the end of its last element."""
    return len(byte_span(shape, strides, 1)) * dtype.itemsize


def _storage_of(tensor: torch.Tensor) -> range | None:
    """Its addresses, or None for a tensor that is not backed by one dense block."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor._is_zerotensor():
        return None
    try:
        storage = tensor.untyped_storage()
        start, size = storage.data_ptr(), storage.nbytes()
    except RuntimeError:
        return None
    return range(start, start + size) if start or not size else None


def check_storage(tensor: torch.Tensor, name: str) -> None:
    """Refuses a view whose storage has shrunk since it was taken, as sharded training leaves its parameters."""
    if (storage := _storage_of(tensor)) is not None and (reach := _reach(tensor.shape, tensor.stride(), tensor.dtype)):
        needed = tensor.storage_offset() * tensor.itemsize + reach
        if needed > len(storage):
            raise ValueError(
                f"{name} has a storage of {len(storage)} bytes, but its shape {tuple(tensor.shape)} and strides would "
                f"reach byte {needed}; the storage was resized or freed, so restore it first"
            )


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
        with hidden():
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device=torch.device("cuda", device))
    return tensor, tensor.data_ptr()


def _autocast_target(device_type: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None


def autocast_dtype(tensor: torch.Tensor) -> torch.dtype | None:
    """What autocast would now turn this factor into, if it would change it."""
    if tensor.dtype not in _AUTOCAST_DTYPES:
        return None
    dtype = _autocast_target("cuda" if tensor.is_cuda else "cpu")
    return None if dtype is tensor.dtype else dtype


class WrapperFrontend(Frontend):
    """Subclasses with a dispatch of their own, which only the registered operators can serve."""

    integration = "torch"

    def describe(self, array: Any, name: str, writable: bool) -> DeviceBuffer:
        raise TypeError(
            f"{name} is a {type(array).__name__}, which this call cannot take; pass an ordinary tensor, or if you are "
            "tracing, make the call outside the trace"
        )


class TorchFrontend(NativeFrontend):
    integration = "torch"

    def for_type(self, array_type: Any) -> Frontend:
        if is_plain(array_type):
            return self
        return WrapperFrontend() if has_own_dispatch(array_type) else SubclassFrontend()

    def thread_state(self) -> Hashable:
        if is_intercepted():
            raise LookupError
        return _is_deterministic(), _is_autocasting() and (_autocast_target("cuda"), _autocast_target("cpu"))

    def signature(self, array: torch.Tensor) -> tuple[int, tuple[Any, ...]]:
        address, shape, strides, dtype = array.data_ptr(), array.shape, array.stride(), array.dtype
        storage = array.untyped_storage()
        start, reach = storage.data_ptr(), _reach(shape, strides, dtype)
        if reach and not (start and address + reach <= start + storage.nbytes()):
            raise LookupError
        has_sign = array.is_neg() or (dtype.is_complex and array.is_conj())
        is_recorded = (array.requires_grad or forward_ad._current_level >= 0) and is_differentiated(array)
        device = array.get_device() if array.is_cuda else array.device  # a number is quicker to make and to hash
        return address, (shape, strides, dtype, device, has_sign, is_recorded)

    def signatures(self, arrays: Sequence[torch.Tensor]) -> Signatures:
        """Column by column, so that no Python frame is entered for a tensor."""
        if is_intercepted() or not all(map(is_plain, set(map(type, arrays)))):
            raise LookupError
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
        addresses, shapes, strides, devices = (list(map(getter, arrays)) for getter in getters)
        storages = list(map(torch.Tensor.untyped_storage, arrays))
        starts = np.fromiter(map(torch.UntypedStorage.data_ptr, storages), np.int64, len(arrays))
        sizes = np.fromiter(map(torch.UntypedStorage.nbytes, storages), np.int64, len(arrays))
        return Signatures(addresses, [shapes, strides, devices, types], starts + sizes * (starts != 0))

    def describe(self, array: torch.Tensor, name: str, writable: bool) -> np.ndarray | DeviceBuffer:
        if tracing := tracer():
            raise TypeError(f"{tracing} cannot record what this call does with {name}; make it outside the trace")
        if array.device.type not in ("cpu", "cuda") or (array.is_cuda and torch.version.hip):
            raise ValueError(f"{name} is on the device '{array.device}'; move it to the CPU or to a CUDA GPU")
        if _storage_of(array) is None:
            raise TypeError(f"{name} is a sparse, nested or vmapped tensor; pass an ordinary dense one")
        check_storage(array, name)
        if array.is_neg() or array.is_conj():
            if writable:
                raise read_only(name, "it is a negated or conjugated view; pass a plain tensor")
            with hidden():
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
        with hidden():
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

    def current_stream(self, device: int) -> Any:
        return torch.cuda.current_stream(device) if torch.cuda.is_initialized() else None

    def using_stream(self, stream: int, device: int) -> AbstractContextManager[Any]:
        if stream == streams.LEGACY:
            return torch.cuda.stream(torch.cuda.default_stream(device))
        return torch.cuda.stream(torch.cuda.ExternalStream(stream, device))

    def handed_back(self, result: torch.Tensor, stream: Any, device: int) -> torch.Tensor:
        with hidden():
            result.record_stream(self.current_stream(device))
        return result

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


class SubclassFrontend(TorchFrontend):
    """Subclasses with ordinary memory and a `__torch_function__`, which has to be offered every call."""

    def signature(self, array: torch.Tensor) -> tuple[int, tuple[Any, ...]]:
        raise LookupError


frontend = TorchFrontend()


def host_tensor(array: Any, name: str) -> torch.Tensor:
    """A copy of another library's array, or of a list, as a CPU tensor."""
    values = transfers.to_host(array, name)
    return frontend.adopt(values.astype(values.dtype.newbyteorder("="), order="C"), None)
