"""All the kernel families for one product, offered to tuning as one space of choices."""

import functools
import heapq
import operator
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .. import settings
from ..kernels.architectures import HOPPER
from ..kernels.arithmetic import MULTIPLY_ADDS, Arithmetic
from ..kernels.epilogue.epilogue import in_memory_order
from ..kernels.family import KernelFamily, Target
from ..kernels.program import Program
from ..kernels.sm80.family import PortableFamily
from ..kernels.sm80.tile import SUFFIXES
from ..kernels.sm90.family import HopperFamily
from ..kernels.sm90.loaders import is_readable
from ..kernels.transform.bf16x3 import can_split
from ..kernels.transform.reduce import Workspace, add_reduction
from ..problems.dtypes import float32, float64
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes
from ..tuning.choice import Choice, ChoiceSpace
from .bf16x3_family import Bf16x3Family, FamilyType

_SHORTEST_K_FOR_BF16X3 = 128
"""The shortest K at which BF16x3 is chosen. Its error hardly shrinks with K, and that of multiply-adds does."""


def _family_types(problem: Problem, gpu: Gpu) -> list[FamilyType]:
    """The kernel families that can compute a problem, the preferred one first."""
    if gpu.capability != HOPPER or problem.a.dtype is float64:  # wgmma has no float64
        return [PortableFamily]
    if not is_readable(problem.a, problem.precision) or not is_readable(problem.b.transposed, problem.precision):
        return [PortableFamily]
    return [PortableFamily, HopperFamily] if settings.forces_portable_family() else [HopperFamily, PortableFamily]


class Families:
    """The kernel families for one product.

    It must be real, with two batch axes, operands of a type that has kernels, and a fusable epilogue.
    """

    def __init__(self, problem: Problem, gpu: Gpu) -> None:
        self.problem, self._gpu, self.sizes = problem, gpu, problem.sizes
        types, is_float32 = _family_types(problem, gpu), problem.a.dtype is float32
        self._pinnable: list[KernelFamily]
        if not is_float32 or problem.precision == "tf32":
            self._pinnable = [new_family(problem, Arithmetic(*problem.operand_types), gpu) for new_family in types]
            self._unasked = self._pinnable[:1]
        else:
            plain = PortableFamily(problem, MULTIPLY_ADDS, gpu)
            may_split = problem.precision == "full" and can_split(problem.a) and can_split(problem.b)
            bf16x3_families = [Bf16x3Family(problem, new_family, gpu) for new_family in types if may_split]
            self._pinnable = [*bf16x3_families, plain]
            self._unasked = [*bf16x3_families[: self.sizes.k >= _SHORTEST_K_FOR_BF16X3], plain]
        self.kind = " or ".join(family.kind for family in self._unasked)

    def _owner(self, tile: str) -> KernelFamily:
        suffix = next(filter(tile.endswith, SUFFIXES), "")
        for family in self._pinnable:
            if family.suffix == suffix:
                return family
        raise ValueError(
            f"tile {tile!r} cannot compute this problem in this dtype and precision on {self._gpu.name}; "
            f"use one that explain() reports, such as {self.favourite.tile!r}"
        )

    @functools.cached_property
    def favourite(self) -> Choice:
        return next(self.ranked())[0]

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        families = self._unasked if tile is None else [self._owner(tile)]
        return heapq.merge(*(family.ranked(tile, split_k) for family in families), key=operator.itemgetter(1))

    def checked(self, choice: Choice) -> Choice:
        return self._owner(choice.tile).checked(choice)

    def variants(self, choice: Choice) -> list[Choice]:
        return self._owner(choice.tile).variants(choice)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        owners, times = [self._owner(choice.tile) for choice in choices], np.empty(len(choices))
        for family in set(owners):
            own = [index for index, owner in enumerate(owners) if owner is family]
            times[own] = family.estimate([choices[index] for index in own], sizes)
        return times

    def add_most_copies(self, program: Program) -> None:
        self._unasked[0].add_most_copies(program)

    def add(self, program: Program, choice: Choice) -> None:
        """Adds the launches for a choice made for a like product. If it does not suit this one, the model chooses."""
        try:
            choice = self.checked(choice)
        except ValueError:
            choice = self.favourite
        family, epilogue = self._owner(choice.tile), in_memory_order(self.problem.epilogue)
        splits, accumulator_type = family.workspace_splits(choice), self.problem.accumulator_type
        if splits == 1:
            family.add(program, choice, Target(epilogue))
            return
        workspace = Workspace.reserve(program, epilogue.out, accumulator_type, splits)
        family.add(program, choice, Target(workspace.partial(), splits, workspace.split_stride))
        add_reduction(program, epilogue, accumulator_type, workspace)


class ProductPlanner:
    """A planner whose choices are those of one product."""

    def __init__(self, families: ChoiceSpace, prefix: str = "") -> None:
        self._families, self.kind, self.sizes = families, prefix + families.kind, families.sizes

    def _add_products(self, program: Program, products: Iterable[Problem], choice: Choice) -> None:
        """Adds the launches of each product. As a rule the first is the one whose families were ranked."""
        for product in products:
            families = self._families
            if not (isinstance(families, Families) and families.problem == product):
                families = Families(product, program.gpu)
            families.add(program, choice)

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        return self._families.ranked(tile, split_k)

    def checked(self, choice: Choice) -> Choice:
        return self._families.checked(choice)

    def variants(self, choice: Choice) -> list[Choice]:
        return self._families.variants(choice)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return self._families.estimate(choices, sizes)
