"""Generates the source of one thin kernel, which instantiates kernel.cuh."""

import functools

from ...problems.dtypes import DType
from ...problems.gpu import Gpu
from ...runtime.launch import Kernel
from ..epilogue.epilogue import EpilogueType
from ..program import kernel_source
from .layout import ArrayLayout, Layout, Loads, Loop
from .tile import THREADS

_REGISTERS_FOR_TWO_BLOCKS = 96
"""By `Loop`'s estimate. Past that, a limit of 128 would make the compiler spill."""

_SOURCE = """#include "thin/kernel.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::thin;

using A = {a};
using B = {b};
{epilogue.function.definition}using Finish = {epilogue.cpp};
using Gemm = Kernel<A, B, {accumulator.cpp}, {loop.depth}, {loop.unroll}, {loop.run_steps}, Finish>;

extern "C" __global__ __launch_bounds__(kThreads, {blocks_per_sm})
void {name}(
    __grid_constant__ Params const params, __grid_constant__ Axes<{axes}, Gemm::kArguments> const axes,
    __grid_constant__ Finish::Params const epilogue) {{
  Gemm::run(params, axes, epilogue);
}}
"""


def _loader(operand: ArrayLayout, rows: int, loads: Loads, depth: int, accumulator: DType) -> str:
    if operand.is_ones:
        return f"Ones<{accumulator.real.cpp}, {rows}>"
    value = accumulator if operand.dtype.is_complex else accumulator.real
    numbers = rows, depth, loads.along_rows, loads.along_k, operand.folds, int(operand.is_conjugated)
    return f"Loader<{operand.dtype.cpp}, {value.cpp}, {', '.join(map(str, numbers))}>"


@functools.lru_cache(4096)
def kernel(
    layout: Layout, lines: int, positions: int, loop: Loop, epilogue: EpilogueType, axes: int, gpu: Gpu
) -> Kernel:
    types = "_".join(dict.fromkeys("ones" if own.is_ones else own.dtype.name for own in (layout.a, layout.b)))
    name = f"thin_gemm_{types}_{lines}x{positions}_to_{epilogue.label}"
    text = _SOURCE.format(
        name=name,
        a=_loader(layout.a, lines, loop.a, loop.depth, layout.accumulator),
        b=_loader(layout.b, positions, loop.b, loop.depth, layout.accumulator),
        accumulator=layout.accumulator,
        loop=loop,
        epilogue=epilogue,
        axes=axes,
        blocks_per_sm=1 + (loop.registers <= _REGISTERS_FOR_TWO_BLOCKS),
    )
    return Kernel(kernel_source(name, text, gpu), THREADS)
