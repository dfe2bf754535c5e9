"""Adds the launches of a family's product kernel, under the schedule that the problem needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..problems.arrays import Operand
from ..problems.groups import RaggedProblem
from ..problems.jobs import Problem
from ..runtime.arguments import Argument
from ..runtime.launch import Kernel, Launch
from .arithmetic import Arithmetic
from .common.primitives import ceil_div
from .epilogue.epilogue import bytes_moved, pack_epilogue
from .family import Target
from .gather.mapped_rows import MappedRows, Paired
from .program import Program
from .scheduler import groups
from .scheduler.groups import ListedProblem, MemberPacker
from .scheduler.schedule import Cluster, schedule
from .scheduler.segments import pack_segments
from .scheduler.stream_k import add_flags, pack_stream_k
from .scheduler.triangle import Strips

SCHEDULE_ARGUMENT = 2


class Order(NamedTuple):
    """A tile schedule's label in a kernel's name, and its C++ type."""

    label: str = ""
    cpp: str = "Schedule"
    is_persistent: bool = False
    """Whether a block may get several tiles, or none, in every family."""
    skips_steps: bool = False


class Side(NamedTuple):
    """An operand [outer, inner, rows, k], and the function that packs its loader's argument."""

    operand: Operand
    pack: Callable[[Operand], Argument]


@dataclass(frozen=True)
class Tiling:
    """A kernel family's decisions for one product: the kernel, its operands and its cluster."""

    kernel: Callable[[Order], Kernel]
    arithmetic: Arithmetic
    rows: Side
    columns: Side
    cluster: Cluster
    resident: int | None
    """How many blocks fit on the GPU at once, or None to launch a cluster for every tile."""
    is_transposed: bool
    """Whether the tile's rows, and not its columns, are adjacent in the result."""
    across: bool = False
    stream_k: bool = False


@dataclass(frozen=True, kw_only=True)
class ListLaunch(Launch):
    """A grouped GEMM's launch. It can serve other members too, once they are written into its schedule."""

    table: MemberPacker
    capacity: int


def _launch(
    program: Program, kernel: Kernel, blocks: int, order: Argument, tiling: Tiling, target: Target, *done: Problem
) -> Launch:
    """Builds a GEMM kernel's launch. Every family's kernels take their arguments in this order."""
    arithmetic, gpu = tiling.arithmetic, program.gpu
    loaders = (side.pack(side.operand) for side in (tiling.rows, tiling.columns))
    epilogue = pack_epilogue(target.epilogue, arithmetic.accumulator, target.split_stride, target.splits)
    arguments = (*loaders, order, epilogue, *([target.gate.argument] if target.gate else []))
    if target.stands_by:
        return Launch(kernel, blocks, arguments)
    parts = (1 + arithmetic.a.is_complex) * (1 + arithmetic.b.is_complex)
    moved = (
        p.a.distinct_bytes + p.b.distinct_bytes + bytes_moved(p.epilogue) * (not target.is_workspace) for p in done
    )
    return Launch(
        kernel,
        blocks,
        arguments,
        flops=2
        * sum(math.prod(problem.sizes) for problem in done)
        * parts
        // arithmetic.stages_per_step
        // (1 + target.is_triangle),
        bytes_moved=sum(moved),
        peak_flops=2 * parts * arithmetic.rate(gpu) / arithmetic.products_per_step * gpu.sm_count * gpu.clock_hz,
    )


def _add_list(program: Program, problem: ListedProblem, tiling: Tiling, target: Target) -> None:
    assert tiling.resident, "groups have persistent kernels"
    blocks = tiling.resident - tiling.resident % tiling.cluster.blocks
    table = MemberPacker(tiling.rows.pack, tiling.columns.pack, tiling.arithmetic)
    entries, lead = list(map(table.entry, problem.members)), problem.members[0]
    capacity = groups.capacity(problem, entries[0])
    kernel = tiling.kernel(
        Order(f"_list{capacity}", f"ListSchedule<A::Params, B::Params, {capacity}>", is_persistent=True)
    )

    def unread(side: Side, operand: Operand) -> Side:
        """A side whose loader argument is zeros, since the table of members takes its place."""
        return Side(operand, lambda _: Argument(bytes(len(side.pack(operand).data)), ()))

    tiling = replace(tiling, rows=unread(tiling.rows, lead.a), columns=unread(tiling.columns, lead.b.transposed))
    target = replace(target, epilogue=lead.epilogue)
    for start in range(0, len(entries), capacity):
        with program.independent(start > 0):
            order = groups.list_schedule(program, entries[start : start + capacity], capacity)
        launch = _launch(program, kernel, blocks, order, tiling, target, *problem.members[start : start + capacity])
        program.launches.append(ListLaunch(**vars(launch), table=table, capacity=capacity))


def _of_one_size(program: Program, tiling: Tiling, target: Target, steps: int) -> tuple[int, Argument, Kernel]:
    rows, columns, cluster, resident = tiling.rows.operand, tiling.columns.operand, tiling.cluster, tiling.resident
    outer, inner, m, _ = rows.shape
    tiles = ceil_div(m, cluster.rows), ceil_div(columns.lines, cluster.columns)

    def walk(tiles: tuple[int, int], resident: int | None, across: bool) -> tuple[int, Argument]:
        return schedule(program, (outer, inner, *tiles), cluster, steps, target.splits, resident, across)

    if tiling.stream_k:
        count = outer * inner * math.prod(tiles)
        tile_bytes = cluster.rows * cluster.columns * tiling.arithmetic.accumulator.size
        blocks = min(count, program.gpu.sm_count)
        flags, accumulators = add_flags(program, blocks), program.reserve_address(blocks * tile_bytes)
        order = pack_stream_k(walk(tiles, None, tiling.across)[1], count, steps, blocks, flags, accumulators)
        return blocks, order, tiling.kernel(Order("", "StreamKSchedule", is_persistent=True))
    if partials := target.epilogue.partials:
        blocks, order = walk((tiles[0], ceil_div(columns.lines, partials.segment_length)), resident, tiling.across)
        kernel = tiling.kernel(Order("_segments", "SegmentSchedule", is_persistent=True))
        return blocks, pack_segments(order, partials.segment_length, columns.lines), kernel
    if target.is_triangle and not target.stands_by:
        sides = (m, cluster.rows), (columns.lines, cluster.columns)
        (lines, tile_lines), (positions, tile_positions) = sides[:: -1 if tiling.is_transposed else 1]
        strips = Strips.of(lines, positions, tile_lines, tile_positions)
        if math.prod(strips.rectangle) < math.prod(tiles):
            blocks, order = walk(strips.rectangle, resident, tiling.across)
            kernel = tiling.kernel(Order("_triangle", f"TriangleSchedule<{tiling.is_transposed:d}>"))
            return blocks, strips.pack(order), kernel
    if target.stands_by and resident and not isinstance(rows, MappedRows):
        # With a prime number of blocks, the few tiles of a band that falls back go to different ones.
        blocks, order = walk(tiles, None, tiling.across)
        prime = next(count for count in range(resident, 0, -1) if all(count % own for own in range(2, count)))
        return min(blocks, prime), order, tiling.kernel(Order())
    if not isinstance(rows, MappedRows):
        return *walk(tiles, resident, tiling.across), tiling.kernel(Order())
    is_paired = isinstance(rows, Paired)
    assert not isinstance(rows, Paired) or rows.counts.positions == target.splits, "each slice of the pairs is a split"
    blocks, order = walk(tiles, None, across=not is_paired)
    if resident and (target.stands_by or not is_paired):
        blocks = min(blocks, resident)  # slices of pairs differ too widely, so the GPU hands those out as blocks finish
    struct, order = rows.pack_schedule(order, tiling.arithmetic)
    return (
        blocks,
        order,
        tiling.kernel(Order("_sparse", struct.__name__, is_persistent=True, skips_steps=not is_paired)),
    )


def add_product(program: Program, problem: Problem, tiling: Tiling, target: Target) -> None:
    if isinstance(problem, ListedProblem):
        _add_list(program, problem, tiling, target)
        return
    cluster, steps = tiling.cluster, tiling.arithmetic.steps(problem.sizes.k)
    if isinstance(problem, RaggedProblem):
        assert tiling.resident, "groups have persistent kernels"
        tiles, order = groups.ragged_schedule(program, problem, cluster, steps)
        kernel = tiling.kernel(Order("_ragged", "RaggedSchedule", is_persistent=True))
        blocks = min(tiles, tiling.resident // cluster.blocks) * cluster.blocks
    else:
        blocks, order, kernel = _of_one_size(program, tiling, target, steps)
    program.launches.append(_launch(program, kernel, blocks, order, tiling, target, problem))
