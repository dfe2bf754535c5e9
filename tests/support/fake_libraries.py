"""Array libraries on the fake driver: as much of CuPy as its frontend uses, and CPU tensors that pose as CUDA ones."""

import collections
import contextlib
import functools
import sys
import threading
import types

import numpy as np
import torch

from cutlass_ops.frontends import registry
from cutlass_ops.frontends.base import DeviceBuffer, spec_of
from cutlass_ops.frontends.torch import TorchFrontend
from cutlass_ops.problems import dtypes
from cutlass_ops.problems.arrays import dense_strides

from .fake_driver import LEGACY, PER_THREAD, gpu


def _get_device():
    return gpu.current_gpu or 0


class Stream:
    """As in CuPy, a `with` block ends on the stream of the block round it, and forgets one that was chosen by `use`."""

    def __init__(self, non_blocking=False, ptr=None):
        self._is_own, self.ptr = ptr is None, gpu.new_stream(not non_blocking) if ptr is None else ptr

    def __del__(self):
        if self._is_own:
            gpu.cuStreamDestroy(self.ptr)

    @classmethod
    def from_external(cls, stream):
        return cls(ptr=stream.__cuda_stream__()[1])

    def __cuda_stream__(self):
        return 0, self.ptr

    def use(self):
        _thread.current = self

    def __enter__(self):
        _thread.blocks.append(self)
        self.use()
        return self

    def __exit__(self, *_):
        _thread.blocks.pop()
        _thread.blocks[-1].use()

    @contextlib.contextmanager
    def capturing(self):
        with self:
            gpu.begin_capture(self.ptr)
            try:
                yield
            finally:
                gpu.end_capture(self.ptr)


Stream.null, Stream.ptds = Stream(ptr=0), Stream(ptr=PER_THREAD)


class _Thread(threading.local):
    def __init__(self):
        self.current, self.blocks = Stream.null, [Stream.null]


_thread = _Thread()
_free_lists = collections.defaultdict(list)


@contextlib.contextmanager
def _on_device(ordinal):
    previous = _get_device()
    gpu.select(ordinal)
    yield
    gpu.select(previous)


class PooledMemory:
    """It goes back to the list of the stream that allocated it, and no other stream is waited for."""

    def __init__(self, size):
        stream, self.size, self.device_id = _thread.current.ptr, size, _get_device()
        self._free_list = _free_lists[self.device_id, stream, size]
        if not (self._free_list or gpu.is_capturing(stream)):
            gpu.forbid_in_capture("an allocation")
        self._block = self._free_list.pop() if self._free_list else gpu.new_block(size, self.device_id)
        self._block.is_free, self.ptr = False, self._block.address if size else 0

    def __del__(self):
        self._block.is_free = True
        self._free_list.append(self._block)


def _unowned_memory(ptr, size, owner, device_id):
    return types.SimpleNamespace(ptr=ptr, size=size, owner=owner, device_id=device_id)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def _alloc(size):
    return MemoryPointer(PooledMemory(size), 0)


class ndarray:
    __module__ = "cupy"
    shape = ndim = None

    def __init__(self, shape, dtype, memptr=None, strides=None):
        self.shape, self.ndim, self.dtype, self.size = tuple(shape), len(shape), np.dtype(dtype), int(np.prod(shape))
        self.itemsize = self.dtype.itemsize
        self.strides = tuple(strides or dense_strides(self.shape, self.itemsize))
        self.data = memptr or _alloc(self.size * self.itemsize)
        self.device = types.SimpleNamespace(id=self.data.device_id)

    def _on_host(self):
        block = gpu.block_at(self.data.ptr)
        return np.ndarray(self.shape, self.dtype, block.data, self.data.ptr - block.address, self.strides)

    def _view(self, take):
        view = take(self._on_host())
        pointer = MemoryPointer(self.data.mem, view.ctypes.data - self.data.mem.ptr)
        return ndarray(view.shape, view.dtype, pointer, view.strides)

    def __getitem__(self, key):
        return self._view(lambda own: own[key])

    def swapaxes(self, first, second):
        return self._view(lambda own: own.swapaxes(first, second))

    @property
    def T(self):
        return self._view(np.transpose)

    def copy(self):
        return put(self._on_host())


def put(values):
    """A fake CuPy array, whose upload has finished."""
    array = ndarray(values.shape, values.dtype)
    if array.size:
        array._on_host()[...] = values
    return array


def use(array, stream=None):
    """Stands for a kernel of the user's, on that stream or else the current one."""
    gpu.work((stream or _thread.current).ptr, "the user's kernel", array.data.ptr)


cupy = types.ModuleType("cupy")
cupy.ndarray = ndarray
cupy.cuda = types.SimpleNamespace(
    Stream=Stream,
    Device=_on_device,
    MemoryPointer=MemoryPointer,
    UnownedMemory=_unowned_memory,
    alloc=_alloc,
    get_current_stream=lambda device=None: _thread.current,
    runtime=types.SimpleNamespace(getDevice=_get_device),
)


class PosingFrontend(TorchFrontend):
    """Treats CPU tensors as lying on GPU 0, so that the real signatures and bound gradients run."""

    def describe(self, array, name, writable):
        on_host = super().describe(array, name, writable)
        address, size = on_host.ctypes.data if on_host.size else 0, array.itemsize
        spec = spec_of(
            address, array.shape, [size * step for step in array.stride()], dtypes.name_of(array.dtype), size
        )
        return DeviceBuffer(address, spec, 0, LEGACY, on_host if array.is_neg() or array.is_conj() else array)

    def stream_getter(self, device):
        return lambda: 0

    def allocator(self, spec, device):
        strides = [max(1, stride // spec.item_size) for stride in spec.strides]
        return functools.partial(self._zeros, spec.shape, strides, getattr(torch, spec.dtype))

    def scratch_allocator(self, size, device):
        return functools.partial(self._zeros, (size,), (1,), torch.uint8)

    @staticmethod
    def _zeros(shape, strides, dtype):
        with torch._C._DisableTorchDispatch():
            tensor = torch.empty_strided(shape, strides, dtype=dtype)
            tensor.data.zero_()  # which leaves its version at 0
        return tensor, tensor.data_ptr()


def install():
    gpu.install()
    sys.modules["cupy"] = cupy
    registry.by_type.update(dict.fromkeys((torch.Tensor, torch.nn.Parameter), PosingFrontend()))
