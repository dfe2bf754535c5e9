"""The `contractions` suite: the thin, Gram and complex products and the einsums of scientific code."""

from collections.abc import Iterator

from .contractions import Array, Contraction
from .measurements import Measurement
from .workload import WorkloadInputs

_THIN = (
    ((2**25,), (2**25,)),
    ((8192, 4096), (4096,)),
    ((8192,), (8192, 4096)),
    ((2_000_000, 16), (16,)),
    ((2_000_000,), (2_000_000, 16)),
    ((8192, 4096), (4096, 4)),
    ((16, 8192), (8192, 4096)),
    ((8192, 1), (1, 4096)),
    ((8192, 8), (8, 4096)),
    ((5_000_000, 3), (3, 3)),
    *(((2**24 // side**2, side, side),) * 2 for side in (2, 3, 4, 8, 16, 32)),
    ((2_000_000, 3, 3), (2_000_000, 3, 1)),
)
_EINSUMS = (
    ("bfloat16", "bqhd,bkhd->bhqk", (8, 1024, 16, 64), (8, 1024, 16, 64)),
    ("bfloat16", "bhqk,bkhd->bqhd", (8, 16, 1024, 1024), (8, 1024, 16, 64)),
    ("float16", "bsd,dhe->bhse", (8, 1024, 1024), (1024, 16, 64)),
    ("float32", "apb,bqc->apqc", (1024, 2, 1024), (1024, 2, 1024)),
    ("float32", "awb,bpc->awpc", (512, 5, 512), (512, 4, 512)),
    ("float32", "awpc,wvqp->aqvc", (512, 5, 4, 512), (5, 5, 4, 4)),
    ("complex64", "abcdef,xyeb->axcdyf", (64, 2, 64, 64, 2, 16), (2, 2, 2, 2)),
    ("float64", "pqrs,qj->pjrs", (80, 80, 80, 80), (80, 80)),
    ("float64", "pqrs,qs->pr", (80, 80, 80, 80), (80, 80)),
    ("float64", "ikac,kbcj->ijab", (24, 24, 96, 96), (24, 96, 96, 24)),
)


def _product(a: tuple[int, ...], b: tuple[int, ...], dtype: str, b_dtype: str = "") -> Contraction:
    return Contraction(Array(a, dtype), Array(b, b_dtype or dtype))


def _adjoint(a: tuple[int, ...], b: tuple[int, ...], dtype: str, is_gram: bool = False) -> Contraction:
    return Contraction(Array(a, dtype, True, "complex" in dtype), Array(b, dtype), is_gram=is_gram)


def _gram(dtype: str, *shape: int) -> Contraction:
    return _adjoint((*shape[:-2], shape[-1], shape[-2]), shape, dtype, is_gram=True)


GROUPS = {
    "thin": [_product(*shapes, dtype) for dtype in ("float16", "float32", "float64") for shapes in _THIN],
    "Gram": [
        *(_gram(dtype, *shape) for dtype in ("float32", "float64") for shape in ((100_000, 1024), (4_000_000, 8))),
        _gram("bfloat16", 16384, 4096),
        _gram("complex64", 20_000, 1024),
        _gram("complex128", 20_000, 512),
        _gram("complex64", 256, 1024, 128),
        _gram("complex64", 4096, 512, 8),
    ],
    "complex": [
        _adjoint((4096, 4096), (4096,), "complex64"),
        _adjoint((4096, 4096), (4096, 4), "complex128"),
        _adjoint((512, 32, 64), (512, 64, 1024), "complex64"),
        _product((8, 8), (8, 2_000_000), "complex64"),
        _product((32, 64), (64, 500_000), "complex64"),
        _product((2048, 2048), (2048, 2048), "float32", "complex64"),
    ],
    "integer": [_product((side, side), (side, side), dtype) for dtype in ("int32", "int64") for side in (512, 2048)],
    "einsum": [Contraction(Array(a, dtype), Array(b, dtype), subscripts) for dtype, subscripts, a, b in _EINSUMS],
}


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    for group, contractions in GROUPS.items():
        yield from (contraction.measure(group) for contraction in contractions)
