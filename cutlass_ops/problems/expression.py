"""An epilogue's function as a typed expression on real numbers, which every back end evaluates."""

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

UNNAMED = "function"


class Type(enum.IntEnum):
    """The type of a node. Where two meet, the later one wins, but for an integer and a real, which give float64."""

    BOOL = enum.auto()
    INT64 = enum.auto()
    REAL = enum.auto()
    """float32, or float64 if the epilogue computes in that."""
    FLOAT64 = enum.auto()


class Node(NamedTuple):
    """A leaf, a "cast", or an operation with the name that numpy or scipy.special gives it."""

    operation: str
    type: Type
    operands: tuple[int, ...] = ()
    """The numbers of earlier nodes."""
    source: Any = None
    """An "argument"'s number, a "number"'s slot among the call's scalars, or a "constant" as `float.hex` writes it."""
    part: str | None = None
    """For "acc" and "argument": "real" or "imag" if that is complex."""


@dataclass(frozen=True)
class Expression:
    nodes: tuple[Node, ...]
    results: tuple[int, ...]
    """The node of a real result, or those of a complex one's two parts."""
    name: str = UNNAMED
    """That of an activation, if it is one."""

    @property
    def is_complex(self) -> bool:
        return len(self.results) > 1

    @property
    def takes_complex(self) -> bool:
        return any(node.operation == "acc" and node.part for node in self.nodes)

    @functools.cached_property
    def numbers(self) -> tuple[int, ...]:
        """The slots of the call's scalars that it reads."""
        return tuple(sorted({node.source for node in self.nodes if node.operation == "number"}))

    def evaluate(self, compute: Callable[..., T]) -> list[T]:
        """The results, given `compute(node, *operands)`. A value is dropped after its last use, as it may be large."""
        last_uses = {operand: index for index, node in enumerate(self.nodes) for operand in node.operands}
        values: dict[int, T] = {}
        for index, node in enumerate(self.nodes):
            values[index] = compute(node, *(values[operand] for operand in node.operands))
            for operand in set(node.operands).difference(self.results):
                if last_uses[operand] == index:
                    del values[operand]
        return [values[result] for result in self.results]

    def after(self, first: "Expression") -> "Expression":
        """This expression of a real `acc`, applied to the result of another."""
        shift = len(first.nodes)
        moved = (
            Node("cast", node.type, first.results)
            if node.operation == "acc"
            else node._replace(operands=tuple(operand + shift for operand in node.operands))
            for node in self.nodes
        )
        return Expression((*first.nodes, *moved), tuple(result + shift for result in self.results))
