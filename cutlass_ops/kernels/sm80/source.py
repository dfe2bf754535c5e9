"""Generates the source of one portable GEMM kernel, which instantiates kernel.cuh."""

import functools

from ...problems.dtypes import float64
from ...problems.gpu import Gpu
from ...runtime.launch import Kernel
from ..arithmetic import Arithmetic
from ..epilogue.epilogue import EpilogueType
from ..gate import GateType
from ..product_launches import Order
from ..program import kernel_source
from .loader import Loader, values_per_word
from .tile import Resources, Tile, slice_depth, slices_at_once, suffix_of

_STAGES_PER_PLAIN_SUM = 2

_SOURCE = """#include "sm80/kernel.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::sm80;

using Shape = Tile<{tile.m}, {tile.n}, {tile.warps[0]}, {tile.warps[1]}>;
using Multiplier = {multiplier};
using A = {a};
using B = {b};
{epilogue.function.definition}using Finish = {epilogue.cpp};
using Order = {order.cpp};
using Loop = MainLoop<Shape, {needs.stages}, A, B, Multiplier, {slices_at_once}, {stages_per_sum},
                      {arithmetic.is_bf16x3:d}, {swapped:d}>;
using Gemm = Kernel<Loop, Finish>;
static_assert(Gemm::kSharedBytes <= {needs.shared_bytes});

extern "C" __global__ __launch_bounds__({tile.threads}, {needs.blocks_per_sm})
void {name}(
    __grid_constant__ A::Params const a, __grid_constant__ B::Params const b,
    __grid_constant__ Order const schedule,
    __grid_constant__ {epilogue.params_cpp} const epilogue{gate.parameter}) {{{gate.check}
  Gemm::{run}(a, b, schedule, epilogue{arguments});
}}
"""


def has_few_blocks(gate: GateType, arithmetic: Arithmetic) -> bool:
    """A kernel that stands by leaves sooner if each block takes many tiles, but tensor cores would lose speed."""
    return gate.stands_by and not arithmetic.on_tensor_cores


def _multiply_adds(arithmetic: Arithmetic, depth: int) -> str:
    return f"MultiplyAdds<{arithmetic.accumulator.cpp}, {arithmetic.depth}, {depth}>"


def double_tensor_cores(arithmetic: Arithmetic, tile: Tile) -> str:
    return f"DoubleTensorCores<{arithmetic.accumulator.cpp}, {arithmetic.depth}, {slice_depth(tile, arithmetic)}>"


def _multiplier(arithmetic: Arithmetic, tile: Tile, a: Loader, b: Loader) -> str:
    if not arithmetic.on_tensor_cores:
        return _multiply_adds(arithmetic, slice_depth(tile, arithmetic))
    if arithmetic.splits_in_registers:
        return f"SplitTensorCores<{arithmetic.accumulator.cpp}, {values_per_word(arithmetic)}>"
    if arithmetic.a.real is float64:
        return double_tensor_cores(arithmetic, tile)
    first, second = (arithmetic.a, arithmetic.b) if arithmetic.converts else (a.dtype, b.dtype)
    types = f"{arithmetic.accumulator_atom}{first.atom}{second.atom}{arithmetic.accumulator_atom}"
    atom = f"SM{89 if first.is_float8 else 80}_16x8x{32 // first.size}_{types}_TN"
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
    gate: GateType,
    gpu: Gpu,
    order: Order,
) -> Kernel:
    name = f"sm80_gemm{order.label}_{arithmetic}_{tile}{suffix_of(arithmetic)}_{a.label}_{b.label}_to_{epilogue.label}"
    name += "_standby" * gate.stands_by
    # Which stages are neighbours depends on the tile, where it skips some.
    plain_sum = 1 if order.skips_steps else _STAGES_PER_PLAIN_SUM
    stages_per_sum = arithmetic.products_per_step if arithmetic.on_tensor_cores else plain_sum
    is_few = has_few_blocks(gate, arithmetic)
    run = f"run<{is_few or order.is_persistent:d}, {is_few and order == Order():d}>"
    arguments = ", verdict.compensation" if arithmetic.is_bf16x3 else ", Compensation::kNone"
    if epilogue.partials:
        run = f"run_reducing<{epilogue.partials.cpp}>"
    elif arithmetic.splits_in_registers:
        fallback = _multiply_adds(arithmetic, 8 // arithmetic.accumulator.size)  # shallow, to save registers
        run = f"run_guarded<MainLoop<Shape, {needs.stages}, A, B, {fallback}, 2, {plain_sum}>>"
        arguments = ""
    elif gate.stands_by:
        arguments += ", verdict"
    text = _SOURCE.format(
        name=name,
        tile=tile,
        arithmetic=arithmetic,
        multiplier=_multiplier(arithmetic, tile, a, b),
        stages_per_sum=stages_per_sum * arithmetic.accumulates_stepwise,
        a=a.cpp(tile.m, arithmetic),
        b=b.cpp(tile.n, arithmetic),
        epilogue=epilogue,
        needs=needs,
        order=order,
        run=run,
        slices_at_once=slices_at_once(tile, arithmetic),
        swapped=swapped and arithmetic.is_bf16x3,
        gate=gate,
        arguments=arguments,
    )
    return Kernel(kernel_source(name, text, gpu, includes_cutlass=True), tile.threads, needs.shared_bytes)
