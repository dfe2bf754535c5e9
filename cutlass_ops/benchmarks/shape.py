"""A product described by its sizes alone."""

from dataclasses import dataclass
from typing import ClassVar

from ..dispatch.op import Lowered
from ..ops import gemm
from ..problems import dtypes
from ..problems.arrays import ArraySpec
from ..tuning.hints import Hint

DTYPES = (*(dtype.name for dtype in dtypes.OPERANDS), "tf32", "fma")
"""The choices of `--dtype`. tf32 and fma are float32 at that precision."""


def dtype_and_precision(name: str) -> tuple[str, str]:
    return (name, "full") if name in dtypes.BY_NAME else ("float32", name)


@dataclass(frozen=True)
class Shape:
    """`batch` products of m x k and k x n, each operand "row"-major or "column"-major, with no padding."""

    peer: ClassVar[str] = "cuBLAS"
    heading: ClassVar[str] = "m x n x k"

    m: int
    n: int
    k: int
    a_layout: str = "row"
    b_layout: str = "row"
    batch: int = 1

    def __str__(self) -> str:
        flags = "".join("T" if layout == "column" else "N" for layout in (self.a_layout, self.b_layout))
        return f"{self.batch} of " * (self.batch > 1) + f"{self.m} x {self.n} x {self.k} {flags}"

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    def is_aligned(self, item_size: int) -> bool:
        """Whether the leading dimensions of both operands and of the result are multiples of 16 bytes."""
        pitches = self.k if self.a_layout == "row" else self.m, self.n if self.b_layout == "row" else self.k, self.n
        return all(pitch * item_size % 16 == 0 for pitch in pitches)

    def lowered(
        self, dtype: str, hint: Hint | None = None, tile: str | None = None, split_k: int | None = None
    ) -> Lowered:
        """Lowers the product as `gemm` would, with no array allocated. `dtype` is one of DTYPES."""
        dtype, precision = dtype_and_precision(dtype)

        def operand(rows: int, columns: int, layout: str) -> ArraySpec:
            spec = ArraySpec.dense((self.batch, rows, columns), dtypes.BY_NAME[dtype])
            if layout == "row":
                return spec
            return spec._replace(strides=(spec.strides[0], spec.item_size, rows * spec.item_size))

        specs = operand(self.m, self.k, self.a_layout), operand(self.k, self.n, self.b_layout), *[None] * 5
        return gemm.lower(specs, precision=precision, hint=hint, tile=tile, split_k=split_k)
