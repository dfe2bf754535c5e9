"""Estimates the registers that the user's function and a reduction need, so that a Hopper tile leaves room for them."""

import math
from typing import NamedTuple

from ...problems.epilogue import Epilogue
from ...problems.expression import Expression, Type
from ..common.primitives import ceil_div
from ..epilogue.epilogue import in_memory_order
from ..epilogue.function import SINGLE_INSTRUCTIONS, ArgumentType
from ..reduction.partials import PartialsType

_QUICK = "divide", "sqrt", "expit", "exp", "exp2", "floor", "ceil", "trunc", "rint", "copysign", "fmax", "fmin"
_SLOW_FUNCTION, _FLOAT64 = 24, 24
_ROWS, _HELD_OF_A_STORE, _HELD_OF_A_MATRIX = 2, 16, 8
"""A thread's rows, and the elements of an argument that it holds while it stores, and while it reduces."""
_QUICK_INSTRUCTIONS, _MOST_UNROLLED_INSTRUCTIONS, _MOST_UNROLLED_ARGUMENTS = 10, 32, 4
_MOST = 128
"""What the smallest tiles can spare. A function that needs more runs on those, and spills."""


def _temporaries(expression: Expression) -> int:
    numbers = (node for node in expression.nodes if node.operands and node.type is not Type.BOOL)
    calls = [node for node in numbers if node.operation not in SINGLE_INSTRUCTIONS]
    is_slow, is_wide = any(own.operation not in _QUICK for own in calls), any(own.type is Type.FLOAT64 for own in calls)
    return _SLOW_FUNCTION * is_slow + _FLOAT64 * is_wide


def _instructions(expression: Expression) -> float:
    """About how many an element takes, or inf if some operation is slow or wider than float32."""
    costs = dict.fromkeys(SINGLE_INSTRUCTIONS, 1) | dict.fromkeys(_QUICK, _QUICK_INSTRUCTIONS)
    if any(node.type in (Type.INT64, Type.FLOAT64) for node in expression.nodes):
        return math.inf
    return sum(costs.get(node.operation, math.inf) for node in expression.nodes if node.operands)


def is_unrolled(epilogue: Epilogue) -> bool:
    """Whether the user's function is short enough to repeat for each accumulator, and reads only a few vectors."""
    if not (epilogue.function and epilogue.has_user_function) or len(epilogue.arguments) > _MOST_UNROLLED_ARGUMENTS:
        return False
    types = (ArgumentType.of(own, 1) for own in epilogue.arguments)
    has_matrix = any(own.by_line and own.by_position for own in types)
    return not has_matrix and _instructions(epilogue.function) <= _MOST_UNROLLED_INSTRUCTIONS


class Demand(NamedTuple):
    """A thread's registers for an epilogue, beyond those for a named activation."""

    fixed: int = 0
    per_32_columns: int = 0
    reduces: bool = False
    instructions: float = 0
    """For each element, if the function is applied in registers and its results are stored."""

    @classmethod
    def of(cls, epilogue: Epilogue, finishes_early: bool) -> "Demand":
        if not (epilogue.function and epilogue.has_user_function):
            return cls()
        fixed, per_32_columns = _temporaries(epilogue.function), 0
        if partials := epilogue.partials:
            per_32_columns = fixed // 8  # keeps a long function off the widest tiles, where it is unrolled the most
            fixed += _ROWS * PartialsType.of(partials, epilogue.out.dtype).registers
        for argument in in_memory_order(epilogue).arguments:
            own, words = ArgumentType.of(argument, 1), ceil_div(argument.dtype.size, 4)
            if not partials and finishes_early:
                fixed, per_32_columns = fixed + 2 * _ROWS * words, per_32_columns + words  # whichever way it is tiled
            elif not partials:
                fixed += _HELD_OF_A_STORE * own.dtype.size // 4 if own.by_position else _ROWS * words
            elif own.by_line and own.by_position:
                fixed += _HELD_OF_A_MATRIX * words
            else:
                fixed, per_32_columns = fixed + _ROWS * words, per_32_columns + words * own.by_position
        instructions = _instructions(epilogue.function) if finishes_early and not partials else 0
        return cls(fixed, per_32_columns, partials is not None, instructions)

    def in_tile_of(self, columns: int) -> int:
        return min(_MOST, self.fixed + self.per_32_columns * ceil_div(columns, 32))
