"""The stream-K schedule, which shares the steps of the last tiles evenly among the blocks. See stream_k.cuh."""

import functools
from ctypes import c_char, c_int, c_uint32, c_void_p, sizeof

from ...problems.gpu import Gpu
from ...runtime.arguments import Address, Argument, Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import Divisor, divisor
from ..program import Program, kernel_source
from .schedule import Schedule

_FLAGS_PER_BLOCK, _FLAG_BYTES = 8, 4
"""One for each warp of the largest tile."""

_SOURCE = """#include "scheduler/stream_k.cuh"
using namespace cutlass_ops;

extern "C" __global__ void clear_stream_k_flags(ClearFlagsParams const params) { clear_flags(params); }
"""


class StreamKSchedule(Struct):
    cpp_name = "cutlass_ops::StreamKSchedule"
    _fields_ = (
        ("_base", c_char * sizeof(Schedule)),
        *((name, c_uint32) for name in ("whole_tiles", "steps_per_share", "longer_shares")),
        ("steps", Divisor),
        *((name, c_void_p) for name in ("flags", "accumulators")),
    )


class ClearFlagsParams(Struct):
    cpp_name = "cutlass_ops::ClearFlagsParams"
    _fields_ = (("flags", c_void_p), ("count", c_int))


def shared_tiles(tiles: int, steps: int, blocks: int) -> int:
    """How many tiles are shared out: those of the last wave, and of one more so that a share is a tile long."""
    shared = blocks + tiles % blocks
    return shared if blocks < shared <= tiles and shared * steps < 2**31 else 0


@functools.cache
def _clearing_kernel(gpu: Gpu) -> Kernel:
    return Kernel(kernel_source("clear_stream_k_flags", _SOURCE, gpu), threads=256)


def add_flags(program: Program, blocks: int) -> Address:
    """Reserves the flags of so many blocks, and adds the launch that clears them."""
    count = blocks * _FLAGS_PER_BLOCK
    flags = program.reserve_address(count * _FLAG_BYTES)
    program.launches.append(
        Launch(_clearing_kernel(program.gpu), 1, (pack(ClearFlagsParams, flags=flags, count=count),))
    )
    return flags


def pack_stream_k(
    schedule: Argument, tiles: int, steps: int, blocks: int, flags: Address, accumulators: Address
) -> Argument:
    shared = shared_tiles(tiles, steps, blocks)
    steps_per_share, longer_shares = divmod(shared * steps, blocks)
    return pack(
        StreamKSchedule,
        _base=schedule,
        whole_tiles=tiles - shared,
        steps_per_share=steps_per_share,
        longer_shares=longer_shares,
        steps=divisor(steps),
        flags=flags,
        accumulators=accumulators,
    )
