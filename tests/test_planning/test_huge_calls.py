"""A call of any size is described or refused without planning each of its parts."""

import numpy as np
import pytest

import cutlass_ops as co
from cutlass_ops.benchmarks.layer import Layer
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.cli.main import main
from cutlass_ops.diagnostics.explanation import Explanation
from cutlass_ops.planning import panels, plan
from cutlass_ops.planning.families import Families
from cutlass_ops.problems.gpu import H100


@pytest.fixture
def few_products(monkeypatch):
    """Fails a test that plans more than 500 products, which could otherwise take an hour."""
    add, allowance = Families.add, iter(range(500))

    def counted(*arguments):
        assert next(allowance, None) is not None, "too many products were planned"
        add(*arguments)

    monkeypatch.setattr(Families, "add", counted)


@pytest.mark.usefixtures("few_products")
class TestExplain:
    def test_refuses_a_product_of_too_many_panels(self, capsys):
        assert main(["explain", *["400000"] * 3, "--dtype", "float32"]) == 1
        assert "and the limit is 131,072; split it" in capsys.readouterr().err

    def test_describes_a_product_that_fills_a_card(self, capsys):
        assert main(["explain", *["100000"] * 3, "--dtype", "float32"]) == 0
        assert "launches" in capsys.readouterr().out

    @pytest.mark.parametrize(("taps", "stride", "phases"), [(1, 10_000, "19,999"), (100, 100, "10,000")])
    def test_refuses_an_input_gradient_of_too_many_phases(self, taps, stride, phases):
        layer = Layer(1, (30_000, 30_000), 8, 8, (taps, taps), (stride, stride), which_pass="grad_input")
        lowered = layer.lowered("bfloat16")
        with pytest.raises(ValueError, match=f"into {phases} phases, and the limit is 8,192"):
            plan.make_plan(lowered.problem, H100, lowered.request)

    @pytest.mark.parametrize("groups", [1, 64])
    def test_refuses_a_convolution_of_too_many_batches(self, groups):
        lowered = Layer.square(2**30, 4096, 64, 64, 3, groups=groups).lowered("bfloat16")
        with pytest.raises(ValueError, match="the batch has 1,073,741,824 images, and the limit"):
            plan.make_plan(lowered.problem, H100, lowered.request)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex64", "int8"])
@pytest.mark.parametrize("shape", [Shape(1101, 1030, 301), Shape(33, 41, 201, "column", batch=37)], ids=str)
def test_an_outline_explains_what_the_plan_runs(monkeypatch, shape, dtype):
    monkeypatch.setattr(panels, "LARGEST_COPIES", 1 << 19)
    lowered = shape.lowered(dtype)
    outline, whole = (make(lowered.problem, H100, lowered.request) for make in (plan.outline, plan.make_plan))
    assert Explanation.of(outline, H100) == Explanation.of(whole, H100)


def test_too_long_a_list_of_products_is_refused(monkeypatch):
    monkeypatch.setattr(panels, "MOST_PRODUCTS", 2)
    matrices = [np.ones((8, 8), np.float16)] * 3
    with pytest.raises(ValueError, match="the lists have 3 groups, and the limit is 2"):
        co.explain(co.grouped_gemm, matrices, matrices)


@pytest.mark.parametrize("tables", [2, 20])
def test_launches_grow_in_step_with_lists_of_blocks_and_weights(tables):
    count = 336 * tables
    weights, blocks, indices = np.zeros((count, 1, 1), "f4"), list(np.ones((count, 1, 1), "f4")), [[0] * count] * 3
    assert len(co.explain(co.block_update, list(weights), blocks, *indices).launches) == 2 * tables
    assert len(co.explain(co.block_update, weights, blocks, *indices).launches) == tables
