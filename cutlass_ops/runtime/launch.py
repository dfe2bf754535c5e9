"""Launches: described once, packed once per thread, and then only patched."""

import ctypes
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import streams
from .arguments import Address, Argument, MappedTensor, Scalar
from .device import Device
from .driver import call, cu, failure, raw_function
from .jit import kernel_cache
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


@functools.cache
def _load(kernel: Kernel, device: Device) -> int:
    """Modules are never unloaded, since a captured graph may hold their functions."""
    cubin = kernel_cache.cubin(kernel.source)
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
    if launch.kernel.starts_early and device.gpu.capability >= (9, 0):
        overlap = cu.CUlaunchAttribute()
        overlap.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [overlap], 1
    return config


class Launcher:
    """Runs a sequence of launches. It patches its own buffers, so it belongs to one thread.

    `addresses` are those of a first call: a tensor map cannot be encoded without one.
    """

    def __init__(self, launches: Sequence[Launch], device: Device, addresses: Sequence[int]) -> None:
        self._device = device
        self._launch_kernel = raw_function("cuLaunchKernelEx", may_block=True)
        self._get_context = raw_function("cuCtxGetCurrent")
        self._context = ctypes.c_void_p()
        self._context_address = ctypes.byref(self._context)
        self._stream = 0

        size = sum(len(argument.data) + _ARGUMENT_ALIGNMENT for launch in launches for argument in launch.arguments)
        self._buffer = (ctypes.c_uint64 * (size // 8 + 1))()
        self._used = 0
        self._first_sizes = [len(argument.data) for launch in launches[:1] for argument in launch.arguments]
        as_bytes = memoryview(self._buffer).cast("B")
        self._words, self._floats, self._doubles = as_bytes.cast("Q"), as_bytes.cast("f"), as_bytes.cast("d")
        self._pointers: list[tuple[int, int, int]] = []
        self._scalars: list[tuple[int, int]] = []
        self._wide_scalars: list[tuple[int, int]] = []

        self._configs = [_configuration(launch, device) for launch in launches]
        with device.active():
            self._calls = [
                (
                    ctypes.c_void_p(config.getPtr()),
                    ctypes.c_void_p(_load(launch.kernel, device)),
                    self._place_all(launch.arguments, addresses),
                )
                for config, launch in zip(self._configs, launches, strict=True)
            ]

    def _place_all(self, arguments: Sequence[Argument], addresses: Sequence[int]) -> Any:
        return (ctypes.c_void_p * len(arguments))(*(self._place(argument, addresses) for argument in arguments))

    def _place(self, argument: Argument, addresses: Sequence[int]) -> int:
        base = ctypes.addressof(self._buffer)
        start = self._used + -(base + self._used) % _ARGUMENT_ALIGNMENT
        self._used = start + len(argument.data)
        ctypes.memmove(base + start, argument.data, len(argument.data))
        for offset, patch in argument.patched:
            at = start + offset
            match patch:
                case Address(slot, shift):
                    self._pointers.append((at // 8, slot, shift))
                case Scalar(slot, wide=True):
                    self._wide_scalars.append((at // 8, slot))
                case Scalar(slot):
                    self._scalars.append((at // 4, slot))
                case MappedTensor(Address(slot, shift), tensor_map):
                    encoded = tensor_map.encode(addresses[slot] + shift)
                    ctypes.memmove(base + at, encoded, len(encoded))
                    self._pointers.append((at // 8, slot, shift))
        return base + start

    def packed(self, index: int) -> memoryview:
        """An argument of the first launch, for a caller that rewrites it between launches."""
        start = self._calls[0][2][index] - ctypes.addressof(self._buffer)
        return memoryview(self._buffer).cast("B")[start : start + self._first_sizes[index]]

    def launch(self, addresses: Sequence[int], scalars: Sequence[complex], stream: int) -> None:
        if status := self._get_context(self._context_address):
            raise failure("cuCtxGetCurrent", status)
        if self._context.value != self._device.context:
            with self._device.active():
                self.launch(addresses, scalars, stream)
            return

        words, floats = self._words, self._floats
        for index, slot, shift in self._pointers:
            words[index] = addresses[slot] + shift
        for index, slot in self._scalars:
            floats[index] = scalars[slot].real
        for index, slot in self._wide_scalars:
            self._doubles[index], self._doubles[index + 1] = scalars[slot].real, scalars[slot].imag
        if stream != self._stream:
            self._stream = stream
            for config in self._configs:
                config.hStream = stream
        for config, function, arguments in self._calls:
            if status := self._launch_kernel(config, function, arguments, None):
                raise failure("cuLaunchKernelEx", status)
