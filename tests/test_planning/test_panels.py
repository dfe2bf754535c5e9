"""Copies stay within a bound, however large the operands."""

import numpy as np
import pytest
from support.guarded import Guarded, poisoned
from support.libraries import LIBRARIES
from support.oracle import C64, F16, F32, F64, I8, assert_exact, integers, product

import cutlass_ops as co
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.kernels.transform.reduce import LARGEST_WORKSPACE
from cutlass_ops.planning import panels
from cutlass_ops.planning.plan import make_plan
from cutlass_ops.problems.gpu import H100

HUGE = [
    Shape(20001, 20001, 20001),
    Shape(50, 50, 100_000_003, a_layout="column"),
    Shape(100_000_003, 50, 130),
    Shape(1, 100_001, 100_001),
    Shape(513, 513, 513, batch=20000),
]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex64", "int8"])
@pytest.mark.parametrize("shape", HUGE, ids=str)
def test_scratch_memory_is_bounded_and_all_the_work_is_done(shape, dtype):
    lowered = shape.lowered(dtype)
    plan = make_plan(lowered.problem, H100, lowered.request)
    assert plan.scratch_bytes <= panels.LARGEST_COPIES + LARGEST_WORKSPACE
    padded = sum(launch.flops for launch in plan.launches) / shape.flops / (4 if dtype == "complex64" else 1)
    assert 1 <= padded < 1.5


@pytest.mark.gpu
@pytest.mark.parametrize(("a_type", "b_type"), [(F32, F32), (C64, C64), (I8, I8), (F16, F64)], ids=str)
@pytest.mark.parametrize(("batch", "m", "n", "k"), [(1, 530, 270, 140), (1, 36, 40, 4100), (9, 40, 72, 200)])
@pytest.mark.parametrize("order", ["row", "column"])
def test_panels_add_up(monkeypatch, a_type, b_type, batch, m, n, k, order):
    monkeypatch.setattr(panels, "LARGEST_COPIES", 32768 * np.dtype(b_type).itemsize)
    library, random = LIBRARIES["torch"].loaded(), np.random.default_rng(0)
    a, b = integers(random, (batch, m, k), a_type), integers(random, (batch, k, n), b_type)
    terms = {"c": integers(random, (batch, m, n), F32), "scale_a": integers(random, m, F32)}
    out = poisoned(library, (batch, m, n), np.promote_types(b_type, F32), order=order)
    arrays = {name: Guarded(library, values).array for name, values in {"a": a, "b": b, **terms}.items()}
    assert (
        sum("gemm" in name for name in co.explain(co.gemm, **arrays, out=out.array, tile="64x64_portable").launches) > 1
    )
    co.gemm(**arrays, out=out.array, tile="64x64_portable")
    assert_exact(out.read(), product(a, b, **terms))


@pytest.mark.gpu
def test_a_product_whose_operands_fill_half_the_card():
    torch = LIBRARIES["torch"].loaded().module
    torch.cuda.empty_cache()
    rows = torch.cuda.get_device_properties().total_memory // 2 // (4 * 1024)
    x = torch.zeros(rows, 1024, device="cuda")
    x[::1000], x[-1] = 1, 2
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    gram = co.gemm(x.T, x)
    assert torch.cuda.max_memory_allocated() - before <= panels.LARGEST_COPIES + LARGEST_WORKSPACE + gram.nbytes
    assert torch.all(gram == len(range(0, rows - 1, 1000)) + 4)
    del x
    torch.cuda.empty_cache()
