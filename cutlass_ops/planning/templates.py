"""A plan that was built for symbolic sizes. It gives the plans of other sizes, without lowering or planning them."""

import dataclasses
import itertools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from ..problems.symbolic import Symbol, Tape
from ..runtime.arguments import Argument, SymbolicField
from ..runtime.launch import Kernel

_Value = TypeVar("_Value")
_Filler = Callable[[list[Any]], Any]
"""Makes a plain value from a formula's registers."""


def _argument_filler(argument: Argument, wanted: set[int]) -> _Filler | None:
    fields = [(at, patch) for at, patch in argument.patched if isinstance(patch, SymbolicField)]
    writes = [(struct.Struct(field.format).pack_into, at, field.value.register) for at, field in fields]
    patched = tuple(own for own in argument.patched if not isinstance(own[1], SymbolicField))
    if not (fill_patched := _filler(patched, wanted)) and not writes:
        return None
    wanted.update(register for _, _, register in writes)

    def fill(registers: list[Any]) -> Argument:
        data = bytearray(argument.data)
        for write, at, register in writes:
            write(data, at, registers[register])
        return Argument(bytes(data), fill_patched(registers) if fill_patched else patched)

    return fill


def _filler(value: Any, wanted: set[int]) -> _Filler | None:
    """The filler of a nest of tuples and dataclasses, or None if it has no symbol. Adds the registers that it reads."""
    if isinstance(value, Symbol):
        wanted.add(value.register)
        return operator.itemgetter(value.register)
    if isinstance(value, Argument):
        return _argument_filler(value, wanted)
    if isinstance(value, tuple):
        fillers = [(index, own) for index, part in enumerate(value) if (own := _filler(part, wanted))]
        make = getattr(value, "_make", tuple)

        def fill_tuple(registers: list[Any]) -> Any:
            parts = list(value)
            for index, own in fillers:
                parts[index] = own(registers)
            return make(parts)

        return fill_tuple if fillers else None
    if dataclasses.is_dataclass(value) and not isinstance(value, Kernel):
        named = [(name, own) for name, part in vars(value).items() if (own := _filler(part, wanted))]

        def fill_dataclass(registers: list[Any]) -> Any:
            (fields := vars(filled := object.__new__(type(value)))).update(vars(value))  # far quicker than `replace`
            for name, own in named:
                fields[name] = own(registers)
            return filled

        return fill_dataclass if named else None
    return None


def differences(first: Sequence[int], second: Sequence[int]) -> set[int]:
    return set(itertools.compress(itertools.count(), map(operator.ne, first, second)))


class Template(Generic[_Value]):
    """What a function returned for some numbers, of which those at the `varying` places were symbols."""

    def __init__(self, function: Callable[[list[Any]], _Value], numbers: Sequence[int], varying: set[int]) -> None:
        tape, wanted = Tape(numbers), set[int]()
        value = function([own if place in varying else int(own) for place, own in enumerate(tape.inputs)])
        self.varying, self._fill = varying, _filler(value, wanted) or (lambda _: value)
        self._formula, self._numbers = tape.formula(wanted), numbers

    def differs_only_where_it_varies(self, numbers: Sequence[int]) -> bool:
        return differences(numbers, self._numbers) <= self.varying

    def __call__(self, numbers: Sequence[int]) -> _Value | None:
        """What the function would return for other numbers, or None if it would decide anything differently."""
        try:
            return self._fill(registers) if (registers := self._formula.evaluate(numbers)) else None
        except struct.error:  # a field cannot hold its value
            return None
