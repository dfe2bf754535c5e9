"""The same product by this library and by cuBLAS, through torch, for each dtype of the command line."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from ..problems import dtypes
from .shape import dtype_and_precision

LIBRARIES = ("cublas", "cublaslt")


@contextlib.contextmanager
def _settings(library: str, allow_tf32: bool) -> Iterator[None]:
    cuda = torch.backends.cuda
    before = cuda.preferred_blas_library(), cuda.matmul.allow_tf32
    cuda.preferred_blas_library(library)
    cuda.matmul.allow_tf32 = allow_tf32
    try:
        yield
    finally:
        cuda.preferred_blas_library(before[0])
        cuda.matmul.allow_tf32 = before[1]


class GemmComparison:
    """A product in one dtype by cuBLAS, and the `keywords` that make `gemm` compute the same."""

    def __init__(self, name: str) -> None:
        dtype, self.precision = dtype_and_precision(name)
        self.dtype = dtypes.BY_NAME[dtype]
        self.keywords: dict[str, Any] = {"precision": self.precision}
        self.result_dtype = torch.int32 if self.dtype.is_integer else getattr(torch, dtype)
        if self.dtype.is_float8:
            self.result_dtype = torch.bfloat16
            self.keywords.update(scale_a=torch.ones((), device="cuda"), scale_b=torch.ones((), device="cuda"))

    def random(self, *shape: int) -> Any:
        dtype = getattr(torch, self.dtype.name)
        if self.dtype.is_integer:
            return torch.randint(-128, 128, shape, dtype=dtype, device="cuda")
        return torch.randn(shape, dtype=torch.float16 if self.dtype.is_float8 else dtype, device="cuda").to(dtype)

    def peer(self, a: Any, b: Any, out: Any = None, library: str = LIBRARIES[0]) -> Any:
        with _settings(library, self.precision == "tf32"):
            if self.dtype.is_integer:
                return torch._int_mm(a, b, out=out)
            if not self.dtype.is_float8:
                return torch.matmul(a, b, out=out)
            # It takes no other layout, so its users pay for these copies too.
            scales = self.keywords["scale_a"], self.keywords["scale_b"]
            return torch._scaled_mm(a.contiguous(), b.mT.contiguous().mT, *scales, out_dtype=torch.bfloat16, out=out)

    def allowed_error(self, exact: Any, k: int) -> Any:
        """The error that each element may have against float64, for operands from `random`."""
        if self.dtype.is_integer:
            return 0
        eps = torch.finfo(self.result_dtype).eps
        accumulation = (
            2**-8 if self.precision == "tf32" else eps / 4 if self.dtype.size <= 2 else 4 * eps * (8 + k**0.5)
        )
        return eps * exact.abs() + (accumulation + 2**-9 * self.dtype.is_float8) * k**0.5
