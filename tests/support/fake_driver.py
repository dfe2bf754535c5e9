"""A test double for the CUDA driver: it hands out addresses, streams and events, and records what is done with them.

Kernels do not run, and copies happen at once. Each stream has a vector clock, from which the double finds the faults
that a GPU shows only by chance: memory that is used when it is free, or by two streams that are not in order.
"""

import ctypes
import functools
import hashlib
import itertools
import mmap
import threading
from dataclasses import dataclass, field

import numpy as np
from cuda.bindings import driver as real

from cutlass_ops.problems.gpu import H100
from cutlass_ops.runtime import driver, launch
from cutlass_ops.runtime.jit import kernel_cache

LEGACY, PER_THREAD = 1, 2
GPU_COUNT, GPU_BYTES = 2, 80 << 30
_FIRST_CONTEXT = 100
_POINTERS = range(1 << 46, 1 << 48)
"""Where the system maps memory. No size, stride or scalar of a test looks like that."""

_OK, _RESULTS = real.CUresult.CUDA_SUCCESS, real.CUresult
ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": H100.sm_count,
    "L2_CACHE_SIZE": H100.l2_bytes,
    "MEMORY_CLOCK_RATE": 2_619_000,
    "GLOBAL_MEMORY_BUS_WIDTH": 5120,
    "CLOCK_RATE": 1_980_000,
    "MEMORY_POOLS_SUPPORTED": 1,
}
_WITHOUT_CONTEXT = "cuInit", "cuDriver", "cuDevice", "cuCtx", "cuPointer", "cuGetProc", "cuStreamIsCapturing"


class Refused(Exception):
    """Carries the error code of a call."""


@dataclass(eq=False)
class Capture:
    """One graph that is being captured."""


@dataclass(eq=False)
class Stream:
    handle: int
    is_blocking: bool = False
    clock: dict = field(default_factory=dict)
    """For each stream, how much of its work this one runs after."""
    capture: Capture | None = None
    is_destroyed: bool = False


@dataclass(eq=False)
class Block:
    """An allocation. It keeps its last use through being freed and handed out again."""

    data: np.ndarray
    device: int
    is_free: bool = False
    last_use: tuple | None = None

    @functools.cached_property
    def address(self):
        return self.data.ctypes.data


@dataclass(frozen=True)
class Launch:
    kernel: str
    blocks: int
    arguments: bytes
    """With zeros for the pointers."""
    pointers: tuple
    stream: int
    is_captured: bool


def fake_cubin(source):
    return f"{source.name} {hashlib.sha256(source.text.encode()).hexdigest()[:8]}".encode()


def _merge(clock, other):
    for stream, tick in list(other.items()):
        clock[stream] = max(tick, clock.get(stream, 0))


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.is_relaxed, self.stream = [], False, None


class FakeDriver:
    def __init__(self):
        self._thread, self._handles = _Thread(), itertools.count(1000)
        self._streams, self._events, self._kernels, self._launches = {LEGACY: Stream(LEGACY)}, {}, {}, {}
        self._blocks, self._kept, self._host_clock = [], [], {}
        self.pooled, self.pinned, self.opened = [], {}, set()
        """The blocks that the memory pool holds; the page-locked ranges; the GPUs that have a context."""
        self.forget()

    def forget(self):
        self.launches, self.calls, self.faults, self.downloaded_bytes = [], [], [], 0

    def install(self):
        """For the rest of the process, since the package caches what the driver gives it."""
        for name in dir(self):
            if name.startswith("cu") and name[2].isupper():
                setattr(driver.cu, name, self._as_binding(name))
        kernel_cache.stored = fake_cubin
        configure = launch._configuration

        def note_sizes(own, device):
            """The real driver reads the sizes of a kernel's arguments from its cubin."""
            config = configure(own, device)
            self._launches[config.getPtr()] = config, [len(argument.data) for argument in own.arguments]
            return config

        launch._configuration = note_sizes

    def _as_binding(self, name):
        def binding(*arguments):
            self.calls.append(name)
            try:
                if not (self._thread.contexts or name.startswith(_WITHOUT_CONTEXT)):
                    raise Refused(_RESULTS.CUDA_ERROR_INVALID_CONTEXT)
                return (_OK,) if (result := getattr(self, name)(*arguments)) is None else (_OK, result)
            except Refused as error:
                return error.args[0], None

        return binding

    # What tests and fake libraries use.

    @property
    def current_gpu(self):
        return self._thread.contexts[-1] - _FIRST_CONTEXT if self._thread.contexts else None

    def select(self, ordinal):
        """As cudaSetDevice does."""
        self._thread.contexts[-1:] = [self.cuDevicePrimaryCtxRetain(ordinal)]

    def new_stream(self, is_blocking=False):
        handle = next(self._handles)
        self._streams[handle] = Stream(handle, is_blocking)
        return handle

    def new_block(self, size, device):
        mapping = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self._blocks.append(block := Block(np.frombuffer(mapping, np.uint8), device))
        return block

    def block_at(self, address):
        return next((own for own in reversed(self._blocks) if 0 <= address - own.address < own.data.size), None)

    def work(self, handle, what, *addresses):
        """Puts something on a stream that uses the memory at these addresses."""
        stream = self._advance(handle)
        for block in filter(None, map(self.block_at, addresses)):
            if block.is_free:
                self.faults.append(f"{what} uses memory that is free")
            if block.last_use and not stream.capture:
                other, tick, earlier = block.last_use
                if stream.clock.get(other, 0) < tick:
                    self.faults.append(f"{what} on stream {stream.handle} races with {earlier} on {other.handle}")
            if not stream.capture:
                block.last_use = stream, stream.clock[stream], what

    def is_capturing(self, handle):
        return self._stream(handle).capture is not None

    def forbid_in_capture(self, what):
        """For a call that a capture in torch's default mode does not survive."""
        for stream in self._streams.values():
            if stream.capture and not self._thread.is_relaxed:
                self._break(what)

    def begin_capture(self, handle):
        stream = self._stream(handle)
        stream.capture = Capture()

    def end_capture(self, handle):
        origin = self._stream(handle)
        for stream in [own for own in self._streams.values() if own.capture is origin.capture and own is not origin]:
            if origin.clock.get(stream, 0) < stream.clock.get(stream, 0) - 1:  # its last step is the event itself
                self.faults.append(f"stream {stream.handle} was not joined back into the capture")
            stream.capture = None
        origin.capture = None

    def _break(self, what):
        self.faults.append(f"{what} breaks a capture")

    def _stream(self, handle):
        if int(handle or LEGACY) == PER_THREAD:
            self._thread.stream = self._thread.stream or self.new_stream(is_blocking=True)
            handle = self._thread.stream
        if (stream := self._streams[int(handle or LEGACY)]).is_destroyed:
            self.faults.append(f"stream {stream.handle} is used after it was destroyed")
        return stream

    def _blocking_streams(self):
        return [stream for stream in list(self._streams.values()) if stream.is_blocking]

    def _advance(self, handle):
        stream, legacy = self._stream(handle), self._streams[LEGACY]
        for other in self._blocking_streams() if stream is legacy else [legacy] * stream.is_blocking:
            if other.capture:
                self._break("work on the legacy stream")
            _merge(stream.clock, other.clock)
        _merge(stream.clock, self._host_clock)
        stream.clock[stream] = stream.clock.get(stream, 0) + 1
        return stream

    # Devices and contexts.

    def cuInit(self, flags):
        pass

    def cuDriverGetVersion(self):
        return 13000

    def cuDeviceGet(self, ordinal):
        if ordinal not in range(GPU_COUNT):
            raise Refused(_RESULTS.CUDA_ERROR_INVALID_DEVICE)
        return ordinal

    def cuDeviceGetAttribute(self, attribute, device):
        return ATTRIBUTES[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDeviceGetName(self, length, device):
        return b"Fake H100\0"

    def cuDeviceTotalMem(self, device):
        return GPU_BYTES

    def cuDevicePrimaryCtxRetain(self, device):
        self.opened.add(device)
        return _FIRST_CONTEXT + device

    def cuCtxPushCurrent(self, context):
        self._thread.contexts.append(context)

    def cuCtxPopCurrent(self):
        return self._thread.contexts.pop()

    def cuCtxGetDevice(self):
        if self.current_gpu is None:
            raise Refused(_RESULTS.CUDA_ERROR_INVALID_CONTEXT)
        return self.current_gpu

    def cuCtxSynchronize(self):
        for stream in list(self._streams.values()):
            if stream.capture:
                self._break("a wait for the whole GPU")
            _merge(self._host_clock, stream.clock)

    # Streams and events.

    def cuStreamDestroy(self, handle):
        self._stream(handle).is_destroyed = True

    def cuStreamIsCapturing(self, handle):
        if (stream := self._stream(handle)).handle == LEGACY and any(own.capture for own in self._blocking_streams()):
            raise Refused(_RESULTS.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return int(stream.capture is not None)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        modes, was_relaxed = real.CUstreamCaptureMode, self._thread.is_relaxed
        self._thread.is_relaxed = mode == modes.CU_STREAM_CAPTURE_MODE_RELAXED
        return modes.CU_STREAM_CAPTURE_MODE_RELAXED if was_relaxed else modes.CU_STREAM_CAPTURE_MODE_GLOBAL

    def cuStreamSynchronize(self, handle):
        self.forbid_in_capture("a wait for a stream")
        if (stream := self._advance(handle)).capture:
            self._break("a wait for a captured stream")
        _merge(self._host_clock, stream.clock)

    def cuEventQuery(self, event):
        if self._events[event][1]:
            self._break("a query of a captured event")

    def cuEventCreate(self, flags):
        self._events[event := next(self._handles)] = {}, None
        return event

    def cuEventRecord(self, event, handle):
        stream = self._advance(handle)
        self._events[event] = dict(stream.clock), stream.capture

    def cuStreamWaitEvent(self, handle, event, flags):
        stream, (clock, capture) = self._stream(handle), self._events[event]
        if capture and stream.handle != LEGACY and stream.capture in (None, capture):
            stream.capture = capture
        elif capture or stream.capture:
            self._break("an event that crosses its edge")
        _merge(stream.clock, clock)

    def cuEventSynchronize(self, event):
        _merge(self._host_clock, self._events[event][0])

    def cuEventDestroy(self, event):
        del self._events[event]

    # Memory.

    def cuMemPoolCreate(self, properties):
        return properties.location.id + 1

    def cuMemPoolSetAttribute(self, pool, attribute, value):
        pass

    def pool_bytes(self):
        """What the pool holds, and how much of that is in use."""
        return tuple(sum(own.data.size for own in self.pooled if is_all or not own.is_free) for is_all in (True, False))

    def cuMemPoolGetAttribute(self, pool, attribute):
        return self.pool_bytes()["USED" in attribute.name]

    def cuMemPoolTrimTo(self, pool, kept):
        for block in sorted(self.pooled, key=lambda own: -own.data.size):
            stream, tick, _ = block.last_use or (None, 0, None)
            if block.is_free and self._host_clock.get(stream, 0) >= tick and self.pool_bytes()[0] > kept:
                self.pooled.remove(block)

    def cuMemGetInfo(self):
        return GPU_BYTES - self.pool_bytes()[0]

    def cuMemAllocFromPoolAsync(self, size, pool, handle):
        self.pooled.append(block := self.new_block(size, pool - 1))
        self.work(handle, "an allocation", block.address)
        return block.address

    def cuMemFreeAsync(self, address, handle):
        self.work(handle, "a free", address)
        self.block_at(address).is_free = True

    def cuEventElapsedTime(self, start, end):
        return 0.01

    def cuMemAlloc(self, size):
        self.forbid_in_capture("an allocation")
        return self.new_block(size, self.current_gpu).address

    def cuMemFree(self, address):
        """The host frees it at once, whatever the streams still hold."""
        self.work(self.new_stream(False), "a free", address)
        self.block_at(address).is_free = True

    def cuMemHostAlloc(self, size, flags):
        self._kept.append(space := np.zeros(size, np.uint8))
        return space.ctypes.data

    def cuMemHostRegister(self, address, size, flags):
        self.pinned[address] = range(address, address + size)

    def cuMemHostUnregister(self, address):
        del self.pinned[address]

    def cuPointerGetAttribute(self, attribute, address):
        if not (block := self.block_at(address)):
            raise Refused(_RESULTS.CUDA_ERROR_INVALID_VALUE)
        answers = {"DEVICE_ORDINAL": block.device, "RANGE_START_ADDR": block.address, "RANGE_SIZE": block.data.size}
        return answers[attribute.name.removeprefix("CU_POINTER_ATTRIBUTE_")]

    def cuMemcpyDtoDAsync(self, target, source, size, handle):
        self.work(handle, "a copy", target, source)
        ctypes.memmove(target, source, size)

    cuMemcpyHtoDAsync = cuMemcpyDtoDAsync

    def cuMemcpyDtoHAsync(self, target, source, size, handle):
        self.downloaded_bytes += size
        self.cuMemcpyDtoDAsync(target, source, size, handle)

    def cuMemcpy2DAsync(self, copy, handle):
        target, source = int(copy.dstDevice), int(copy.srcDevice)
        if copy.WidthInBytes > min(copy.dstPitch, copy.srcPitch):
            raise Refused(_RESULTS.CUDA_ERROR_INVALID_VALUE)
        self.work(handle, "a copy", target, source)
        for row in range(copy.Height):
            ctypes.memmove(target + row * copy.dstPitch, source + row * copy.srcPitch, copy.WidthInBytes)

    def cuMemsetD8Async(self, target, byte, size, handle):
        self.work(handle, "a fill", target)
        ctypes.memset(target, byte, size)

    # Kernels.

    def cuModuleLoadData(self, cubin):
        self._kernels[handle := next(self._handles)] = cubin.decode()
        return handle

    def cuModuleGetFunction(self, module, name):
        return module

    def cuFuncSetAttribute(self, function, attribute, value):
        pass

    def cuTensorMapEncodeTiled(self, dtype, rank, address, *layout):
        facts = [[int(number) for number in own] if isinstance(own, list) else int(own) for own in (dtype, *layout)]
        digest = np.frombuffer(hashlib.shake_256(repr(facts).encode()).digest(120), np.uint64) | np.uint64(1 << 63)
        self._kept.append(words := np.append(np.uint64(address), digest))
        return real.CUtensorMap(_ptr=words.ctypes.data)

    cuTensorMapEncodeIm2col = cuTensorMapEncodeTiled

    def cuGetProcAddress(self, name, version, flags):
        pointer = ctypes.c_void_p
        function, *types = {
            b"cuCtxGetCurrent": (self._get_context, ctypes.POINTER(pointer)),
            b"cuLaunchKernelEx": (self._launch, pointer, pointer, ctypes.POINTER(pointer), pointer),
        }[name]
        self._kept.append(callback := ctypes.CFUNCTYPE(ctypes.c_int, *types)(function))
        return ctypes.cast(callback, pointer).value

    def _get_context(self, target):
        target[0] = self._thread.contexts[-1] if self._thread.contexts else None
        return 0

    def _launch(self, config_address, function, arguments, extra):
        if not self._thread.contexts:
            return int(_RESULTS.CUDA_ERROR_INVALID_CONTEXT)
        config, sizes = self._launches[config_address]
        data = b"".join(ctypes.string_at(arguments[i], size) + bytes(-size % 8) for i, size in enumerate(sizes))
        words = np.frombuffer(data, np.uint64).tolist()
        pointers, name = tuple(word for word in words if word in _POINTERS), self._kernels[function]
        rest = np.array([0 if word in _POINTERS else word for word in words], np.uint64).tobytes()
        stream = self._stream(int(config.hStream))
        self.work(stream.handle, name, *pointers)
        self.launches.append(Launch(name, config.gridDimX, rest, pointers, stream.handle, bool(stream.capture)))
        return 0


gpu = FakeDriver()
