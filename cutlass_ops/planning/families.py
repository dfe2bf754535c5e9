"""All the kernel families for one product, offered to tuning as one space of choices."""

import contextlib
import heapq
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from .. import settings
from ..kernels.architectures import HOPPER
from ..kernels.arithmetic import MULTIPLY_ADDS, STAGE_BYTES, Arithmetic
from ..kernels.epilogue.epilogue import in_memory_order
from ..kernels.family import KernelFamily, Target
from ..kernels.program import Program
from ..kernels.scheduler.groups import is_grouped
from ..kernels.sm80.family import PortableFamily
from ..kernels.sm80.tile import suffix_in
from ..kernels.sm90.family import HopperFamily
from ..kernels.sm90.loaders import is_readable
from ..kernels.transform.bf16x3 import can_split
from ..kernels.transform.reduce import LARGEST_WORKSPACE, Workspace, add_reduction
from ..problems.dtypes import float32, float64
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes, TriangularProblem
from ..tuning.choice import Choice, ChoiceSpace, GeneralChoice
from ..tuning.fine_buckets import FineBuckets
from ..tuning.selector import rounded
from .bf16x3_family import Bf16x3Family, FamilyType
from .residue_family import ResidueFamily

_LONG_K = 128
"""From here on, BF16x3 is chosen on any GPU. Its error hardly shrinks with K, and that of multiply-adds does."""
_SHORTEST_K_ON_HOPPER = 16
"""Its tensor cores keep more bits than older ones."""


def _family_types(problem: Problem, gpu: Gpu) -> list[FamilyType]:
    """The kernel families that can compute a problem, the preferred one first."""
    if gpu.capability != HOPPER or problem.a.dtype is float64:  # wgmma has no float64
        return [PortableFamily]
    if not is_readable(problem.a, problem.precision) or not is_readable(problem.b.transposed, problem.precision):
        return [PortableFamily]
    return [PortableFamily, HopperFamily] if settings.forces_portable_family() else [HopperFamily, PortableFamily]


def _converting_arithmetics(problem: Problem) -> list[Arithmetic]:
    common = problem.operand_types[0]
    a, b = (common if own.dtype.is_complex else common.real for own in (problem.a, problem.b))
    on_tensor_cores, plain = (Arithmetic(a, b, own, converts=True) for own in (True, False))
    if common.is_integer:
        return [plain]
    if common.real is not float32:
        return [on_tensor_cores]
    needs_converting = problem.a.dtype is not float32 or problem.b.dtype is not float32
    return [on_tensor_cores] * (problem.precision != "fma") + [plain] * needs_converting


def can_convert(problem: Problem) -> bool:
    """Whether a product has converting tiles, which do in registers what would otherwise take a copy."""
    common, given = problem.operand_types[0], {problem.a.dtype, problem.b.dtype}
    if common.size == 1 or problem.updates or problem.a.picks or problem.b.picks:
        return False
    if common is float32 and given == {float32}:
        return problem.precision == "full"
    return common.is_integer or common.is_complex or given != {common}


class Families:
    """The kernel families for one product. It must have two batch axes, and a fusable epilogue.

    With `converts` they are the converting tiles. Otherwise it must be real, with operands of a type that has kernels.
    """

    def __init__(self, problem: Problem, gpu: Gpu, converts: bool = False) -> None:
        self.problem, self._gpu, self.sizes = problem, gpu, problem.sizes
        self._pinnable, self._unasked = self._offered(converts)
        self._is_triangle = isinstance(problem, TriangularProblem)
        self.kind = "triangle " * self._is_triangle + " or ".join(family.kind for family in self._unasked)
        self._unasked = [*self._unasked, *self._for_a_short_k()]
        a_by_rows, b_by_rows, out_by_rows = (not own.is_column_major for own in (problem.a, problem.b, problem.out))
        pitches = not (a_by_rows and out_by_rows), b_by_rows or out_by_rows, a_by_rows or not b_by_rows
        self.buckets: FineBuckets | None = FineBuckets(pitches, STAGE_BYTES // problem.operand_types[0].size)

    def _offered(self, converts: bool) -> tuple[Sequence[KernelFamily], Sequence[KernelFamily]]:
        """The families whose tiles can be pinned, and those that are chosen from unasked."""
        problem, gpu = self.problem, self._gpu
        if converts:
            families = [PortableFamily(problem, own, gpu) for own in _converting_arithmetics(problem)]
            return families, families
        types = _family_types(problem, gpu)
        if problem.a.dtype is not float32 or problem.precision == "tf32":
            pinnable = [new_family(problem, Arithmetic(*problem.operand_types), gpu) for new_family in types]
            return pinnable, pinnable[:1]
        plain = PortableFamily(problem, MULTIPLY_ADDS, gpu)
        may_split = problem.precision == "full" and can_split(problem.a) and can_split(problem.b)
        bf16x3_families = [Bf16x3Family(problem, new_family, gpu) for new_family in types if may_split]
        is_fused_on_hopper = problem.epilogue.has_user_function and gpu.capability == HOPPER
        shortest = _SHORTEST_K_ON_HOPPER if is_fused_on_hopper else _LONG_K
        return [*bf16x3_families, plain], [*bf16x3_families[: self.sizes.k >= shortest], plain]

    def _for_a_short_k(self) -> list[KernelFamily]:
        """BF16x3, if its copies are small. It has no part in the kind or the panels, which name a tuning record."""
        family = self._pinnable[0]
        if not isinstance(family, Bf16x3Family) or family in self._unasked or self._gpu.capability != HOPPER:
            return []
        return [family] if self.sizes.k >= _SHORTEST_K_ON_HOPPER and family.copy_bytes <= LARGEST_WORKSPACE else []

    def _owner(self, tile: str) -> KernelFamily:
        for family in self._pinnable:
            if family.suffix == suffix_in(tile):
                return family
        raise ValueError(
            f"tile {tile!r} cannot compute this problem in this dtype and precision on {self._gpu.name}; "
            f"use one that explain() reports, such as {next(self.ranked())[0].tile!r}"
        )

    def ranked_for(self, sizes: Sizes, tile: str | None, split_k: int | None) -> Iterator[tuple[Choice, float]]:
        families = self._unasked if tile is None else [self._owner(tile)]
        return heapq.merge(*(family.ranked(sizes, tile, split_k) for family in families), key=operator.itemgetter(1))

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        return self.ranked_for(rounded(self.sizes, self.buckets, None), tile, split_k)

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

    def _suited(self, choice: Choice) -> Choice:
        """A choice that was made for a like product, or else the model's tile for its arithmetic and split."""
        with contextlib.suppress(ValueError):
            return self.checked(choice)
        with contextlib.suppress(ValueError, StopIteration):
            sizes = rounded(self.sizes, self.buckets, None)
            return next(self._owner(choice.tile).ranked(sizes, None, choice.split_k))[0]
        return next(self.ranked(None, choice.split_k))[0]

    def _on_general_tile(self, choice: Choice) -> Choice:
        family = self._owner(choice.tile)
        for tile in family.general_tiles:
            with contextlib.suppress(ValueError):
                return family.checked(Choice(tile, choice.split_k))
        return choice

    def add(self, program: Program, choice: Choice) -> None:
        """Adds the launches for a choice, which may have been made for a like product."""
        is_general, choice = isinstance(choice, GeneralChoice), self._suited(choice)
        epilogue, accumulator_type = in_memory_order(self.problem.epilogue), self.problem.accumulator_type
        family, choice = self._owner(choice.tile), self._on_general_tile(choice) if is_general else choice
        splits = family.workspace_splits(choice)
        # A reduction compiles ten times as fast as a product, so a general product leaves the epilogue to one.
        is_unfused = is_general and not is_grouped(self.problem)
        is_triangle = self._is_triangle and not is_general
        if splits == 1 and not (is_unfused and math.prod(self.sizes[:3]) * accumulator_type.size <= LARGEST_WORKSPACE):
            family.add(program, choice, Target(epilogue, is_triangle=is_triangle))
            return
        workspace = Workspace.reserve(program, epilogue.out, accumulator_type, splits)
        family.add(
            program, choice, Target(workspace.partial(), splits, workspace.split_stride, is_triangle=is_triangle)
        )
        workspace = replace(workspace, slices_per_split=choice.split_k // splits)
        add_reduction(program, epilogue, accumulator_type, workspace)


class ResidueFamilies(Families):
    def _offered(self, converts: bool) -> tuple[Sequence[KernelFamily], Sequence[KernelFamily]]:
        has_wgmma = self._gpu.capability == HOPPER and not settings.forces_portable_family()
        families = [ResidueFamily(self.problem, HopperFamily if has_wgmma else PortableFamily, self._gpu)]
        return families, families


class ProductPlanner:
    """A planner whose choices are those of one product."""

    _converts, _families_type = False, Families

    def __init__(self, families: ChoiceSpace, prefix: str = "") -> None:
        self._families, self.kind, self.sizes = families, prefix + families.kind, families.sizes
        self.buckets = families.buckets

    def _add_products(self, program: Program, products: Iterable[Problem], choice: Choice) -> None:
        """Adds the launches of each product. As a rule the first is the one whose families were ranked."""
        for product in products:
            families = self._families
            if not (isinstance(families, Families) and families.problem == product):
                families = self._families_type(product, program.gpu, self._converts)
            families.add(program, choice)

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        return self._families.ranked(tile, split_k)

    def checked(self, choice: Choice) -> Choice:
        return self._families.checked(choice)

    def variants(self, choice: Choice) -> list[Choice]:
        return self._families.variants(choice)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return self._families.estimate(choices, sizes)
