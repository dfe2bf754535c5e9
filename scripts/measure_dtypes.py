"""Prints every dtype's speed beside cuBLAS, and float32's error, for the manual. Needs a GPU."""

import os

import torch

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.benchmarks.gemm_benchmark import benchmark, gpu_microseconds
from cutlass_ops.benchmarks.peers import LIBRARIES, GemmComparison
from cutlass_ops.benchmarks.shape import Shape

CUBE, CUBE_WITH_COLUMN_B = Shape(4096, 4096, 4096), Shape(4096, 4096, 4096, b_layout="column")
CASES = [
    *(
        ("float32", Shape(size, size, size))
        for size in (256, 320, 384, 448, 512, 576, 640, 704, 768, 1024, 1536, 2048, 4095, 4096, 8192)
    ),
    *(
        ("float32", Shape(*sizes))
        for sizes in ((1, 4096, 4096), (128, 4096, 4096), (4096, 4096, 64), (256, 256, 65536))
    ),
    *((dtype, CUBE) for dtype in ("fma", "float64", "complex64", "complex128")),
    ("float64", Shape(512, 512, 512)),
    *((dtype, shape) for dtype in ("tf32", "float8_e4m3fn", "int8") for shape in (CUBE_WITH_COLUMN_B, CUBE)),
]
DISTRIBUTIONS = {
    "normal": lambda shape: torch.randn(shape, device="cuda"),
    "all positive": lambda shape: torch.rand(shape, device="cuda"),
    "mean 100": lambda shape: 100 + torch.randn(shape, device="cuda"),
    "widely scaled": lambda shape: torch.randn(shape, device="cuda") * 10 ** (8 * torch.rand(shape, device="cuda") - 4),
}
ERROR_SIZES = ((4096, 4096, 4096), (4096, 4096, 128), (1024, 1024, 1024), (256, 256, 256), (256, 256, 65536))


def print_benchmark(dtype: str, shape: Shape) -> None:
    result = benchmark(shape, dtype, None)
    verdict = "right" if result.is_right else "WRONG"
    print(
        f"{dtype:14} {shape!s:24} {result.microseconds:9.1f} us {result.speedup:5.2f}x "
        f"{shape.flops / result.microseconds / 1e6:5.0f} TFLOP/s  {result.tile}/{result.split_k} {verdict}"
    )


def print_gram() -> None:
    x, comparison = torch.randn(1000003, 50, dtype=torch.float64, device="cuda"), GemmComparison("float64")
    torch.testing.assert_close(co.gemm(x.T, x), x.T @ x)
    peers = {library: lambda _, library=library: comparison.peer(x.T, x, None, library) for library in LIBRARIES}
    times = gpu_microseconds({"ours": lambda _: co.gemm(x.T, x), **peers}, sets=1)
    print(
        f"float64 X.T @ X, 1000003 x 50: {times['ours']:.1f} us {min(map(times.get, LIBRARIES)) / times['ours']:.2f}x"
    )


def print_errors(m: int, n: int, k: int) -> None:
    for name, draw in DISTRIBUTIONS.items():
        a, b = draw((m, k)), draw((k, n))
        exact = a.double() @ b.double()
        results = {precision: co.gemm(a, b, precision=precision) for precision in ("full", "fma", "tf32")}
        errors = (f"{who} {(x - exact).norm() / exact.norm():.1e}" for who, x in {**results, "cuBLAS": a @ b}.items())
        print(f"{m} x {n} x {k}, {name}: {', '.join(errors)}")


def main() -> None:
    torch.manual_seed(0)
    for dtype, shape in CASES:
        print_benchmark(dtype, shape)
    print_gram()
    for sizes in ERROR_SIZES:
        print_errors(*sizes)
    os.environ[settings.FAMILY] = "portable"
    settings.expire_decisions()
    print("the portable family:")
    for dtype in ("float16", "float32"):
        print_benchmark(dtype, CUBE)


if __name__ == "__main__":
    main()
