"""Lists the pairs of rows that a sparse weight gradient multiplies. See pairs.cuh."""

from ctypes import c_int, c_void_p
from typing import NamedTuple

from ...problems.arrays import SCRATCH_SLOT, Operand
from ...problems.dtypes import int32
from ...problems.sparse_maps import SparseConvProblem
from ...runtime.arguments import Struct, pack
from ..arithmetic import STAGE_BYTES
from ..common.primitives import address_of, ceil_div, round_up
from ..program import Program
from .tables import MOST_THREADS, add_launch

LONGEST_STEP = STAGE_BYTES // 2
"""The most pairs in one step of K, in any arithmetic."""


class PairsParams(Struct):
    cpp_name = "cutlass_ops::sparse::PairsParams"
    _fields_ = (
        *((name, c_void_p) for name in ("neighbours", "order", "sources", "targets", "counts")),
        *((name, c_int) for name in ("capacity", "slices", "slice_length", "longest_step")),
    )


class PairLists(NamedTuple):
    targets: Operand
    sources: Operand
    counts: Operand


def listed_pairs(program: Program, job: SparseConvProblem, slices: int) -> PairLists:
    def reserve(length: int) -> Operand:
        offset = program.reserve(4 * taps * length)
        return Operand("pairs", SCRATCH_SLOT, int32, (taps, length), (4 * length, 4), offset=offset)

    taps, capacity, _ = job.layout
    length = round_up(ceil_div(capacity, slices), LONGEST_STEP)
    lists = PairLists(reserve(slices * length), reserve(slices * length), reserve(slices))
    arrays = {**lists._asdict(), **{name: job.part_of_links(name) for name in ("neighbours", "order")}}
    sizes = {"capacity": capacity, "slices": slices, "slice_length": length, "longest_step": LONGEST_STEP}
    params = pack(PairsParams, **{name: address_of(array) for name, array in arrays.items()}, **sizes)
    threads = MOST_THREADS if length > 4 * MOST_THREADS else MOST_THREADS // 4
    add_launch(program, "list_pairs", PairsParams, params, taps * slices * threads, threads)
    return lists
