"""The `data` suite: the time and the error of full-precision products on many kinds of data, beside cuBLAS's."""

from collections.abc import Iterator

import torch

from .. import gemm
from .gemm_benchmark import beside_cublas
from .matrices import KINDS, float32_errors, matrices, sampled_errors
from .measurements import OURS, Measurement
from .peers import GemmComparison
from .shape import Shape
from .workload import WorkloadInputs

SIDE, _UNITS_ALWAYS_ALLOWED = 4096, 4


def _rows(kind: str, dtype: str) -> Iterator[Measurement]:
    (a, b), comparison = matrices(kind, SIDE, getattr(torch, dtype), "cuda"), GemmComparison(dtype)
    results = gemm(a, b), comparison.peer(a, b)
    count = 16 if a.is_complex() else 32
    ours, peer = float32_errors(a, b, *results) if dtype == "float32" else sampled_errors(a, b, *results, count=count)
    is_right = ours <= max(peer, _UNITS_ALWAYS_ALLOWED) and torch.equal(*(own.isnan() for own in results))
    yield Measurement(kind, "units of roundoff", {OURS: ours, Shape.peer: peer}, is_right)
    ours, peer = beside_cublas(lambda _: gemm(a, b), lambda library, _: comparison.peer(a, b, None, library), 1)
    yield Measurement(kind, "us", {OURS: ours, Shape.peer: peer}, is_right)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    for kind in KINDS:
        yield from _rows(kind, inputs.dtype)
