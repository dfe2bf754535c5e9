"""How an epilogue is divided between registers and stores. See collective_epilogue.cuh."""

from dataclasses import dataclass, replace

from ...problems.arrays import Operand
from ...problems.dtypes import DType
from ...problems.epilogue import Epilogue
from ..epilogue.epilogue import EpilogueType
from .demand import is_unrolled
from .resources import Resources

_CHEAP_ACTIVATIONS = ("relu", "leaky_relu", "residue")
"""The activations that are unrolled over a thread's accumulators. Any other would double the code and compile time."""

_IN_REGISTERS = ("bias", "scale_a", "scale_b")


def is_light(epilogue: Epilogue) -> bool:
    has_matrix = epilogue.c is not None or (epilogue.bias is not None and not epilogue.bias.is_vector)
    is_cheap = not epilogue.function or epilogue.function.name in _CHEAP_ACTIVATIONS or is_unrolled(epilogue)
    return not has_matrix and is_cheap and not epilogue.out.dtype.is_float8


def finishes_early(epilogue: Epilogue) -> bool:
    return is_light(epilogue) and not epilogue.adds_before_rounding


def _varies_along_columns(vector: Operand, transposed: bool) -> bool:
    """Whether a vector varies along a tile's columns. Any other is fetched by rows, which needs no shuffles."""
    return vector.strides[-2 if transposed else -1] != 0


@dataclass(frozen=True)
class CollectiveEpilogue:
    epilogue: EpilogueType
    """The epilogue without the terms that are applied in registers."""
    early: bool
    is_long: bool
    transposed: bool
    """Whether the tile's rows are adjacent in the output."""
    vectors: tuple[tuple[str, str], ...]
    """The terms that are applied in registers, each with its C++ type."""

    @classmethod
    def of(cls, epilogue: Epilogue, accumulator_type: DType, transposed: bool) -> "CollectiveEpilogue":
        """Divides an epilogue, given in memory order, between registers and stores."""
        vectors = {
            name: f"TileVector<Shape, {term.dtype.cpp}, {_varies_along_columns(term, transposed):d}, {transposed:d}>"
            for name, term in epilogue.terms.items()
            if name in _IN_REGISTERS and term.is_vector
        }
        rest = replace(epilogue, **dict.fromkeys(vectors))  # type: ignore[arg-type]
        flags = finishes_early(epilogue), epilogue.has_user_function, transposed
        return cls(EpilogueType.of(rest, accumulator_type), *flags, tuple(vectors.items()))

    @property
    def label(self) -> str:
        return "_".join(["t_" * self.transposed + self.epilogue.label, *dict(self.vectors)])

    def cpp(self, needs: Resources) -> str:
        if self.epilogue.partials:
            return f"ReducingEpilogue<Shape, Finish, {self.epilogue.partials.cpp}>"
        vectors = f"TileVectors<{', '.join(dict(self.vectors).get(name, 'Absent') for name in _IN_REGISTERS)}>"
        numbers = f"{self.early:d}, {self.is_long:d}, {self.transposed:d}, {needs.piece_columns}, {needs.held_pieces}"
        return f"CollectiveEpilogue<Shape, Order, Finish, {vectors}, {numbers}>"
