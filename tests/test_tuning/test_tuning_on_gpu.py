"""The profiler, bench and profile, with real kernels."""

from dataclasses import replace

import numpy as np
import pytest
from support.families import own_tile
from support.libraries import LIBRARIES
from support.oracle import BF16, C64, E4M3, F32, F64, I8, assert_exact, integers, product
from support.processes import run_script

import cutlass_ops as co
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.planning.planners import planner_for
from cutlass_ops.planning.tuning_harness import scratch_harness
from cutlass_ops.runtime.device import current_device
from cutlass_ops.tuning import profiler, store
from cutlass_ops.tuning.choice import Choice

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def few_candidates(monkeypatch):
    monkeypatch.setattr(profiler, "FAVOURITES", 3)


def test_tuning_never_writes_to_the_caller_s_arrays(library):
    random = np.random.default_rng(0)
    a, b, c = (integers(random, shape) for shape in ((200, 264), (264, 136), (200, 136)))
    left, right, total = map(library.put, (a, b, c))
    for _ in range(3):  # a warm call from before the block must not stand in for tuning
        co.gemm(left, right, c=total, out=library.put(c))
    with co.autotune():
        co.gemm(left, right, c=total, out=total)
    assert_exact(library.get(total), product(a, b, c=c))

    (record,) = store.everything()
    with co.profile() as report:
        co.gemm(left, right, c=total, out=total)
    explanation = co.explain(co.gemm, left, right, c=total, out=total)
    assert (explanation.tile, explanation.split_k, explanation.chosen_by) == (*record.timings[0][0], "measurement")
    assert explanation.kernel in [row.kernel for row in report.rows]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_awkward_layouts_tune():
    cupy, random = LIBRARIES["cupy"].loaded(), np.random.default_rng(0)
    a, b, bias = (integers(random, shape) for shape in ((3, 50, 201), (200, 37), 37))
    out = cupy.put(np.zeros((3, 50, 80), a.dtype))
    with co.autotune():
        co.gemm(cupy.put(a)[:, ::-1, 1:], cupy.put(b), bias=cupy.put(bias), activation="relu", out=out[::-1, :, 3:77:2])
    assert_exact(cupy.get(out)[::-1, :, 3:77:2], product(a[:, ::-1, 1:], b, bias=bias, activation="relu"))
    assert len(store.everything()) == 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_elements_at_odd_addresses_tune():
    cupy, values = LIBRARIES["cupy"].loaded(), integers(np.random.default_rng(0), (64, 64))
    raw = cupy.module.asarray(np.frombuffer(b"\0" + values.tobytes(), np.uint8))
    with co.autotune():
        result = co.gemm(cupy.module.ndarray(values.shape, values.dtype, raw.data + 1), cupy.put(values))
    assert_exact(cupy.get(result), product(values, values))
    assert len(store.everything()) == 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("dtype", "precision"),
    [(F32, "full"), (F32, "tf32"), (F64, "full"), (C64, "full"), (I8, "full"), (E4M3, "full")],
    ids=str,
)
def test_other_dtypes_tune(dtype, precision):
    random = np.random.default_rng(0)
    a, b, scale_a = integers(random, (768, 768), dtype), integers(random, (768, 768), dtype), integers(random, 768, F32)
    with co.autotune():
        result = co.gemm(a, b, scale_a=scale_a, precision=precision)
    assert_exact(result, product(a, b, scale_a=scale_a))
    assert co.explain(co.gemm, a, b, scale_a=scale_a, precision=precision).chosen_by == "measurement"


@pytest.mark.parametrize("k", [264, 65536])
def test_the_check_on_a_winner_catches_a_planted_fault(k):
    device, choice = current_device(), Choice(own_tile("64x64"), 1)
    problem = Shape(200, 136, k).lowered("bfloat16").problem
    short = replace(problem, a=replace(problem.a, shape=(200, k - 64)), b=replace(problem.b, shape=(k - 64, 136)))
    for computed, verdict in ((problem, True), (short, False)):
        with scratch_harness(problem, planner_for(computed, device.gpu), device) as harness:
            harness.prepare([choice])
            assert harness.is_right(choice) is verdict


def test_changing_sizes_tune_a_dozen_times_and_a_new_process_neither_tunes_nor_compiles(tmp_path):
    script = """
        import numpy as np, cutlass_ops as co
        from cutlass_ops.runtime.jit import kernel_cache
        from cutlass_ops.tuning import profiler, store
        profiler.FAVOURITES = 3
        a, b = np.ones((2000, 256), "f2"), np.ones((256, 256), "f2")
        assert all((co.gemm(a[:m], b) == 256).all() for m in range(1, 2001))
        print(len(kernel_cache.folder.on_disk()), len(store.everything()))
    """
    settings = {"CUTLASS_OPS_AUTOTUNE": 1, "CUTLASS_OPS_CACHE_DIR": tmp_path}
    kernels, errors = run_script(script, **settings)
    assert (kernels.split()[1], errors) == ("12", "")
    no_compiler = "from cutlass_ops.runtime.jit import compile_queue; compile_queue._Queue = None"
    assert run_script(no_compiler, script, **settings) == (kernels, "")


def test_profile_counts_each_kernel_s_work(device_library):
    a = device_library.put(integers(np.random.default_rng(0), (512, 511), BF16))
    for _ in range(3):
        co.gemm(a, a.T, tile=own_tile("64x64"), split_k=2)
    with co.profile() as report:
        for _ in range(3):
            co.gemm(a, a.T, tile=own_tile("64x64"), split_k=2)
    co.gemm(a, a.T, tile=own_tile("64x64"), split_k=2)
    rows = {row.kernel.split("_")[0]: row for row in report.rows}
    (family,) = rows.keys() & {"sm80", "sm90"}
    assert {name: row.calls for name, row in rows.items()} == {"repack": 6, family: 3, "reduce": 3}
    assert rows[family].flops == 3 * 2 * 512 * 512 * 511
    assert all(0 < row.share < 1 for row in report.rows)


def test_bench_measures_the_stream_that_is_current(device_library):
    with device_library.on(device_library.new_stream()):
        stalled, idle = co.bench(device_library.stall), co.bench(lambda: None)
    assert stalled.p20 <= stalled.median <= stalled.p80
    assert stalled.p20 > 25  # 10^8 cycles cannot take less, whatever else runs
    assert idle.p20 < stalled.p20
