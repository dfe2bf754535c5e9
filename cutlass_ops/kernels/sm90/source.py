"""Generates the source of one Hopper GEMM kernel, which instantiates kernel.cuh."""

import functools

from ...problems.gpu import Gpu
from ...runtime.launch import Kernel
from ..arithmetic import Arithmetic
from ..gate import GateType
from ..product_launches import Order
from ..program import kernel_source
from .collective_epilogue import CollectiveEpilogue
from .loaders import Loader
from .resources import Resources
from .tile import Tile

_SOURCE = """#include "sm90/kernel.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::sm90;

using Blocks = Cluster<{tile.cluster_m}, {tile.cluster_n}, {tile.cluster_k}>;
using Shape = Tile<{tile.m}, {tile.n}, {tile.consumers}, Blocks, {arithmetic.accumulator.cpp}>;
using Atom = cute::SM90::GMMA::{atom};
using A = {a.cpp};
using B = {b.cpp};
{collective.epilogue.function.definition}using Finish = {collective.epilogue.cpp};
using Order = {order.cpp};
using Out = {out};
using Budget = Registers<{needs.producer_registers}, {needs.consumer_registers}>;
using Gemm = Kernel<Shape, {needs.stages}, Budget, Atom, {main_loop}, A, B, Out>;
static_assert(Gemm::kSharedBytes <= {needs.shared_bytes});

extern "C" __global__ __launch_bounds__({needs.threads}, {blocks_per_sm}){cluster}
void {name}(
    __grid_constant__ A::Params const a, __grid_constant__ B::Params const b,
    __grid_constant__ Order const schedule,
    __grid_constant__ {collective.epilogue.params_cpp} const epilogue{gate.parameter}) {{{gate.check}
  Gemm::run(a, b, schedule, epilogue, {{{compensation}}});
}}
"""


def _atom(tile: Tile, arithmetic: Arithmetic, a: Loader, b: Loader) -> str:
    layout = f"<{a.major}, {b.major}>" if a.dtype.size == 2 else "_TN" if a.dtype.is_integer else "_TN<>"
    return f"MMA_64x{tile.n}x{32 // a.dtype.size}_{arithmetic.accumulator_atom}{a.dtype.atom}{b.dtype.atom}_SS{layout}"


@functools.cache
def kernel(
    tile: Tile,
    arithmetic: Arithmetic,
    a: Loader,
    b: Loader,
    collective: CollectiveEpilogue,
    needs: Resources,
    gate: GateType,
    gpu: Gpu,
    order: Order,
) -> Kernel:
    name = f"sm90_gemm{order.label}_{arithmetic}_{tile.name}_{a.label}_{b.label}_to_{collective.label}"
    stepwise = f"Bf16x3Sum<{tile.swapped:d}>" if arithmetic.is_bf16x3 else "StepwiseSum"
    text = _SOURCE.format(
        name=name,
        tile=tile,
        arithmetic=arithmetic,
        atom=_atom(tile, arithmetic, a, b),
        main_loop=stepwise if arithmetic.accumulates_stepwise else "RunningSum",
        gate=gate,
        compensation="verdict.compensation" * arithmetic.is_bf16x3,
        a=a,
        b=b,
        collective=collective,
        out=collective.cpp(needs),
        needs=needs,
        order=order,
        blocks_per_sm=1 + tile.half,
        cluster=f" __cluster_dims__({tile.cluster_size}, 1, 1)" if tile.cluster_size > 1 else "",
    )
    return Kernel(kernel_source(name, text, gpu, includes_cutlass=True), needs.threads, needs.shared_bytes)
