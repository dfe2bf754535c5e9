"""torch, on the GPU and on the host."""

import functools
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from ..problems import dtypes
from ..problems.arrays import ArraySpec, byte_span
from ..runtime import streams
from . import transfers
from .base import Allocator, DeviceBuffer, Frontend, NativeFrontend, read_only, spec_of
from .signatures import Signature, SignatureTable
from .torch_modes import hidden, is_intercepted, tracer

_AUTOCAST_DTYPES = frozenset((torch.float32, torch.bfloat16, torch.float16))

# What torch.compile's output allocates with. It skips the dispatcher, and half of torch.empty's time.
_empty_on_current_device = torch._C._dynamo.guards._empty_strided_cuda
_current_device: Any = getattr(torch._C, "_cuda_getDevice", None)  # a build without CUDA lacks it
_is_autocasting, _is_deterministic = torch._C._is_any_autocast_enabled, torch._C._get_deterministic_algorithms
_is_grad_enabled = torch.is_grad_enabled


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


class _TensorSignature(Signature):
    def __init__(
        self, shape: tuple[int, ...], strides: tuple[int, ...], misalignment: int, dtype: torch.dtype, *kind: Hashable
    ) -> None:
        super().__init__(shape, strides, misalignment, dtype, *kind)
        self.item_size, self.is_complex = dtype.itemsize, dtype.is_complex
        self.reach = _reach(shape, strides, dtype)
        self.byte_strides = tuple([stride * self.item_size for stride in strides])
        self._facts: tuple[Any, ...] = shape, strides, misalignment, dtype, *kind

    @functools.cached_property
    def conjugated(self) -> Signature:
        """That of such a tensor's lazy conjugate."""
        return _TensorSignature(*self._facts, "conjugated")


_signatures = SignatureTable(_TensorSignature)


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


def _is_lazy(array: torch.Tensor) -> bool:
    """Say whether the tensor's values are the negation or the conjugate of what its memory holds."""
    return array.is_neg() or array.is_conj()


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
    def allocate() -> tuple[torch.Tensor, int]:
        if _current_device() == device:
            tensor = _empty_on_current_device(shape, strides, dtype)
        else:
            with hidden():
                tensor = torch.empty_strided(shape, strides, dtype=dtype, device=torch.device("cuda", device))
        return tensor, tensor.data_ptr()

    return allocate


def _autocast_target(device_type: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None


def autocast_dtype(tensor: torch.Tensor) -> torch.dtype | None:
    """What autocast would now turn this operand into, if it would change it."""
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
        if is_intercepted() or forward_ad._current_level >= 0:
            raise LookupError
        if _is_autocasting():
            return _is_deterministic(), _autocast_target("cuda"), _autocast_target("cpu")
        return _is_deterministic()

    def signature(self, array: torch.Tensor) -> tuple[int, Signature]:
        address = array.data_ptr()
        signature = _signatures[
            array.shape,
            array.stride(),
            address % 16,
            array.dtype,
            array.is_cuda,  # with the next, quicker to make and to hash than the device
            array.get_device(),
            array.requires_grad and _is_grad_enabled(),
        ]
        offset = array.storage_offset() * signature.item_size
        if signature.reach and (address == offset or offset + signature.reach > array.untyped_storage().nbytes()):
            raise LookupError  # its storage has no memory, or has shrunk
        if array.is_neg():
            raise LookupError
        if signature.is_complex and array.is_conj():
            return address, signature.conjugated
        return address, signature

    def describe(self, array: torch.Tensor, name: str, writable: bool) -> np.ndarray | DeviceBuffer:
        if tracing := tracer():
            raise TypeError(f"{tracing} cannot record what this call does with {name}; make it outside the trace")
        if array.device.type not in ("cpu", "cuda") or (array.is_cuda and torch.version.hip):
            raise ValueError(f"{name} is on the device '{array.device}'; move it to the CPU or to a CUDA GPU")
        if _storage_of(array) is None:
            raise TypeError(f"{name} is a sparse, nested or vmapped tensor; pass an ordinary dense one")
        check_storage(array, name)
        if _is_lazy(array):
            if writable:
                raise read_only(name, "it is a negated or conjugated view; pass a plain tensor")
            with hidden():
                array = array.resolve_neg().resolve_conj()
        if not array.is_cuda:
            return _as_numpy(array, name)
        address, size, device = array.data_ptr(), array.element_size(), array.get_device()
        spec = spec_of(address, array.shape, (size * s for s in array.stride()), dtypes.name_of(array.dtype), size)
        return DeviceBuffer(address, spec, device, streams.canonical(self.stream_getter(device)()), array)

    def describe_conjugate(self, array: torch.Tensor, name: str) -> DeviceBuffer | None:
        if not array.is_conj() or array.is_neg() or tracer():
            return None
        with hidden():
            stored = self.describe(array.conj(), name, writable=False)
        if not isinstance(stored, DeviceBuffer):
            return None
        return replace(stored, spec=stored.spec._replace(is_conjugated=True), owner=array)

    def reason_to_copy(self, array: torch.Tensor) -> str | None:
        return "torch resolves its lazy negation or conjugate" if _is_lazy(array) else None

    def storage(self, array: torch.Tensor, described: np.ndarray | DeviceBuffer) -> range:
        if isinstance(described, np.ndarray) and _is_lazy(array):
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

    def was_modified(self, array: torch.Tensor) -> bool:
        return array.is_inference() or array._version > 0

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
        return _allocator(spec.shape, strides, getattr(torch, spec.dtype), device)

    def scratch_allocator(self, size: int, device: int) -> Allocator:
        return _allocator((size,), (1,), torch.uint8, device)


class SubclassFrontend(TorchFrontend):
    """Subclasses with ordinary memory and a `__torch_function__`, which has to be offered every call."""

    def signature(self, array: torch.Tensor) -> tuple[int, Signature]:
        raise LookupError


frontend = TorchFrontend()


def host_tensor(array: Any, name: str) -> torch.Tensor:
    """A copy of another library's array, or of a list, as a CPU tensor."""
    values = transfers.to_host(array, name)
    return frontend.adopt(values.astype(values.dtype.newbyteorder("="), order="C"), None)
