"""Breaks an einsum into steps of one or two operands. opt_einsum chooses their order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .subscripts import Subscripts, distinct, extents

MOST_OPERANDS = 64


class Step(NamedTuple):
    """It takes some operands from the list, and appends its result."""

    places: tuple[int, ...]
    subscripts: str


def _path(subscripts: Subscripts, shapes: Sequence[Sequence[int]], optimize: Any) -> Sequence[Sequence[int]]:
    count = len(shapes)
    if isinstance(optimize, tuple):  # numpy's paths start with their name
        path = optimize[optimize[:1] == ("einsum_path",) :]
        for places in path:
            if not (isinstance(places, tuple) and places and len(set(places) & set(range(count))) == len(places)):
                raise ValueError(f"optimize has the step {places!r}, but must pick among the {count} operands left")
            count -= len(places) - 1
        if count > 1:
            raise ValueError(f"optimize is a path that leaves {count} operands, and must leave one")
        return path
    if not isinstance(optimize, bool | str | None):
        raise TypeError(f"optimize is {optimize!r}; pass True, False, a name such as 'optimal', or a path")
    if not optimize or (count < 3 and optimize is True):
        return [range(count)]
    import opt_einsum  # only now, which keeps importing the package quick

    try:
        find = opt_einsum.paths.get_path_fn("auto" if optimize is True else optimize)
    except KeyError:
        raise ValueError(f"optimize is {optimize!r}; pass a name that opt_einsum knows, such as 'optimal'") from None
    if count < 3:
        return [range(count)]
    sizes = {label: max(1, extent) for label, extent in extents(subscripts, shapes).items()}
    return find([frozenset(labels) for labels in subscripts.inputs], frozenset(subscripts.output), sizes, None)


def steps_of(subscripts: Subscripts, shapes: Sequence[Sequence[int]], optimize: Any) -> list[Step]:
    """Checks an einsum's sizes, and lists its steps. An axis that only one operand has is summed before any product."""
    if len(shapes) > MOST_OPERANDS:
        raise ValueError(f"einsum was given {len(shapes)} operands, and the limit is {MOST_OPERANDS}")
    extents(subscripts, shapes)
    labels, left, steps = list(subscripts.inputs), list(range(len(shapes))), []

    def needed(taken: Sequence[int]) -> str:
        elsewhere = subscripts.output + "".join([labels[own] for own in left if own not in taken])
        return "".join([label for label in distinct("".join([labels[own] for own in taken])) if label in elsewhere])

    def add_step(taken: Sequence[int]) -> int:
        output = subscripts.output if len(taken) == len(left) else needed(taken)
        text = Subscripts(tuple([labels[own] for own in taken]), output).text
        steps.append(Step(tuple([left.index(own) for own in taken]), text))
        left[:] = [*[own for own in left if own not in taken], len(labels)]
        labels.append(output)
        return left[-1]

    if len(shapes) == 1:
        return [Step((0,), subscripts.text)]
    listed = [own if needed([own]) == distinct(labels[own]) else add_step([own]) for own in range(len(shapes))]
    for places in _path(subscripts, shapes, optimize):
        total, *others = [listed[place] for place in places]
        for other in others:
            total = add_step([total, other])
        listed = [*[own for place, own in enumerate(listed) if place not in places], total]
    return steps
