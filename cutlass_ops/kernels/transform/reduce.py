"""The workspace of split-K, and the kernel that sums it. See reduce.cuh."""

import functools
import math
from ctypes import c_int, c_int64
from dataclasses import dataclass, replace

from ...problems.arrays import SCRATCH_SLOT, Operand, dense_strides
from ...problems.dtypes import DType
from ...problems.epilogue import Epilogue, Scalars
from ...problems.gpu import Gpu
from ...problems.symbolic import gcd
from ...runtime.arguments import Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import (
    Folds,
    Pdl,
    Strided,
    VectorGrid,
    ceil_div,
    folding,
    pack_folds,
    pack_pdl,
    round_up,
    strided,
    vector_count,
    vector_grid,
)
from ..epilogue.epilogue import EpilogueType, bytes_moved, pack_epilogue
from ..gather.indices import Indices, pack_indices
from ..program import Program, kernel_source

LARGEST_WORKSPACE = 256 << 20
"""The most bytes of a split-K workspace, unless the split is pinned."""

SLICES_PER_GROUP = 8
"""The slices of split-K that are added as one binary tree: see split_sum.cuh."""

_WIDEST = 4  # one 16-byte load of float32
_THREADS = 256
_LARGEST_TEAM = 16  # leaves a warp two neighbouring vectors: a whole 32-byte sector
SPLITS_PER_ROUND = _LARGEST_TEAM * SLICES_PER_GROUP
"""The most partial products that a team loads at once. Each further round waits for memory again."""

_SOURCE = """#include "transform/reduce.cuh"
using namespace cutlass_ops;

{epilogue.function.definition}using Finish = {epilogue.cpp};

extern "C" __global__ __launch_bounds__({bounds}) void {name}(
    __grid_constant__ ReduceParams const params, __grid_constant__ Finish::Params const epilogue) {{
  reduce<{sum}, {folding}, Finish>(params, epilogue);
}}
"""


class ReduceParams(Struct):
    cpp_name = "cutlass_ops::ReduceParams"
    _fields_ = (
        ("partials", Strided),
        ("partial_folds", Folds),
        ("split_stride", c_int64),
        ("grid", VectorGrid),
        ("splits", c_int),
        ("splits_per_group", c_int),
        ("log2_team", c_int),
        ("pdl", Pdl),
        ("group_ends", Indices),
    )


@dataclass(frozen=True)
class Workspace:
    """`splits` partial products for an output, in its memory order, with lines padded to whole vectors."""

    first: Operand
    splits: int
    split_stride: int
    slices_per_split: int = 1
    """The slices of K that a cluster has added up in each partial product."""

    @classmethod
    def reserve(cls, program: Program, out: Operand, accumulator_type: DType, splits: int) -> "Workspace":
        shape = (*out.shape[:-1], round_up(out.positions, _WIDEST))
        split_stride = math.prod(shape) * accumulator_type.size
        offset = program.reserve(splits * split_stride)
        strides = tuple(s * (n > 1) for n, s in zip(shape, dense_strides(shape, accumulator_type.size), strict=True))
        return cls(
            Operand("workspace", SCRATCH_SLOT, accumulator_type, shape, strides, offset=offset), splits, split_stride
        )

    def partial(self, split: int = 0, positions: int | None = None) -> Epilogue:
        """The epilogue that stores one partial product unchanged: its whole padded lines, or their first positions."""
        out = replace(self.first, offset=self.first.offset + split * self.split_stride)
        return Epilogue(out.cut(-1, 0, positions or out.positions), scalars=Scalars.ONES)


@functools.cache
def _kernel(accumulator_type: DType, partial_folding: str, epilogue: EpilogueType, gpu: Gpu) -> Kernel:
    name = f"reduce_{accumulator_type}_to_{epilogue.label}"
    bounds = (
        f"{_THREADS}, 1" if accumulator_type.size == 16 else _THREADS
    )  # or ptxas spills, to fit more blocks on an SM
    text = _SOURCE.format(
        name=name, bounds=bounds, sum=accumulator_type.cpp, folding=partial_folding, epilogue=epilogue
    )
    return Kernel(kernel_source(name, text, gpu), _THREADS)


def add_reduction(
    program: Program,
    part: Epilogue,
    accumulator_type: DType,
    workspace: Workspace | None,
    group_ends: Operand | None = None,
) -> None:
    """Adds the launch that sums a workspace and applies an epilogue in memory order. With None, the product is zero.

    With `group_ends` it is that of a RaggedProblem, and keeps its order.
    """
    out = part.out.cut(1, 0, 1) if group_ends else part.out
    first = workspace.first if workspace else Operand("nothing", SCRATCH_SLOT, accumulator_type, (0,) * 4, (0,) * 4)
    adjacent = first.run_length if first.has_contiguous_lines else 1
    widest = gcd(_WIDEST, adjacent) if workspace else 2 * _WIDEST
    epilogue_type = EpilogueType.of(part, accumulator_type, widest)
    vectors, splits = vector_count(out, epilogue_type.width), workspace.splits if workspace else 0
    per_group, team = SLICES_PER_GROUP // workspace.slices_per_split if workspace else 1, 1
    groups = ceil_div(splits, per_group)
    while team < min(_LARGEST_TEAM, groups) and vectors * team < 2 * _THREADS * program.gpu.sm_count:
        team *= 2
    split_stride = workspace.split_stride if workspace else 0
    partials = {"partials": strided(first, (splits - 1) * split_stride)} if workspace else {}
    params = pack(
        ReduceParams,
        grid=vector_grid(out, epilogue_type.width),
        splits=splits,
        splits_per_group=per_group,
        split_stride=split_stride,
        log2_team=team.bit_length() - 1,
        partial_folds=pack_folds(first.folds),
        pdl=pack_pdl(program),
        group_ends=pack_indices(group_ends) if group_ends else pack(Indices),
        **partials,
    )
    program.launches.append(
        Launch(
            _kernel(accumulator_type, folding(first), epilogue_type, program.gpu),
            ceil_div(vectors * team, _THREADS),
            (params, pack_epilogue(part, accumulator_type)),
            bytes_moved=bytes_moved(part) + splits * split_stride,
        )
    )
