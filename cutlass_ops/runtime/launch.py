"""Kernel launches, whose arguments are packed once and then only patched."""

import ctypes
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from . import streams
from .arguments import Address, Argument, Count, Scalar, joined
from .device import Device
from .driver import call, cu, failure, raw_function
from .jit import compile_queue
from .jit.compiler import KernelSource

_ARGUMENT_ALIGNMENT = 64  # of a tensor map


@dataclass(frozen=True)
class Kernel:
    source: KernelSource
    threads: int
    shared_bytes: int = 0
    starts_early: bool = True
    """While the previous kernel still runs, where the GPU allows. It must then call `wait_for_previous_kernel`."""

    @property
    def name(self) -> str:
        return self.source.name


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    blocks: int
    arguments: tuple[Argument, ...]
    flops: int = 0
    bytes_moved: int = 0
    """The least that must cross the memory bus."""
    peak_flops: float = math.inf
    """Per second, of this GPU in this kernel's arithmetic."""


_functions: dict[tuple[Kernel, Device], int] = {}
"""Modules are never unloaded, since a captured graph may hold their functions."""


def unloaded(launches: Iterable[Launch], device: Device) -> list[Kernel]:
    return list({launch.kernel: None for launch in launches if (launch.kernel, device) not in _functions})


def _load(kernel: Kernel, cubin: bytes, device: Device) -> int:
    with device.active(), streams.outside_any_capture():
        function = call("cuModuleGetFunction", call("cuModuleLoadData", cubin), kernel.name.encode())
        attributes = cu.CUfunction_attribute
        call(
            "cuFuncSetAttribute",
            function,
            attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            kernel.shared_bytes,
        )
    return int(function)


def _configuration(launch: Launch, device: Device) -> Any:
    config = cu.CUlaunchConfig()
    config.gridDimX, config.blockDimX = launch.blocks, launch.kernel.threads
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.sharedMemBytes = launch.kernel.shared_bytes
    if launch.kernel.starts_early and device.has_pdl:
        overlap = cu.CUlaunchAttribute()
        overlap.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [overlap], 1
    return config


class _ArgumentBuffer:
    """One copy of the packed arguments and configurations of some launches, for one thread at a time to patch."""

    def __init__(self, launches: Sequence[Launch], device: Device, packed: bytes, offsets: Sequence[int]) -> None:
        memory = ctypes.create_string_buffer(len(packed) + _ARGUMENT_ALIGNMENT)
        skipped = -ctypes.addressof(memory) % _ARGUMENT_ALIGNMENT
        self.data = memoryview(memory).cast("B")[skipped : skipped + len(packed)]
        self.data[:] = packed
        self.words, self.ints = self.data.cast("Q"), self.data.cast("i")
        self.floats, self.doubles = self.data.cast("f"), self.data.cast("d")
        self.context, self.stream = ctypes.c_void_p(), 0
        self.scalars: tuple[complex, ...] | None = None
        self.context_address = ctypes.byref(self.context)
        self._configs = [_configuration(launch, device) for launch in launches]
        pointers = (ctypes.addressof(memory) + skipped + offset for offset in offsets)
        self.calls = [
            (
                ctypes.c_void_p(config.getPtr()),
                ctypes.c_void_p(_functions[launch.kernel, device]),
                (ctypes.c_void_p * len(launch.arguments))(*itertools.islice(pointers, len(launch.arguments))),
            )
            for config, launch in zip(self._configs, launches, strict=True)
        ]

    def use_stream(self, stream: int) -> None:
        self.stream = stream
        for config in self._configs:
            config.hStream = stream


class Launcher:
    """Runs a sequence of launches with a call's addresses and scalars patched in. Any thread may use it."""

    def __init__(self, launches: Sequence[Launch], device: Device) -> None:
        self._launches, self._device, self._context = launches, device, device.context
        self._launch_kernel = raw_function("cuLaunchKernelEx", may_block=True)
        self._get_context = raw_function("cuCtxGetCurrent")

        if kernels := unloaded(launches, device):
            cubins = compile_queue.cubins(kernel.source for kernel in kernels)
            _functions.update({(kernel, device): _load(kernel, cubins[kernel.source], device) for kernel in kernels})

        arguments = [argument for launch in launches for argument in launch.arguments]
        sizes = (len(argument.data) + -len(argument.data) % _ARGUMENT_ALIGNMENT for argument in arguments)
        self._offsets = list(itertools.accumulate(sizes, initial=0))
        with device.active():
            packed = joined(arguments, _ARGUMENT_ALIGNMENT).with_tensor_maps()
        self._packed = packed.data
        self._pointers = [(at // 8, own.slot, own.offset) for at, own in packed.patched if isinstance(own, Address)]
        scalars = [(at, patch) for at, patch in packed.patched if isinstance(patch, Scalar)]
        self._floats = [(at // 4, scalar.slot) for at, scalar in scalars if not scalar.wide]
        self._complex_doubles = [(at // 8, scalar.slot) for at, scalar in scalars if scalar.wide]
        self._counts = [(at // 4, patch.slot) for at, patch in packed.patched if isinstance(patch, Count)]
        self._spare_buffers = [self._new_buffer()]

    def _new_buffer(self) -> _ArgumentBuffer:
        return _ArgumentBuffer(self._launches, self._device, self._packed, self._offsets)

    def launch(
        self,
        addresses: Sequence[int],
        scalars: tuple[complex, ...],
        stream: int,
        replacement: tuple[int, bytes] | None = None,
    ) -> None:
        """Queues the launches. `replacement` is the number of an argument, and bytes to write over its start."""
        try:
            buffer = self._spare_buffers.pop()
        except IndexError:  # another thread is inside the driver with it
            buffer = self._new_buffer()
        if status := self._get_context(buffer.context_address):
            raise failure("cuCtxGetCurrent", status)
        if buffer.context.value != self._context:
            self._spare_buffers.append(buffer)
            with self._device.active():
                self.launch(addresses, scalars, stream, replacement)
            return

        words = buffer.words
        for index, slot, shift in self._pointers:
            words[index] = addresses[slot] + shift
        if scalars is not buffer.scalars:
            self._patch_scalars(buffer, scalars)
        if replacement:
            start, data = self._offsets[replacement[0]], replacement[1]
            buffer.data[start : start + len(data)] = data
        if stream != buffer.stream:
            buffer.use_stream(stream)
        for config, function, arguments in buffer.calls:
            if status := self._launch_kernel(config, function, arguments, None):
                raise failure("cuLaunchKernelEx", status)
        self._spare_buffers.append(buffer)

    def _patch_scalars(self, buffer: _ArgumentBuffer, scalars: tuple[Any, ...]) -> None:
        ints, floats, doubles, buffer.scalars = buffer.ints, buffer.floats, buffer.doubles, scalars
        for index, slot in self._counts:
            ints[index] = scalars[slot]
        for index, slot in self._floats:
            floats[index] = scalars[slot].real
        for index, slot in self._complex_doubles:
            doubles[index], doubles[index + 1] = scalars[slot].real, scalars[slot].imag
