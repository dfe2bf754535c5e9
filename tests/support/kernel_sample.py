"""Compiles one kernel of every kind with this environment's NVRTC, and fails on a spill. It needs only the package."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

from cutlass_ops.diagnostics.exact_cases import exact_cases
from cutlass_ops.diagnostics.general_kernels import map_and_table_programs
from cutlass_ops.diagnostics.self_test import plan_of
from cutlass_ops.dispatch import backend, dispatcher
from cutlass_ops.dispatch.op import IndexCheck
from cutlass_ops.kernels.architectures import typical_gpu
from cutlass_ops.kernels.standalone.index_check import index_check_program
from cutlass_ops.problems.gpu import H100
from cutlass_ops.runtime.jit import toolchain
from cutlass_ops.runtime.jit.workers import Worker


def complaints_in(log):
    """Spills, and ptxas's warnings of serialised wgmma or an ignored register budget."""
    assert "spill stores" in log, "ptxas reported nothing, so this check would pass anything"
    return re.findall(r"[1-9]\d* bytes (?:stack frame|spill)|C75\d\d.*|warning.*", log)


def _programs():
    yield from map_and_table_programs(H100)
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


def _complaints_of(sources):
    worker = Worker()
    try:
        return {source.name: complaints_in(worker.compile(source).log) for source in sources}
    finally:
        worker.stop()


if __name__ == "__main__":
    backend.skip_warning()
    sources = list(sample())
    first, second = ThreadPoolExecutor(2).map(_complaints_of, (sources[::2], sources[1::2]))
    found = first | second
    print(f"{toolchain.identity()}: {len(found)} kernels")
    sys.exit("\n".join(f"{name}: {complaints}" for name, complaints in found.items() if complaints) or 0)
