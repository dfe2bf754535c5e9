"""The workspace of split-K, and the kernel that sums it. The Python side of reduce.cuh."""

import functools
import math
from ctypes import c_int, c_int64
from dataclasses import dataclass

from ...dtypes import float32
from ...problem import SCRATCH_SLOT, Epilogue, Gpu, Operand, dense_strides
from ...runtime.arguments import Struct, pack
from ...runtime.launch import Kernel, Launch
from ..program import Program, kernel_source
from .epilogue import EpilogueType, bytes_moved, pack_epilogue
from .primitives import Strided, VectorGrid, ceil_div, round_up, strided, vector_count, vector_grid

_THREADS = 256
_WIDEST = 4  # one 16-byte load of float32
_LARGEST_TEAM = 16  # leaves a warp two neighbouring vectors: a whole 32-byte sector

_SOURCE = """#include "common/reduce.cuh"
using namespace cutlass_ops;

extern "C" __global__ __launch_bounds__({threads}) void {name}(
    __grid_constant__ ReduceParams const params, __grid_constant__ EpilogueParams const epilogue) {{
  reduce<{epilogue}>(params, epilogue);
}}
"""


class ReduceParams(Struct):
    cpp_name = "cutlass_ops::ReduceParams"
    _fields_ = (
        ("partials", Strided),
        ("split_stride", c_int64),
        ("grid", VectorGrid),
        ("splits", c_int),
        ("log2_team", c_int),
    )


@dataclass(frozen=True)
class Workspace:
    """`splits` float32 copies of an output, in its memory order, with lines padded to whole vectors."""

    first: Operand
    splits: int
    split_stride: int

    @classmethod
    def reserve(cls, program: Program, out: Operand, splits: int) -> "Workspace":
        shape = (*out.shape[:-1], round_up(out.positions, _WIDEST))
        split_stride = math.prod(shape) * float32.size
        offset = program.reserve(splits * split_stride)
        first = Operand("workspace", SCRATCH_SLOT, float32, shape, dense_strides(shape, float32.size), offset=offset)
        return cls(first, splits, split_stride)


@functools.cache
def _kernel(epilogue: EpilogueType, gpu: Gpu) -> Kernel:
    name = f"reduce_{epilogue.label}"
    return Kernel(
        kernel_source(name, _SOURCE.format(name=name, threads=_THREADS, epilogue=epilogue.cpp), gpu), _THREADS
    )


def add_reduction(program: Program, part: Epilogue, workspace: Workspace | None) -> None:
    """Finish an epilogue, given in memory order. Without a workspace the product is zero."""
    epilogue_type = EpilogueType.of(part, _WIDEST)
    vectors, splits = vector_count(part.out, epilogue_type.width), workspace.splits if workspace else 0
    team = 1
    while team < _LARGEST_TEAM and 4 * team < splits and vectors * team < 2 * _THREADS * program.gpu.sm_count:
        team *= 2
    partials = {"partials": strided(workspace.first), "split_stride": workspace.split_stride} if workspace else {}
    params = pack(
        ReduceParams,
        grid=vector_grid(part.out, epilogue_type.width),
        splits=splits,
        log2_team=team.bit_length() - 1,
        **partials,
    )
    program.launches.append(
        Launch(
            _kernel(epilogue_type, program.gpu),
            ceil_div(vectors * team, _THREADS),
            (params, pack_epilogue(part)),
            bytes_moved=bytes_moved(part) + (splits * workspace.split_stride if workspace else 0),
        )
    )
