"""float32 at full precision on a family's bfloat16 tensor cores, with multiply-adds standing by."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..kernels.arithmetic import BF16X3, MULTIPLY_ADDS, Arithmetic
from ..kernels.family import KernelFamily, Target
from ..kernels.gather.im2col import Im2col
from ..kernels.gather.mapped_rows import MappedRows
from ..kernels.program import Program
from ..kernels.scheduler.groups import is_grouped
from ..kernels.sm80.family import PortableFamily
from ..kernels.transform import bf16x3
from ..problems.arrays import Operand
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes
from ..tuning.choice import Choice

FamilyType = Callable[[Problem, Arithmetic, Gpu], KernelFamily]

_STANDBY_TILE, _REDUCING_STANDBY_TILE = "64x32_fma", "64x64_fma"
"""The fallback kernel's tile. One serves all sizes, so that it is compiled once."""
_LAUNCHES_MICROSECONDS = 7.5
"""The launch overhead of the two kernels that split the operands, and of the one that stands by."""


def _share_to_split(operand: Operand) -> float:
    """The share of an operand that is split: of im2col only the image, and of mapped rows only the features."""
    if isinstance(operand, MappedRows):
        return math.prod(operand.features.shape) / math.prod(operand.shape)
    return math.prod(operand.tensor.shape) / math.prod(operand.shape[1:]) if isinstance(operand, Im2col) else 1


class Bf16x3Family:
    def __init__(self, problem: Problem, family: FamilyType, gpu: Gpu) -> None:
        self._problem, self._family, self._gpu = problem, family, gpu
        self._is_gram = problem.is_gram
        rehearsal = Program(gpu)
        self._products = self._on_components(*bf16x3.split(rehearsal, problem.a, problem.b.transposed))
        self.copy_bytes = rehearsal.scratch_bytes
        self.kind, self.suffix = self._products.kind, self._products.suffix
        self.general_tiles = self._products.general_tiles

    def _on_components(self, a: bf16x3.SplitOperand, b: bf16x3.SplitOperand) -> KernelFamily:
        return self._family(replace(self._problem, a=a.operand, b=b.operand.transposed), BF16X3, self._gpu)

    def _falls_back_by_bands(self) -> bool:
        """Whether a tile's lines are the operands' own, and it can be stored twice. Any matrix may be the output."""
        problem, epilogue = self._problem, self._problem.epilogue  # not the target's, or bits would vary by tile
        has_own_lines = type(problem.a) is type(problem.b) is Operand and not is_grouped(problem)
        overwrites = not (epilogue.adds or epilogue.partials or epilogue.out.picks)
        return (
            has_own_lines
            and overwrites
            and all(own.distinct_bytes < epilogue.out.distinct_bytes for own in epilogue.inputs)
        )

    def _bf16x3_split_microseconds(self, sizes: Sizes) -> float:
        lines = sizes.m * _share_to_split(self._problem.a)
        if not self._is_gram:
            lines += sizes.n * _share_to_split(self._problem.b)
        moved = sizes.batch * lines * (4 * sizes.k + 2 * bf16x3.split_depth(sizes.k))
        return _LAUNCHES_MICROSECONDS + 1.1e6 * moved / self._gpu.bytes_per_second

    def ranked(self, sizes: Sizes, tile: str | None, split_k: int | None) -> Iterator[tuple[Choice, float]]:
        overhead, of_components = self._bf16x3_split_microseconds(sizes), sizes._replace(k=bf16x3.split_depth(sizes.k))
        return ((choice, time + overhead) for choice, time in self._products.ranked(of_components, tile, split_k))

    def checked(self, choice: Choice) -> Choice:
        return self._products.checked(choice)

    def variants(self, choice: Choice) -> list[Choice]:
        return self._products.variants(choice)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        products = self._products.estimate(choices, sizes._replace(k=bf16x3.split_depth(sizes.k)))
        return products + self._bf16x3_split_microseconds(sizes)

    def workspace_splits(self, choice: Choice) -> int:
        return self._products.workspace_splits(choice)

    def add_most_copies(self, program: Program) -> None:
        bf16x3.split(program, self._problem.a, self._problem.b.transposed)

    def add(self, program: Program, choice: Choice, target: Target) -> None:
        a, b = bf16x3.split(program, self._problem.a, self._problem.b.transposed)
        lines, positions = (b, a) if self._problem.out.is_column_major else (a, b)
        gate = bf16x3.gate(lines, positions, self._problem.sizes.k, self._falls_back_by_bands())
        self._on_components(a, b).add(program, choice, replace(target, gate=gate))
        # It fills the same workspace, so the reduction need not know which of the two ran.
        standby = PortableFamily(self._problem, MULTIPLY_ADDS, self._gpu)
        tile = _REDUCING_STANDBY_TILE if target.epilogue.partials else _STANDBY_TILE
        standby.add(program, Choice(tile, choice.split_k), replace(target, gate=gate.for_standby()))
