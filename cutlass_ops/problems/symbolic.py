"""Symbolic sizes, which record the arithmetic that is done with them, so that it can be replayed for other sizes.

A Symbol is no int, so code cannot learn anything of its value unnoticed. A comparison, or a conversion to an int, gives
a plain result and records a guard. A replay is valid only where every guard has the same result again.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

_Operation = Callable[[Any, Any], Any]


class _Step(NamedTuple):
    """Computes one register from two others."""

    operation: _Operation
    left: int
    right: int
    target: int


class Formula(NamedTuple):
    """What a tape has recorded. Its first registers are the inputs."""

    registers: list[Any]
    steps: list[tuple[_Operation, int, int, int]]
    guarded: Callable[[list[Any]], Any]
    expected: Any

    def evaluate(self, inputs: Sequence[int]) -> list[Any] | None:
        """All registers for other inputs, or None if a guard fails."""
        registers = [*inputs, *self.registers[len(inputs) :]]
        try:
            for operation, left, right, target in self.steps:
                registers[target] = operation(registers[left], registers[right])
        except (ZeroDivisionError, ValueError):  # past a guard that fails
            return None
        return registers if self.guarded(registers) == self.expected else None


class Tape:
    def __init__(self, inputs: Sequence[int]) -> None:
        self.registers: list[Any] = list(inputs)
        self.inputs = [Symbol(self, register) for register in range(len(inputs))]
        self._constants: dict[tuple[type, Any], int] = {}
        self._steps: dict[tuple[_Operation, int, int], _Step] = {}
        self._guards: set[int] = set()

    def _new_register(self, value: Any) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _register_of(self, number: Any) -> int:
        if type(number) is Symbol:
            return number.register
        if (key := (type(number), number)) not in self._constants:
            self._constants[key] = self._new_register(number)
        return self._constants[key]

    def apply(self, operation: _Operation, left: Any, right: Any) -> "Symbol":
        key = operation, self._register_of(left), self._register_of(right)
        if key not in self._steps:
            self._steps[key] = _Step(*key, self._new_register(operation(*(self.registers[own] for own in key[1:]))))
        return Symbol(self, self._steps[key].target)

    def guard(self, symbol: "Symbol") -> Any:
        """A symbol's value, on which all that follows may now depend."""
        self._guards.add(symbol.register)
        return self.registers[symbol.register]

    def formula(self, wanted: Iterable[int]) -> Formula:
        """The steps that the guards and the `wanted` registers need."""
        needed, steps = {*wanted, *self._guards}, []
        for step in reversed(self._steps.values()):
            if step.target in needed:
                needed |= {step.left, step.right}
                steps.append(tuple(step))
        guarded = operator.itemgetter(self._register_of(0), *self._guards)
        return Formula(self.registers, steps[::-1], guarded, guarded(self.registers))  # type: ignore[arg-type]


def _forward(operation: _Operation) -> Callable[["Symbol", Any], Any]:
    return lambda self, other: self.tape.apply(operation, self, other)


def _reflected(operation: _Operation) -> Callable[["Symbol", Any], Any]:
    return lambda self, other: self.tape.apply(operation, other, self)


def _comparison(operation: _Operation) -> Callable[["Symbol", Any], Any]:
    def compare(self: "Symbol", other: Any) -> Any:
        is_number = isinstance(other, Symbol | int | float)
        return self.tape.guard(self.tape.apply(operation, self, other)) if is_number else NotImplemented

    return compare


def _bit_length(number: int, _: int) -> int:
    return number.bit_length()


class Symbol:
    """A whole number on a tape. It has no hash, so that no cache keeps it."""

    __slots__ = "register", "tape"

    def __init__(self, tape: Tape, register: int) -> None:
        self.tape, self.register = tape, register

    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __floordiv__, __rfloordiv__ = _forward(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _forward(operator.mod), _reflected(operator.mod)
    __lshift__, __rlshift__ = _forward(operator.lshift), _reflected(operator.lshift)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __add__(self, other: Any) -> Any:
        return self if type(other) is int and other == 0 else self.tape.apply(operator.add, self, other)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Symbol | int):
            return NotImplemented
        if isinstance(other, int) and other in (0, 1):
            return self if other else 0
        return self.tape.apply(operator.mul, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def bit_length(self) -> Any:
        return self.tape.apply(_bit_length, self, 0)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return self.tape.guard(self)

    def __str__(self) -> str:
        return str(int(self))


def gcd(*numbers: Any) -> int:
    """As `math.gcd`, but a guard then holds only the result, and not the numbers themselves."""
    if Symbol not in map(type, numbers):
        return math.gcd(*numbers)
    tape = next(number.tape for number in numbers if type(number) is Symbol)
    return int(functools.reduce(functools.partial(tape.apply, math.gcd), numbers))


def starts(whole: int, length: int) -> list[int]:
    """As `range(0, whole, length)`, but a guard then holds only their number."""
    return [index * length for index in range(-(-whole // length))]
