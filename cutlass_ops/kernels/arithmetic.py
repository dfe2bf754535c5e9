"""How a product kernel multiplies and adds."""

from dataclasses import dataclass

from ..problems.dtypes import DType, bfloat16, float32, float64, int64
from ..problems.gpu import Gpu
from .architectures import architecture_of
from .common.primitives import ceil_div

STAGE_BYTES = 128
"""The bytes of K in one pipeline stage, in either kernel family."""
BF16X3_COMPONENTS, _BF16X3_PRODUCTS = 3, 6
_INT32_RATE = 64


@dataclass(frozen=True)
class Arithmetic:
    """The types that a GEMM kernel multiplies, and how. On tensor cores, float32 that is not split means tf32."""

    a: DType
    b: DType
    on_tensor_cores: bool = True
    is_bf16x3: bool = False
    """Whether the operands are the BF16x3 splits of float32 ones: see bf16x3.cuh."""
    converts: bool = False
    """Whether operands are loaded as they are stored, and then widened, conjugated and split in registers."""

    def __str__(self) -> str:
        if self.is_bf16x3:
            return "float32_planes"  # stored tuning records have this in their kind
        if self.a is float32 and self.on_tensor_cores and not self.converts:
            return "tf32"
        return self.a.name if self.a is self.b else f"{self.a}_{self.b}"

    @property
    def accumulator(self) -> DType:
        return (self.b if self.b.is_complex else self.a).sum

    @property
    def splits_in_registers(self) -> bool:
        return self.converts and self.on_tensor_cores and self.a.real is float32

    @property
    def depth(self) -> int:
        """The elements of k in one pipeline stage."""
        return STAGE_BYTES // min(self.a.size, self.b.size)

    @property
    def accumulator_atom(self) -> str:
        return "F32" if self.accumulator is float32 else str(self.accumulator.atom)

    @property
    def accumulates_stepwise(self) -> bool:
        """Whether short runs of K are accumulated apart, which takes a second set of registers."""
        is_split = self.is_bf16x3 or self.splits_in_registers
        return is_split or self.a.is_float8 or not (self.on_tensor_cores or self.a.is_integer)

    @property
    def stages_per_step(self) -> int:
        """The pipeline stages of each operand in one step. A step is the unit in which K is split."""
        return BF16X3_COMPONENTS if self.is_bf16x3 else 1

    @property
    def products_per_step(self) -> int:
        return _BF16X3_PRODUCTS if self.is_bf16x3 else 1

    def steps(self, k: int) -> int:
        return ceil_div(k, self.depth * self.stages_per_step)

    def rate(self, gpu: Gpu) -> float:
        """Multiply-adds of loaded elements per SM and cycle, at best."""
        architecture, real = architecture_of(gpu), self.a.real
        if self.splits_in_registers:
            rate = architecture.tensor_rate / _BF16X3_PRODUCTS
        elif self.on_tensor_cores:
            rate = architecture.float64_rate if real is float64 else architecture.tensor_rate * 2 / real.size
        elif real.is_integer:
            rate = _INT32_RATE / (4 if real is int64 else 1)
        else:
            rate = architecture.float32_rate
        return rate / (1 + self.a.is_complex) / (1 + self.b.is_complex)


MULTIPLY_ADDS = Arithmetic(float32, float32, on_tensor_cores=False)
FLOAT64 = Arithmetic(float64, float64)
BF16X3 = Arithmetic(bfloat16, bfloat16, is_bf16x3=True)
