"""Launches that total a scatter's repeated rows in float32, for a 16-bit result. See repeated_rows.cuh."""

import contextlib
import functools
from collections.abc import Iterator
from ctypes import c_int, c_int64, c_void_p
from dataclasses import replace

from ...problems.arrays import SCRATCH_SLOT, Operand
from ...problems.dtypes import float32
from ...problems.epilogue import Repeats
from ...problems.gpu import Gpu
from ...problems.jobs import Problem
from ...runtime.arguments import Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import Strided, ceil_div, round_up, strided
from ..gather.indices import Indices, pack_picks
from ..program import Program, kernel_source
from ..transform.repack import with_aligned_elements
from .repeats import Claims, reserve_claims

_THREADS, _BLOCKS_PER_SM = 256, 4
_WIDEST = 8
"""The most elements that an epilogue adds at once."""

_SOURCE = """#include "epilogue/repeated_rows.cuh"
using namespace cutlass_ops::repeated_rows;

extern "C" __global__ __launch_bounds__({threads}) void {name}(__grid_constant__ RowParams const params) {{
  {function}(params);
}}
"""


class RowParams(Struct):
    cpp_name = "cutlass_ops::repeated_rows::RowParams"
    _fields_ = (
        ("claims", Claims),
        ("picks", Indices),
        ("out", Strided),
        ("rows", c_void_p),
        ("totals", c_void_p),
        ("slot_stride", c_int64),
        ("positions", c_int),
    )


@functools.cache
def _kernel(name: str, function: str, gpu: Gpu) -> Kernel:
    return Kernel(kernel_source(name, _SOURCE.format(threads=_THREADS, name=name, function=function), gpu), _THREADS)


@contextlib.contextmanager
def totalling_repeats(program: Program, part: Problem) -> Iterator[Problem]:
    """Adds the launches that total repeated rows, around those that the caller adds for the yielded problem."""
    if not (part.epilogue.adds_before_rounding and part.out.picks):
        yield part
        return
    out, gpu = with_aligned_elements(program, part.out), program.gpu
    slots, slot_stride = min(out.lines // 2, part.out.picks.limit), round_up(out.positions, _WIDEST) * float32.size
    claims, totals = reserve_claims(program, part.out.picks.limit), program.reserve_address(slots * slot_stride)
    params = pack(
        RowParams,
        claims=claims,
        picks=pack_picks(out),
        out=strided(out),
        rows=program.reserve_address(4 * slots),
        totals=totals,
        slot_stride=slot_stride,
        positions=out.positions,
    )
    for step in ("claim", "find"):
        program.launches.append(Launch(_kernel(f"{step}_rows", step, gpu), ceil_div(out.lines, _THREADS), (params,)))
    first = Operand("totals", SCRATCH_SLOT, float32, out.shape, (0, 0, 0, float32.size), offset=totals.offset)
    yield replace(part, epilogue=replace(part.epilogue, out=out, repeats=Repeats(claims, first, slot_stride)))
    if slots:
        finish = _kernel(f"finish_rows_{out.dtype}", f"finish<{out.dtype.cpp}>", gpu)
        blocks = min(ceil_div(32 * slots, _THREADS), _BLOCKS_PER_SM * gpu.sm_count)
        program.launches.append(Launch(finish, blocks, (params,)))
