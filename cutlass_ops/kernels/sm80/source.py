"""Generates the source of one portable GEMM kernel, which instantiates kernel.cuh."""

import functools

from ...problems.dtypes import float64
from ...problems.gpu import Gpu
from ...runtime.launch import Kernel
from ..arithmetic import Arithmetic
from ..epilogue.epilogue import EpilogueType
from ..product_launches import Order
from ..program import kernel_source
from ..transform.bf16x3 import gate_source
from .loader import Loader
from .tile import ON_TENSOR_CORES, WITH_MULTIPLY_ADDS, Resources, Tile

_STAGES_PER_PLAIN_SUM = 2

_SOURCE = """#include "sm80/kernel.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::sm80;

using Shape = Tile<{tile.m}, {tile.n}, {tile.warps[0]}, {tile.warps[1]}>;
using Multiplier = {multiplier};
using A = {a};
using B = {b};
using Finish = {epilogue.cpp};
using Order = {order.cpp};
using Gemm = Kernel<Shape, {needs.stages}, Multiplier, {stages_per_sum}, {arithmetic.is_bf16x3:d}, {swapped:d},
                    A, B, Finish>;
static_assert(Gemm::kSharedBytes <= {needs.shared_bytes});

extern "C" __global__ __launch_bounds__({tile.threads}, {needs.blocks_per_sm})
void {name}(
    __grid_constant__ A::Params const a, __grid_constant__ B::Params const b,
    __grid_constant__ Order const schedule,
    __grid_constant__ EpilogueParams const epilogue{gate.parameter}) {{{gate.check}
  Gemm::run<{is_persistent:d}, {serial_slices:d}>(a, b, schedule, epilogue);
}}
"""


def suffix_of(arithmetic: Arithmetic) -> str:
    return ON_TENSOR_CORES if arithmetic.on_tensor_cores else WITH_MULTIPLY_ADDS


def _multiplier(arithmetic: Arithmetic, a: Loader, b: Loader) -> str:
    if not arithmetic.on_tensor_cores:
        return "MultiplyAdds"
    if arithmetic.a is float64:
        return "DoubleTensorCores"
    types = f"{arithmetic.accumulator_atom}{a.dtype.atom}{b.dtype.atom}{arithmetic.accumulator_atom}"
    atom = f"SM{89 if a.dtype.is_float8 else 80}_16x8x{32 // a.dtype.size}_{types}_TN"
    return f"TensorCores<cute::{atom}, {arithmetic.accumulator.cpp}>"


@functools.cache
def kernel(
    tile: Tile,
    arithmetic: Arithmetic,
    a: Loader,
    b: Loader,
    epilogue: EpilogueType,
    needs: Resources,
    swapped: bool,
    stands_by: bool,
    gpu: Gpu,
    order: Order,
) -> Kernel:
    name = f"sm80_gemm{order.label}_{arithmetic}_{tile}{suffix_of(arithmetic)}_{a.label}_{b.label}_to_{epilogue.label}"
    name += "_standby" * stands_by
    # Which stages are neighbours depends on the tile, where it skips some.
    plain_sum = 1 if order.skips_steps else _STAGES_PER_PLAIN_SUM
    stages_per_sum = arithmetic.products_per_step if arithmetic.on_tensor_cores else plain_sum
    text = _SOURCE.format(
        name=name,
        tile=tile,
        arithmetic=arithmetic,
        multiplier=_multiplier(arithmetic, a, b),
        stages_per_sum=stages_per_sum * arithmetic.accumulates_stepwise,
        a=a.cpp(tile.m, arithmetic.is_bf16x3),
        b=b.cpp(tile.n, arithmetic.is_bf16x3),
        epilogue=epilogue,
        needs=needs,
        order=order,
        is_persistent=stands_by or order != Order(),
        swapped=swapped and arithmetic.is_bf16x3,
        serial_slices=stands_by and order == Order(),
        gate=gate_source(stands_by or arithmetic.is_bf16x3, arithmetic),
    )
    return Kernel(kernel_source(name, text, gpu, includes_cutlass=True), tile.threads, needs.shared_bytes)
