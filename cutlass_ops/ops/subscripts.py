"""numpy's grammar of einsum subscripts. It is plain Python, so that torch.compile can read it."""

import numbers
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_FIRST_UNNAMED = 0x4E00
"""The code of the first label for an axis that the user has not named. No axis count runs out of letters from here."""


class Subscripts(NamedTuple):
    """One label for each axis of each operand, and of the result."""

    inputs: tuple[str, ...]
    output: str

    @property
    def text(self) -> str:
        return ",".join(self.inputs) + "->" + self.output

    @classmethod
    def of_text(cls, text: str) -> "Subscripts":
        inputs, _, output = text.partition("->")
        return cls(tuple(inputs.split(",")), output)


def unnamed(count: int, skipped: int = 0) -> str:
    """Labels that no user can write."""
    return "".join([chr(_FIRST_UNNAMED + skipped + index) for index in range(count)])


def distinct(labels: str) -> str:
    return "".join([label for index, label in enumerate(labels) if label not in labels[:index]])


def _term_of(sublist: Any) -> str:
    if not isinstance(sublist, list | tuple | range):
        raise TypeError(
            f"the subscripts are of type {type(sublist).__name__}; pass a string first, or a list after each operand"
        )
    for label in sublist:
        if label is not Ellipsis and not isinstance(label, numbers.Integral):
            raise TypeError(f"a subscript is {label!r}, and must be a whole number or ...")
        if label is not Ellipsis and not 0 <= int(label) < len(_LETTERS):
            raise ValueError(f"a subscript is {label}, and must lie between 0 and {len(_LETTERS) - 1}")
    return "".join(["..." if label is Ellipsis else _LETTERS[label] for label in sublist])


def from_sublists(arguments: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and the operands of einsum's other form: each operand is followed by a list of numbers."""
    if len(arguments) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    inputs = ",".join([_term_of(sublist) for sublist in arguments[1::2]])
    output = "->" + _term_of(arguments[-1]) if len(arguments) % 2 else ""
    return inputs + output, tuple(arguments[: len(arguments) // 2 * 2 : 2])


def _named_labels(term: str, owner: str) -> str:
    labels = term.replace("...", "", 1).replace(" ", "")
    for label in labels:
        if label not in _LETTERS:
            raise ValueError(f"the subscripts {term!r} of {owner} hold {label!r}; use letters, and at most one '...'")
    return labels


def _spelt_out(term: str, broadcast: str) -> str:
    return term.replace("...", broadcast).replace(" ", "")


def _output(term: str, inputs: str, broadcast: str) -> str:
    labels = _named_labels(term, "the result")
    for label in labels:
        if label not in inputs:
            raise ValueError(f"the result has the subscript {label!r}, which no operand has")
        if labels.count(label) > 1:
            raise ValueError(f"the result has the subscript {label!r} more than once")
    if broadcast and "..." not in term:
        raise ValueError(f"the operands' '...' stands for {len(broadcast)} axes, so the result needs '...' too")
    return _spelt_out(term, broadcast)


def parse(text: str, ranks: Sequence[int]) -> Subscripts:
    """Checks a user's subscripts against the operands' ranks, and spells out each ellipsis and the result."""
    given, arrow, output = text.partition("->")
    terms = given.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"the subscripts {text!r} are for {len(terms)} operands, but {len(ranks)} were passed")
    counts, named = [], ""
    for index, (term, rank) in enumerate(zip(terms, ranks, strict=True)):
        labels = _named_labels(term, f"operand {index}")
        if len(labels) > rank or (len(labels) < rank and "..." not in term):
            raise ValueError(f"operand {index} has {rank} axes, but its subscripts {term!r} name {len(labels)}")
        counts.append(rank - len(labels))
        named += labels
    broadcast = unnamed(max(counts))
    inputs = [_spelt_out(term, broadcast[len(broadcast) - own :]) for term, own in zip(terms, counts, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted([label for label in named if named.count(label) == 1]))
    return Subscripts(tuple(inputs), _output(output, named, broadcast))


def extents(subscripts: Subscripts, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    """The length of each label's axes. One of length 1 broadcasts, except along a diagonal."""
    found: dict[str, int] = {}
    owners: dict[str, int] = {}
    for index, (labels, shape) in enumerate(zip(subscripts.inputs, shapes, strict=True)):
        for label, extent in zip(labels, shape, strict=True):
            if extent != shape[labels.index(label)]:
                raise ValueError(
                    f"operand {index} has shape {tuple(shape)}, but its axes {label!r} make a diagonal, "
                    "and must be equally long"
                )
            if label not in found or found[label] == 1:
                found[label], owners[label] = extent, index
            elif extent != 1 and extent != found[label]:
                axes = f"the axes {label!r}" if label in _LETTERS else "the axes that broadcast"
                raise ValueError(
                    f"operand {owners[label]} has shape {tuple(shapes[owners[label]])} and operand {index} has shape "
                    f"{tuple(shape)}, but {axes} must be equally long: {found[label]} is not {extent}"
                )
    return found
