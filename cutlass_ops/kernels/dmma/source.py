"""Generates the source of one DMMA kernel, which instantiates kernel.cuh."""

import functools

from ...problems.gpu import Gpu
from ...runtime.launch import Kernel
from ..arithmetic import Arithmetic
from ..epilogue.epilogue import EpilogueType
from ..gate import Condition, GateType
from ..product_launches import Order
from ..program import kernel_source
from ..sm80.source import double_tensor_cores
from ..sm80.tile import Resources, Tile, suffix_of
from .loader import TmaLoader
from .resources import consumer_registers, producer_registers, threads

_SOURCE = """#include "dmma/kernel.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::sm90;

using Shape = dmma::Tile<{tile.m}, {tile.n}, {tile.warps[0]}, {tile.warps[1]}>;
using Blocks = Shape::Cluster;
using A = {a.cpp};
using B = {b.cpp};
{epilogue.function.definition}using Finish = {epilogue.cpp};
using Order = {order.cpp};
using Budget = Registers<{producer_registers}, {consumer_registers}>;
using Loop = dmma::MainLoop<Shape, dmma::OperandTile<A::Operand, {a.dtype.cpp}, {a.is_conjugated:d}>,
                            dmma::OperandTile<B::Operand, {b.dtype.cpp}, {b.is_conjugated:d}>, sm80::{multiplier}>;
using Gemm = dmma::Kernel<Loop, {needs.stages}, Budget, A, B, Finish, Order>;
static_assert(Gemm::kSharedBytes <= {needs.shared_bytes});

extern "C" __global__ __launch_bounds__({threads}, {needs.blocks_per_sm})
void {name}(
    __grid_constant__ A::Params const a, __grid_constant__ B::Params const b,
    __grid_constant__ Order const schedule,
    __grid_constant__ {epilogue.params_cpp} const epilogue{gate.parameter}) {{{gate.check}
  Gemm::run(a, b, schedule, epilogue);
}}
"""


@functools.cache
def kernel(
    tile: Tile,
    arithmetic: Arithmetic,
    a: TmaLoader,
    b: TmaLoader,
    epilogue: EpilogueType,
    needs: Resources,
    gate: GateType,
    gpu: Gpu,
    order: Order,
) -> Kernel:
    assert gate.condition in (Condition.OPEN, Condition.CLOSED), "it computes all tiles or none"
    name = f"dmma_gemm{order.label}_{arithmetic}_{tile}{suffix_of(arithmetic)}_{a.label}_{b.label}_to_{epilogue.label}"
    name += "_standby" * gate.stands_by
    text = _SOURCE.format(
        name=name,
        tile=tile,
        a=a,
        b=b,
        epilogue=epilogue,
        order=order,
        needs=needs,
        threads=threads(tile),
        producer_registers=producer_registers(tile),
        consumer_registers=consumer_registers(tile),
        multiplier=double_tensor_cores(arithmetic, tile),
        gate=gate,
    )
    return Kernel(kernel_source(name, text, gpu, includes_cutlass=True), threads(tile), needs.shared_bytes)
