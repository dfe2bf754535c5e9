"""Turns a trace into a typed expression: first complex operations into real ones, and then each into its type."""

import functools
from collections.abc import Sequence
from typing import Any

from ...problems.dtypes import DType, bool_
from ...problems.epilogue import FIRST_NUMBER
from ...problems.expression import Expression, Node, Type
from . import ufuncs
from .tracing import Recording, Step, Tape, Trace, Traced

Arguments = tuple[DType | None, ...]
"""The dtype of each of epilogue_args, or None for a number."""

_OF_BOOLS = {"add": "logical_or", "maximum": "logical_or", "multiply": "logical_and", "minimum": "logical_and"}


def _type_of(dtype: DType) -> Type:
    """As in numpy, float32 holds the integers of up to 16 bits."""
    if dtype is bool_:
        return Type.BOOL
    if dtype.is_integer:
        return Type.INT64 if dtype.size > 2 else Type.REAL
    return Type.FLOAT64 if dtype.real.size > 4 else Type.REAL


def _real_operation(tape: Tape, name: str, *operands: Any) -> Any:
    step = tape.steps[tape.step_of(operands[0])]
    if name == "square" and step[0] == "hypot":  # abs(z) ** 2 needs no root
        x, y = (Traced(tape, own) for own in step[1:])
        return x * x + y * y
    return ufuncs.DERIVED[name](*operands) if name in ufuncs.DERIVED else tape.apply(name, *operands)


def _operation(tape: Tape, name: str, operands: Sequence[Any]) -> Any:
    """A complex value is a pair."""
    are_complex = [type(own) is tuple for own in operands]
    if name == "complex":
        return tuple(operands)
    if not any(are_complex):
        return _real_operation(tape, name, *operands)
    if name not in ufuncs.OF_COMPLEX:
        raise TypeError(f"epilogue applies {name} to a complex value; take abs, .real or .imag first")
    if name in ("multiply", "divide") and not are_complex[1]:
        return tuple(tape.apply(name, part, operands[1]) for part in operands[0])
    if name == "multiply" and not are_complex[0]:
        return _operation(tape, name, operands[::-1])
    pairs = (own if type(own) is tuple else (own, Traced(tape, tape.step_of(0))) for own in operands)
    return ufuncs.OF_COMPLEX[name](*(part for pair in pairs for part in pair))


def _in_real_steps(tape: Tape, trace: Trace, is_complex: bool, arguments: Arguments) -> list[int]:
    """Replays a trace on a tape, and returns the steps of its result. The tape's own numbers are constants."""

    def leaf(name: str, source: Any, kind: Type, has_parts: bool) -> Any:
        parts = [tape.record("leaf", Node(name, kind, (), source, part)) for part in (None, "real", "imag")]
        return tuple(parts[1:]) if has_parts else parts[0]

    values: list[Any] = []
    for name, *operands in trace:
        if name == "acc":
            value = leaf(name, None, Type.REAL, is_complex)
        elif name == "argument":
            *before, dtype = filter(None, arguments[: operands[0] + 1])
            value = leaf(name, len(before), _type_of(dtype), dtype.is_complex)
        elif name == "number":
            value = tape.record("scalar", FIRST_NUMBER + operands[0])
        else:
            value = _operation(tape, name, [values[own] for own in operands])
        values.append(value if type(value) is tuple else Traced(tape, tape.step_of(value)))
    return list(map(tape.step_of, values[-1] if type(values[-1]) is tuple else values[-1:]))


class _Typer:
    """Gives each step a node. As in numpy, a number takes the type of what it meets."""

    def __init__(self, tape: Tape) -> None:
        self._tape, self._nodes, self._of_steps = tape, dict[Node, int](), list[tuple[int, Type] | None]()
        for step in tape.steps:
            node = None if step[0] in ("number", "scalar") else self._node_of(step)
            self._of_steps.append(node and (self._added(node), node.type))

    def _added(self, node: Node) -> int:
        return self._nodes.setdefault(node, len(self._nodes))

    def _as(self, wanted: Type, step: int) -> int:
        if known := self._of_steps[step]:
            return known[0] if known[1] is wanted else self._added(Node("cast", wanted, known[:1]))
        name, place = self._tape.steps[step]
        leaf = ("number", place) if name == "scalar" else ("constant", self._tape.numbers[place].hex())
        index = self._added(Node(leaf[0], Type.FLOAT64 if wanted is Type.BOOL else wanted, (), leaf[1]))
        return self._added(Node("cast", wanted, (index,))) if wanted is Type.BOOL else index

    def _common(self, steps: Sequence[int], is_floating: bool = False) -> Type:
        known = [self._of_steps[step] for step in steps]
        types = {own[1] if own else Type.REAL for own in known} | ({Type.REAL} if is_floating else set())
        return Type.FLOAT64 if {Type.INT64, Type.REAL} <= types else max(types)

    def _node_of(self, step: Step) -> Node:
        name, *operands = step
        if name == "leaf":
            return operands[0]
        if name == "where":
            common = self._common(operands[1:])
            return Node(name, common, (self._as(Type.BOOL, operands[0]), *(self._as(common, x) for x in operands[1:])))
        common = self._common(operands, is_floating=name in ufuncs.FLOATING or name in ufuncs.TESTS)
        if name in ufuncs.BITWISE:
            if any(known and known[1] is not Type.BOOL for known in map(self._of_steps.__getitem__, operands)):
                raise TypeError(
                    f"epilogue applies {name} to a value that is no bool; put each comparison in parentheses, "
                    "as in (acc > 0) & (acc < 1)"
                )
            name = ufuncs.BITWISE[name]
        elif common is Type.BOOL and name in ufuncs.EXACT:
            name, common = _OF_BOOLS.get(name, name), Type.REAL
        common = Type.BOOL if name in ufuncs.LOGICAL else common
        result = Type.BOOL if name in ufuncs.COMPARISONS or name in ufuncs.TESTS else common
        return Node(name, result, tuple(self._as(common, own) for own in operands))

    def expression(self, steps: Sequence[int]) -> Expression:
        """With only the nodes that these results need."""
        results = [self._as(Type.REAL, step) for step in steps]
        nodes, needed = list(self._nodes), set(results)
        for index in reversed(range(len(nodes))):
            needed.update(nodes[index].operands if index in needed else ())
        places = {index: place for place, index in enumerate(sorted(needed))}
        kept = (nodes[index]._replace(operands=tuple(places[own] for own in nodes[index].operands)) for index in places)
        return Expression(tuple(kept), tuple(places[own] for own in results))


@functools.lru_cache(1024)
def typed(trace: Trace, is_complex: bool, arguments: Arguments) -> Expression:
    """A function's expression, for a real or a complex `acc`. Its arguments are numbered without the numbers."""
    results = _in_real_steps(tape := Tape(), trace, is_complex, arguments)
    return _Typer(tape).expression(results)


def with_constants(recording: Recording, name: str) -> Expression:
    """The expression of a function of a real `acc` alone, whose numbers never change."""
    expression = typed(recording.trace, False, ())
    nodes = (
        Node("constant", node.type, (), recording.numbers[node.source - FIRST_NUMBER].hex())
        if node.operation == "number"
        else node
        for node in expression.nodes
    )
    return Expression(tuple(nodes), expression.results, name)
