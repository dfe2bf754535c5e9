"""Runs the user's function on stand-ins for its arrays, and records its operations. This is on the warm path."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...problems import dtypes
from .ufuncs import SUPPORTED

MOST_STEPS, MOST_NUMBERS = 512, 64
_FIRST_INEXACT = 2**53

Step = tuple[Any, ...]
"""An operation's name, and the numbers of the steps that are its operands. The leaves are ("acc",),
("argument", its place in epilogue_args) and ("number", its place among the numbers)."""
Trace = tuple[Step, ...]
"""The structure of a function. The last step is its result."""

_WHAT_TO_WRITE = "write numpy's operators and elementwise ufuncs, np.where or np.clip"


class Recording(NamedTuple):
    """A traced function. An op takes it in place of the function itself."""

    trace: Trace
    numbers: tuple[float, ...]


def is_number(value: Any) -> bool:
    if isinstance(value, np.generic | np.ndarray):
        return value.ndim == 0 and value.dtype.name in dtypes.BY_NAME
    return isinstance(value, int | float | complex)


class Tape:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.numbers: list[float] = []

    def record(self, *step: Any) -> "Traced":
        self.steps.append(step)
        return Traced(self, len(self.steps) - 1)

    def step_of(self, value: Any) -> int:
        """Equal numbers stay apart, so that the structure does not depend on their values."""
        if type(value) is Traced and value._tape is self:
            return value._step
        if type(value) not in (int, float):
            if not is_number(value):
                is_array = type(value) is not Traced and hasattr(value, "shape")
                kind = "an array that it was not given" if is_array else f"a {type(value).__name__} from outside"
                raise TypeError(f"epilogue uses {kind}; it may use numbers, and the arrays in epilogue_args")
            if np.iscomplexobj(value):
                return self.apply("complex", float(value.real), float(value.imag))._step
        if isinstance(value, int | np.integer) and abs(int(value)) >= _FIRST_INEXACT:
            raise ValueError(
                "epilogue uses an integer of 2^53 or more, and its numbers are floats; write it as a float, "
                "or pass it in an int64 array of one element"
            )
        self.numbers.append(float(value))
        return self.record("number", len(self.numbers) - 1)._step

    def apply(self, name: str, *operands: Any) -> "Traced":
        if name == "power" and is_number(operands[1]) and operands[1] == 2:
            name, operands = "square", operands[:1]
        return self.record(name, *map(self.step_of, operands))


class _UserTape(Tape):
    def record(self, *step: Any) -> "Traced":
        if len(self.steps) >= MOST_STEPS or len(self.numbers) > MOST_NUMBERS:
            raise ValueError(
                f"epilogue has more than {MOST_STEPS} operations or {MOST_NUMBERS} numbers; "
                "apply the rest to the call's result"
            )
        return super().record(*step)


def _unary(name: str) -> Callable[["Traced"], "Traced"]:
    return lambda self: self._tape.apply(name, self)


def _binary(name: str) -> Callable[["Traced", Any], Any]:
    return lambda self, other: self._tape.apply(name, self, other)


def _operators(name: str) -> tuple[Callable[["Traced", Any], Any], ...]:
    """An operator, its reflection, and its form in place."""

    def in_place(self: "Traced", other: Any) -> "Traced":
        self._step = self._tape.apply(name, self, other)._step
        return self

    return _binary(name), lambda self, other: self._tape.apply(name, other, self), in_place


def _refusal(what: str, remedy: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"epilogue {what}; {remedy}")

    return refuse


class Traced:
    """What the function gets in place of `acc` and of each array. It stands for one element."""

    __slots__ = "_step", "_tape"

    def __init__(self, tape: Tape, step: int) -> None:
        self._tape, self._step = tape, step

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")
    __neg__, __pos__, __abs__, __invert__ = map(_unary, ("negative", "positive", "absolute", "invert"))
    conj = conjugate = _unary("conjugate")
    real, imag = property(_unary("real")), property(_unary("imag"))

    __bool__ = _refusal(
        "branches on the data, with if, and, or, not, max or min",
        "write np.where(condition, x, y), & | ~, np.maximum or np.minimum",
    )
    __float__ = __int__ = __index__ = __complex__ = __round__ = _refusal(
        "takes the data as a Python number, as math's functions do", "write numpy's, such as np.exp"
    )
    __array__ = _refusal("makes an array of the data", _WHAT_TO_WRITE)
    __getitem__ = __setitem__ = __len__ = __iter__ = _refusal(
        "indexes the data, but sees one element at a time",
        "shape each array before it goes into epilogue_args, as in norms[:, None], and write np.where for a mask",
    )

    def clip(self, min: Any = None, max: Any = None) -> "Traced":
        return _clip(self, min, max)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"epilogue uses .{name}, which is not supported; {_WHAT_TO_WRITE}, and reduce= for a sum")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> "Traced":
        name = ufunc.__name__
        if name not in SUPPORTED or method != "__call__":
            _refuse(name if method == "__call__" else f"{name}.{method}")
        if keywords:
            raise TypeError(f"epilogue calls {name} with {next(iter(keywords))}=; leave that out, and use its result")
        return self._tape.apply(name, *operands)

    def __array_function__(self, function: Any, _: Any, operands: Sequence[Any], keywords: Any) -> "Traced":
        if function is np.clip and len(operands) <= 3 and keywords.keys() <= {"a_min", "a_max", "min", "max"}:
            return _clip(*operands, **{name.removeprefix("a_"): bound for name, bound in keywords.items()})
        if keywords or len(operands) != _FUNCTIONS.get(function):
            _refuse(function.__name__)
        return self._tape.apply(function.__name__, *operands)

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any) -> NoReturn:
        raise TypeError(
            f"epilogue calls torch's {function.__name__}, or uses a tensor that it was not given; {_WHAT_TO_WRITE}, "
            "and pass tensors in epilogue_args"
        )


_FUNCTIONS = {np.where: 3, np.real: 1, np.imag: 1, np.angle: 1, np.round: 1}


def _refuse(name: str) -> NoReturn:
    raise TypeError(
        f"epilogue calls {name}, which is not supported in this form; {_WHAT_TO_WRITE}, and reduce= for a sum"
    )


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def apply(name: str, first: Traced, *others: Any) -> Traced:
    """An operation that numpy lacks."""
    return first._tape.apply(name, first, *others)


def record(function: Callable[..., Any], arguments: Sequence[Any]) -> Recording:
    """Traces `function(acc, *arguments)`. It gets the numbers among them as they are."""
    tape = _UserTape()
    inputs = [own if is_number(own) else tape.record("argument", place) for place, own in enumerate(arguments)]
    result = function(tape.record("acc"), *inputs)
    if type(result) is not Traced and not is_number(result):
        raise TypeError(f"epilogue returned a {type(result).__name__}; return one value that it computes from acc")
    if (step := tape.step_of(result)) != len(tape.steps) - 1:
        tape.steps.append(("positive", step))
    return Recording(tuple(tape.steps), tuple(tape.numbers))
