"""The user's function as an op's lowering meets it: with the specs of its arrays, but no types yet."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ...problems import dtypes
from ...problems.arrays import ArraySpec, Operand
from ...problems.dtypes import DType
from ...problems.epilogue import Epilogue, Scalars
from ...problems.expression import Expression
from .. import checks
from .promotion import typed
from .tracing import Trace

ARGUMENTS = tuple(f"epilogue_args[{place}]" for place in range(8))


class UserFunction(NamedTuple):
    """A call's traced function and the specs of its arrays. The default stands for a call without one."""

    trace: Trace | None = None
    arguments: tuple[ArraySpec | None, ...] = ()
    """One for each of ARGUMENTS, whose slots come before that of `out`."""

    def slots(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return *names[:-1], *ARGUMENTS[: len(self.arguments)], names[-1]

    def _expression(self, trace: Trace, is_complex: bool) -> Expression:
        named = list(zip(ARGUMENTS, self.arguments, strict=True))
        for name, spec in named:
            if spec and spec.dtype == "uint64":
                raise TypeError(
                    f"{name} has dtype uint64, and an epilogue's integers are signed; {checks.cast(name, 'int64')}"
                )
        return typed(trace, is_complex, tuple(spec and checks.read_dtype(name, spec) for name, spec in named))

    def result_type(self, default: DType, terms: list[Operand | None], scalars: Scalars) -> DType:
        """The default dtype of a result, given that of the call without the function."""
        if not self.trace:
            return default
        is_complex = default.is_complex or _adds_imaginary_parts(terms, scalars)
        if self._expression(self.trace, is_complex).is_complex:
            return dtypes.narrowest_holding(default, dtypes.complex64)
        return default.real

    def applied(self, epilogue: Epilogue, product: DType, like_result: Callable[[str, ArraySpec], Operand]) -> Epilogue:
        """An epilogue, which may have an activation, followed by the function."""
        if not self.trace:
            return epilogue
        is_complex = product.is_complex or _adds_imaginary_parts([*epilogue.terms.values()], epilogue.scalars)
        if (activation := epilogue.function) and is_complex:
            raise ValueError(f"activation is {activation.name!r}, which is not defined for a complex product")
        expression = self._expression(self.trace, is_complex)

        def argument(name: str, spec: ArraySpec) -> Operand:
            try:
                return like_result(name, spec)
            except ValueError as error:
                raise ValueError(f"{error}; give it axes of length 1, as x[:, None] does for one value a row") from None

        arguments = (argument(name, spec) for name, spec in zip(ARGUMENTS, self.arguments, strict=True) if spec)
        function = expression.after(activation) if activation else expression
        return replace(epilogue, function=function, arguments=tuple(arguments))


NO_FUNCTION = UserFunction()


def _adds_imaginary_parts(terms: list[Operand | None], scalars: Scalars) -> bool:
    return scalars is Scalars.COMPLEX or any(own and own.dtype.is_complex for own in terms)
