"""An addition of many blocks into many matrices, as plain data."""

from dataclasses import dataclass

from . import dtypes
from .arrays import Operand
from .jobs import Job, Sizes


def matrix_count(stacks: tuple[Operand, ...]) -> int:
    return sum(stack.shape[0] for stack in stacks)


@dataclass(frozen=True)
class BlockUpdate(Job):
    """weights[weight_indices[i]][rows[i]:, columns[i]:] += alpha * blocks[i], for each block that lies inside.

    Weights and blocks are stacks [matrix, line, position]: a single one, or one for each matrix.
    """

    weights: tuple[Operand, ...]
    blocks: tuple[Operand, ...]
    weight_indices: Operand
    rows: Operand
    columns: Operand

    @property
    def sizes(self) -> Sizes:
        """The sizes of the largest block. Nothing is multiplied."""
        lines, positions = (max((stack.shape[axis] for stack in self.blocks), default=0) for axis in (-2, -1))
        return Sizes(matrix_count(self.blocks), lines, positions, 0)

    @property
    def value_type(self) -> dtypes.DType:
        """The dtype that a block is scaled in."""
        return dtypes.narrowest_holding(self.weights[0].dtype.sum, self.blocks[0].dtype)

    @property
    def indices(self) -> tuple[Operand, Operand, Operand]:
        return self.weight_indices, self.rows, self.columns

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return *self.blocks, *self.indices

    @property
    def outputs(self) -> tuple[Operand, ...]:
        return self.weights

    @property
    def updates(self) -> bool:
        return True
