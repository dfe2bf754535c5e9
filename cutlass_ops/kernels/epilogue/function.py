"""The C++ of an epilogue's expression, and the packed arrays and numbers that it reads. See function.cuh.

The source holds only names from these tables and numbered variables, so no text of the user's reaches it.
"""

import itertools
import math
from collections.abc import Sequence
from ctypes import c_double, c_float
from typing import NamedTuple

from ...problems.arrays import Operand
from ...problems.dtypes import DType, float64
from ...problems.expression import Expression, Node, Type
from ...runtime.arguments import Argument, Scalar, Struct, joined, pack
from ..common.primitives import Folds, Strided, folding, is_vectorised, pack_folds, strided

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "logical_and": "&",
    "logical_or": "|",
    "logical_xor": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
SINGLE_INSTRUCTIONS = {
    **{name: f"{{}} {sign} {{}}" for name, sign in _INFIX.items()},
    "cast": "{}",
    "negative": "-{}",
    "logical_not": "!{}",
    "where": "{} ? {} : {}",
    "absolute": "::abs({})",
    "maximum": "ufunc::maximum({}, {})",
    "minimum": "ufunc::minimum({}, {})",
    "fma": "::fma({}, {}, {})",
}
_OUR_OWN = "divide", "sqrt", "expit", "remainder", "logaddexp", "residue"

_SOURCE = """struct Expression {{
  template <class Params> static CUTLASS_OPS_INLINE {result} apply({parameters}) {{
{statements}
  }}
}};
"""


class ArgumentParams(Struct):
    cpp_name = "cutlass_ops::ArgumentParams"
    _fields_ = (("array", Strided), ("folds", Folds))


class NumberParams(Struct):
    cpp_name = "cutlass_ops::NumberParams"
    _fields_ = (("wide", c_double * 2), ("narrow", c_float))


class ArgumentType(NamedTuple):
    dtype: DType
    by_line: bool
    by_position: bool
    is_vectorised: bool
    folding: str

    @classmethod
    def of(cls, array: Operand, width: int) -> "ArgumentType":
        by_line, by_position = (
            bool(array.strides[axis] or (array.folds and array.folded_axis == axis)) for axis in (-2, -1)
        )
        return cls(array.dtype, by_line, by_position, by_position and is_vectorised(array, width), folding(array))

    def cpp(self, index: int) -> str:
        flags = f"{self.by_line:d}, {self.by_position:d}, {self.is_vectorised:d}"
        return f"Argument<{index}, {self.dtype.cpp}, {flags}, {self.folding}>"


def _operation(name: str, operands: Sequence[str]) -> str:
    if name in SINGLE_INSTRUCTIONS:
        return SINGLE_INSTRUCTIONS[name].format(*operands)
    function = f"ufunc::{name}" if name in _OUR_OWN else "::" + name.replace("arc", "a").replace("power", "pow")
    return f"{function}({', '.join(operands)})"


class FunctionType(NamedTuple):
    """The compile-time description of an epilogue's function."""

    expression: Expression | None
    value: DType
    """That of `acc`."""
    arguments: tuple[ArgumentType, ...]

    @classmethod
    def of(
        cls, expression: Expression | None, value: DType, arguments: Sequence[Operand], width: int
    ) -> "FunctionType":
        return cls(expression, value, tuple(ArgumentType.of(own, width) for own in arguments))

    @property
    def cpp(self) -> str:
        if not self.expression:
            return "Function<Identity>"
        arguments = (own.cpp(index) for index, own in enumerate(self.arguments))
        return f"Function<{', '.join(('Expression', str(len(self.expression.numbers)), *arguments))}>"

    def _leaf(self, node: Node, kind: str) -> str:
        assert self.expression
        if node.operation == "constant":
            assert math.isfinite(float.fromhex(node.source))
            return repr(float.fromhex(node.source))
        if node.operation == "number":
            return f"params.numbers[{self.expression.numbers.index(node.source)}].template as<{kind}>()"
        name, dtype = (
            ("acc", self.value) if node.source is None else (f"a{node.source}", self.arguments[node.source].dtype)
        )
        return f"cast<{kind}>({name}{('.im' if node.part == 'imag' else '.re') * dtype.is_complex})"

    @property
    def definition(self) -> str:
        """The C++ of the expression, which `cpp` names."""
        if not (expression := self.expression):
            return ""
        real, numbers, lines = self.value.real.cpp, itertools.count(), list[str]()
        kinds = {Type.BOOL: "bool", Type.INT64: "int64_t", Type.REAL: real, Type.FLOAT64: "double"}

        def statement(node: Node, *operands: str) -> str:
            name, kind = f"v{next(numbers)}", kinds[node.type]
            lines.append(
                f"{kind} const {name} = {_operation(node.operation, operands) if operands else self._leaf(node, kind)};"
            )
            return name

        results = ", ".join(expression.evaluate(statement))
        lines.append(f"return {{{results}}};" if expression.is_complex else f"return {results};")
        arguments = (f"{own.dtype.cpp} a{index}" for index, own in enumerate(self.arguments))
        return _SOURCE.format(
            result=f"Complex<{real}>" if expression.is_complex else real,
            parameters=", ".join(("Params const& params", f"{self.value.cpp} acc", *arguments)),
            statements="\n".join(f"    {line}" for line in lines),
        )


def with_function(
    base: Argument, expression: Expression | None, value: DType, arguments: Sequence[Operand]
) -> Argument:
    """An epilogue's packed parameters, followed by those of its function, if that has any."""
    if not expression or not (arguments or expression.numbers):
        return base
    forms: dict[int, dict[str, Scalar]] = {slot: {} for slot in expression.numbers}
    for node in expression.nodes:
        if node.operation == "number":
            is_wide = node.type is Type.FLOAT64 or value.real is float64
            forms[node.source]["wide" if is_wide else "narrow"] = Scalar(node.source, is_wide)
    arrays = [pack(ArgumentParams, array=strided(own), folds=pack_folds(own.folds)) for own in arguments]
    numbers = [pack(NumberParams, **own) for own in forms.values()]
    return joined([base, *(arrays or [pack(ArgumentParams)]), *(numbers or [pack(NumberParams)])])
