"""What a kernel family must offer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ..problem import Epilogue, Gpu, Operand, Problem
from ..runtime.arguments import Argument
from ..runtime.launch import Kernel, Launch
from ..tuning.choice import Choice, ChoiceSpace
from .arithmetic import Arithmetic
from .common.epilogue import bytes_moved, pack_epilogue
from .program import Program


class Product(NamedTuple):
    """What a method is made for."""

    problem: Problem
    arithmetic: Arithmetic
    gpu: Gpu


@dataclass(frozen=True)
class Target:
    """Where a product kernel puts its sums: through the problem's epilogue, or into the workspace of split-K."""

    epilogue: Epilogue
    """In memory order."""
    splits: int = 1
    split_stride: int = 0
    gate: Argument | None = None
    """With one, the GPU decides whether the kernel works at all."""

    def stands_by(self, arithmetic: Arithmetic) -> bool:
        """Whether a kernel works only if the planes do not suffice, and so as a rule does nothing."""
        return self.gate is not None and not arithmetic.of_planes


class Method(ChoiceSpace, Protocol):
    """One family's tiles, in one arithmetic, for a product that one launch can compute."""

    suffix: str
    """What sets the names of its tiles apart."""

    def workspace_splits(self, choice: Choice) -> int:
        """How many partial products go through the workspace. 1 for none."""

    def readable_factors(self, program: Program) -> tuple[Operand, Operand]:
        """a [.., m, k] and b [.., n, k], after adding the most copies that any tile needs."""

    def add(self, program: Program, choice: Choice, target: Target) -> None:
        """Add the launches, copies included."""


def product_launch(
    kernel: Kernel, loaders: Sequence[Argument], schedule: tuple[int, Argument], target: Target, product: Product
) -> Launch:
    """Every family's kernels take their arguments in this order."""
    (blocks, order), (problem, arithmetic, gpu) = schedule, product
    epilogue = pack_epilogue(target.epilogue, arithmetic.sum, target.split_stride)
    arguments = (*loaders, order, epilogue, *filter(None, [target.gate]))
    if target.stands_by(arithmetic):
        return Launch(kernel, blocks, arguments)
    written = bytes_moved(target.epilogue) if target.splits == 1 else 0
    return Launch(
        kernel,
        blocks,
        arguments,
        flops=2 * math.prod(problem.sizes) // arithmetic.stages_per_step,
        bytes_moved=problem.a.distinct_bytes + problem.b.distinct_bytes + written,
        peak_flops=2 * arithmetic.rate(gpu) / arithmetic.products_per_step * gpu.sm_count * gpu.clock_hz,
    )
