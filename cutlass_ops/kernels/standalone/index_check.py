"""Launches that look for a bad index. See index_check.cuh."""

import functools
from ctypes import Structure, c_int, c_void_p

from ...problems.arrays import SCRATCH_SLOT, Operand
from ...problems.blocks import BlockUpdate
from ...problems.gpu import Gpu
from ...problems.jobs import Job, Work
from ...runtime.arguments import Address, Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import ceil_div
from ..gather.indices import Indices, pack_indices
from ..program import Program, kernel_source
from ..transform.repack import with_aligned_elements
from . import block_update

_FOUND_SLOT = SCRATCH_SLOT - 1
_THREADS = 256

_SOURCE = """#include "standalone/index_check.cuh"

extern "C" __global__ void check_indices(__grid_constant__ cutlass_ops::IndexCheckParams const params) {
  cutlass_ops::check_indices(params);
}
"""


class IndexCheckParams(Struct):
    cpp_name = "cutlass_ops::IndexCheckParams"
    _fields_ = (("picks", Indices), ("found", c_void_p), ("seen", c_void_p))


class Found(Structure):
    _fields_ = (("is_bad", c_int),)


@functools.cache
def _kernel(gpu: Gpu) -> Kernel:
    return Kernel(kernel_source("check_indices", _SOURCE, gpu), _THREADS, starts_early=False)


def _add_index_check(program: Program, operand: Operand, found: Address, allows_repeats: bool) -> None:
    if not operand.picks or not operand.picks.indices.positions:
        return
    indices, limit = with_aligned_elements(program, operand.picks.indices), operand.picks.limit
    seen = None if allows_repeats else Address(SCRATCH_SLOT, program.reserve(4 * ceil_div(limit, 32)))
    params = pack(IndexCheckParams, picks=pack_indices(indices, limit), found=found, seen=seen)
    program.launches.append(Launch(_kernel(program.gpu), ceil_div(indices.positions, _THREADS), (params,)))


def index_check_program(job: Job, gpu: Gpu) -> Program:
    """The program that looks for a bad index in a job.

    Its slots are the job's, and then a Found. That and the scratch memory must start as zeros.
    """
    program, found = Program(gpu), Address(_FOUND_SLOT, 0)
    if isinstance(job, BlockUpdate):
        block_update.add_index_check(program, job, found)
    elif isinstance(job, Work):
        for operand in (job.a, job.b, job.out):
            _add_index_check(program, operand, found, allows_repeats=operand is not job.out or job.epilogue.adds)
    return program
