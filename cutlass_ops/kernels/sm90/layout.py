"""What, besides sizes, decides which tiles can compute a problem and how fast."""

import math
from dataclasses import dataclass

from ...problems.arrays import Operand
from ...problems.dtypes import DType, float32
from ...problems.jobs import Problem, TriangularProblem
from ..arithmetic import Arithmetic
from ..epilogue.epilogue import has_folds, in_memory_order
from ..gather.im2col import Im2col
from ..gather.mapped_rows import MappedRows
from ..scheduler.groups import ListedProblem, is_grouped
from .collective_epilogue import finishes_early, is_light
from .demand import Demand
from .loaders import Access, Form
from .resources import Resources, Traits, resources
from .tile import Tile


def _stored_share(operand: Operand) -> float:
    if isinstance(operand, MappedRows):
        return 1 / operand.indices.lines
    if not isinstance(operand, Im2col):
        return 1
    return math.prod(min(1, axis.window.stride / axis.taps) for axis in operand.axes)


@dataclass(frozen=True)
class Layout:
    arithmetic: Arithmetic
    a: Access
    b: Access
    output: DType
    out_column_major: bool
    out_vector_bytes: int
    is_light: bool
    finishes_early: bool
    scaled: bool
    folded: bool
    scattered: bool
    adds: bool
    grouped: bool
    listed: bool
    is_triangle: bool
    stored_shares: tuple[float, float]
    """The share of each operand that is in memory. An im2col matrix repeats its pixels."""
    demand: Demand

    @classmethod
    def of(cls, problem: Problem, arithmetic: Arithmetic) -> "Layout":
        return cls(
            arithmetic,
            Access.of(problem.a),
            Access.of(problem.b.transposed),
            problem.out.dtype,
            problem.out.is_column_major,
            in_memory_order(problem.epilogue).out.vector_bytes,
            is_light(problem.epilogue),
            finishes_early(problem.epilogue),
            bool(problem.epilogue.scale_a or problem.epilogue.scale_b),
            has_folds(problem.epilogue),
            bool(problem.out.picks),
            problem.epilogue.adds,
            is_grouped(problem),
            isinstance(problem, ListedProblem),
            isinstance(problem, TriangularProblem),
            (_stored_share(problem.a), _stored_share(problem.b)),
            Demand.of(problem.epilogue, finishes_early(problem.epilogue)),
        )

    def __str__(self) -> str:
        def described(access: Access) -> str:
            trouble = f"/{access.word_bytes or 'copied'}" if access.obstacle or access.word_bytes else ""
            return access.label + trouble

        out = f"{self.output}/{'column' if self.out_column_major else 'row'}/{self.out_vector_bytes}"
        epilogue = ("light" if self.is_light else "heavy") + " scaled" * self.scaled + " folded" * self.folded
        epilogue += " scattered" * self.scattered + " added" * self.adds
        return f"{self.arithmetic} a={described(self.a)} b={described(self.b)} out={out} {epilogue}"

    @property
    def can_read_in_place(self) -> bool:
        return bool(self.a.word_bytes or self.b.word_bytes) and not (self.a.form or self.b.form)

    def most_splits(self, k: int) -> int:
        return 1 if self.grouped or self.demand.reduces else self.arithmetic.steps(k)

    def operands(self, tile: Tile) -> tuple[Access, Access]:
        """The operands that a tile's rows and its columns come from."""
        return (self.b, self.a) if tile.swapped else (self.a, self.b)

    def traits(self, tile: Tile, uses_workspace: bool) -> Traits:
        finish = (True, float32.size, False) if uses_workspace else (self.finishes_early, self.output.size, self.scaled)
        rows, columns = self.operands(tile)
        word_bytes = rows.word_by_threads(tile.in_place), columns.word_by_threads(tile.in_place)
        return Traits(
            columns.k_major,
            word_bytes,
            *finish,
            self.arithmetic,
            uneven=self.grouped or ((self.folded or self.scattered) and not uses_workspace),
            gathers_columns=columns.is_gathered,
            maps_rows=rows.form is Form.MAPPED and rows.k_major,
            has_panels_of_taps=columns.form is Form.IM2COL and not columns.k_major,
            demand=Demand() if uses_workspace else self.demand,
        )

    def resources(self, tile: Tile, uses_workspace: bool) -> Resources:
        """A tile's resources in this layout. Raises ValueError with the reason if it cannot be built."""
        if self.grouped and (tile.swapped or not tile.is_persistent):
            raise ValueError("groups take no tile that is swapped, or has a cluster of more than two blocks")
        if self.demand.reduces and uses_workspace:
            raise ValueError("a tile that reduces takes all of k")
        if self.a.form is Form.MAPPED and tile.cluster_k > 1:
            raise ValueError("a sparse convolution is not split inside a cluster")
        if self.listed and (self.a.is_copied(tile.in_place) or self.b.is_copied(tile.in_place)):
            raise ValueError("a list's misaligned operands are read where they lie, by tiles that end in _inplace")
        return resources(tile, self.traits(tile, uses_workspace))
