"""How far a benchmarked product may be from cuBLAS's before it counts as wrong."""

import pytest
import torch

from cutlass_ops.benchmarks import gemm_benchmark
from cutlass_ops.benchmarks.peers import GemmComparison

pytestmark = pytest.mark.usefixtures("gpu_or_stand_in")
SIDE, K = 256, 64


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize(("error", "is_right"), [(15, True), (17, False), (float("nan"), False)])
def test_a_16_bit_result_is_within_16_eps_sqrt_k_everywhere(monkeypatch, dtype, error, is_right):
    monkeypatch.setattr(gemm_benchmark, "_CHECKED_ROWS", 2)  # so that only the comparison with cuBLAS sees row 1
    torch.manual_seed(0)
    comparison = GemmComparison(dtype)
    a, b = comparison.random(SIDE, K), comparison.random(K, SIDE)
    b[:, 0] = a[0]  # a large element in a sampled row must not widen the bound
    result = comparison.peer(a, b)
    result[1, result[1].abs().argmin()] += error * torch.finfo(result.dtype).eps * K**0.5
    assert gemm_benchmark._is_right(a, b, result, comparison) == is_right
