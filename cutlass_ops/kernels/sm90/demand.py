"""Estimates the registers that the user's function and a reduction need, so that a Hopper tile leaves room for them."""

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
_MOST = 128
"""What the smallest tiles can spare. A function that needs more runs on those, and spills."""


def _temporaries(expression: Expression) -> int:
    numbers = (node for node in expression.nodes if node.operands and node.type is not Type.BOOL)
    calls = [node for node in numbers if node.operation not in SINGLE_INSTRUCTIONS]
    is_slow, is_wide = any(own.operation not in _QUICK for own in calls), any(own.type is Type.FLOAT64 for own in calls)
    return _SLOW_FUNCTION * is_slow + _FLOAT64 * is_wide


class Demand(NamedTuple):
    """A thread's registers for an epilogue, beyond those for a named activation."""

    fixed: int = 0
    per_32_columns: int = 0
    reduces: bool = False

    @classmethod
    def of(cls, epilogue: Epilogue) -> "Demand":
        if not (epilogue.function and epilogue.has_user_function):
            return cls()
        fixed, per_32_columns = _temporaries(epilogue.function), 0
        if partials := epilogue.partials:
            per_32_columns = fixed // 8  # keeps a long function off the widest tiles, where it is unrolled the most
            fixed += _ROWS * PartialsType.of(partials, epilogue.out.dtype).registers
        for argument in in_memory_order(epilogue).arguments:
            own, words = ArgumentType.of(argument, 1), ceil_div(argument.dtype.size, 4)
            if not partials:
                fixed += _HELD_OF_A_STORE * own.dtype.size // 4 if own.by_position else _ROWS * words
            elif own.by_line and own.by_position:
                fixed += _HELD_OF_A_MATRIX * words
            else:
                fixed, per_32_columns = fixed + _ROWS * words, per_32_columns + words * own.by_position
        return cls(fixed, per_32_columns, partials is not None)

    def in_tile_of(self, columns: int) -> int:
        return min(_MOST, self.fixed + self.per_32_columns * ceil_div(columns, 32))
