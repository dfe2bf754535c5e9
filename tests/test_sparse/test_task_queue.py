"""The kernels that work through a queue of tasks give the reference's arrays, word for word, on a grid of any size."""

from dataclasses import replace

import numpy as np
import pytest
from support.sparse_cases import Case

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.kernels.sparse.tables import TASK_THREADS
from cutlass_ops.runtime.launch import Launcher
from cutlass_ops.sparse import program_runner
from cutlass_ops.sparse.merging import distinct_sites
from cutlass_ops.sparse.segment_building import samples_of

pytestmark = pytest.mark.gpu


def arrays():
    """There are enough rows for a sort to have many tiles, and for its warps to take several turns."""
    random, case = np.random.default_rng(0), Case((20, 50, 60), kind="transposed", stride=(1, 2, 3), dilation=(1, 1, 2))
    kmap = case.build_map(case.sites[:9000])
    coords, numbers, segments = distinct_sites(random.integers(23, size=(300_000, 4)), (23, 23, 23))
    samples = samples_of(random.integers(700, size=30_000), 900)
    submanifold = co.sparse.build_map(case.sites, case.sides, 3)
    return kmap.out_coords, *kmap.links, coords, numbers, segments.array, samples.array, submanifold.links[0]


@pytest.mark.parametrize("blocks", [1, 7, 5000])  # the last are more than any GPU holds at once
def test_any_grid(blocks, monkeypatch):
    resized = []

    def launcher(planning, device, facts):
        program = planning(device.gpu, *facts)
        if (last := program.launches[-1]).kernel.threads == TASK_THREADS:
            resized.append(last.kernel.name)
            program.launches[-1] = replace(last, blocks=blocks)
        return Launcher(program.launches, device), program.scratch_bytes

    monkeypatch.setattr(program_runner, "_launcher", launcher)
    on_the_gpu = arrays()
    assert set(resized) == {"build_map", "merge_sites", "sort_into_segments"}
    monkeypatch.setenv(settings.BACKEND, "reference")
    for actual, expected in zip(on_the_gpu, arrays(), strict=True):
        np.testing.assert_array_equal(actual, expected)
