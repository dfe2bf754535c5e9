"""Instantiates kernel.cuh for one configuration."""

import functools

from ...dtypes import DType
from ...problem import Gpu
from ...runtime.launch import Kernel
from ..program import kernel_source
from .loaders import Loader
from .resources import Traits, resources
from .tile import Tile
from .writer import Writer

_SOURCE = """#include "sm90/kernel.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::sm90;

using Blocks = Cluster<{tile.cluster_m}, {tile.cluster_n}, {tile.cluster_k}>;
using Shape = Tile<{tile.m}, {tile.n}, {tile.consumers}, Blocks>;
using Atom = cute::SM90::GMMA::MMA_64x{tile.n}x16_F32{dtype.wgmma}{dtype.wgmma}_SS<{a.major}, {b.major}>;
using A = {a.cpp};
using B = {b.cpp};
using Finish = {writer.epilogue.cpp};
using Bias = {writer.bias_cpp};
using Out = Writer<Shape, Finish, Bias, {writer.early:d}, {writer.transposed:d},
                   {needs.piece_columns}, {needs.held_pieces}>;
using Budget = Registers<{needs.producer_registers}, {needs.consumer_registers}>;
using Gemm = Kernel<Shape, {needs.stages}, Budget, Atom, A, B, Out>;
static_assert(Gemm::kSharedBytes <= {needs.shared_bytes});

extern "C" __global__ __launch_bounds__({needs.threads}, {blocks_per_sm}){cluster}
void {name}(
    __grid_constant__ A::Params const a, __grid_constant__ B::Params const b,
    __grid_constant__ Schedule const schedule, __grid_constant__ EpilogueParams const epilogue) {{
  Gemm::run(a, b, schedule, epilogue);
}}
"""


@functools.cache
def kernel(tile: Tile, dtype: DType, a: Loader, b: Loader, writer: Writer, gpu: Gpu) -> Kernel:
    needs = resources(tile, Traits(b.k_major, (a.word_bytes, b.word_bytes), writer.early, writer.epilogue.output.size))
    name = f"sm90_gemm_{dtype}_{tile.name}_{a.label}_{b.label}_to_{writer.label}"
    text = _SOURCE.format(
        name=name,
        tile=tile,
        dtype=dtype,
        a=a,
        b=b,
        writer=writer,
        needs=needs,
        blocks_per_sm=1 + tile.half,
        cluster=f" __cluster_dims__({tile.cluster_size}, 1, 1)" if tile.cluster_size > 1 else "",
    )
    return Kernel(kernel_source(name, text, gpu), needs.threads, needs.shared_bytes)
