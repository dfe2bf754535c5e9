"""Compiles one kernel of every kind with this environment's NVRTC, and fails on a spill. It needs only the package."""

import re
import sys

from cutlass_ops.diagnostics.exact_cases import exact_cases
from cutlass_ops.diagnostics.self_test import plan_of
from cutlass_ops.dispatch import backend, dispatcher
from cutlass_ops.dispatch.op import IndexCheck
from cutlass_ops.kernels.architectures import typical_gpu
from cutlass_ops.kernels.sparse import distinct, hash_table, segments, voxels
from cutlass_ops.kernels.sparse import map as sparse_map
from cutlass_ops.kernels.sparse.tables import RowsSpec
from cutlass_ops.kernels.standalone.index_check import index_check_program
from cutlass_ops.problems.gpu import H100
from cutlass_ops.problems.sparse_maps import LinkLayout, Rule, SegmentLayout
from cutlass_ops.runtime.jit import toolchain
from cutlass_ops.runtime.jit.workers import compile_in_parallel


def complaints_in(log):
    """Spills, and ptxas's warnings of serialised wgmma or an ignored register budget."""
    assert "spill stores" in log, "ptxas reported nothing, so this check would pass anything"
    return re.findall(r"[1-9]\d* bytes (?:stack frame|spill)|C75\d\d.*|warning.*", log)


def map_and_table_programs():
    rows, rule = RowsSpec(256, (12, 4), 4), Rule((3, 3), (2, 2), (1, 1), (1, 1))
    claims, table = distinct.ClaimsSpec(rows, 2), hash_table.HashSpec(100, 8, 4, False)
    yield sparse_map.checking(H100, rows, 2)
    yield sparse_map.claiming(H100, rows, rule)
    yield sparse_map.linking(H100, rows, rule, LinkLayout(9, 256, 256), False)
    yield hash_table.writing(H100, table, rows, rows, True)
    yield distinct.claiming(H100, claims)
    yield from (own(H100, claims, SegmentLayout(256, 256)) for own in (distinct.merging, distinct.listing))
    yield segments.segmenting(H100, rows, SegmentLayout(256, 256))
    yield voxels.measuring(H100, rows, 3)
    yield voxels.claiming(H100, claims, rows, rows, False)
    yield voxels.grouping(H100, claims, SegmentLayout(256, 256), rows, 5, 4, False)
    yield from (own(H100, table, rows) for own in (hash_table.claiming, hash_table.adding, hash_table.looking_up))
    yield from (planning(H100, table) for planning in (hash_table.withdrawing, hash_table.numbering))


def _programs():
    yield from map_and_table_programs()
    for case in exact_cases():
        yield from (plan_of(case, gpu) for gpu in (H100, typical_gpu((8, 0))))
        lowered = dispatcher.intercept(case.function, *case.arguments, **case.keywords).lower()
        if lowered.index_check is IndexCheck.ALWAYS:
            yield index_check_program(lowered.problem, H100)


def sample():
    """Each kernel whose source names a type or a function that no earlier one does."""
    seen = set()
    for source in (launch.kernel.source for program in _programs() for launch in program.launches):
        if not (names := set(re.findall(r"[A-Za-z_]\w*", source.text.replace(source.name, "")))) <= seen:
            seen |= names
            yield source


if __name__ == "__main__":
    backend.skip_warning()
    found = {source.name: complaints_in(compiled.log) for source, compiled in compile_in_parallel(list(sample()))}
    print(f"{toolchain.identity()}: {len(found)} kernels")
    sys.exit("\n".join(f"{name}: {complaints}" for name, complaints in found.items() if complaints) or 0)
