"""The way into every op. A signature seen before costs one key, one dict hit and its launches."""

import threading
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from . import settings
from .frontends.registry import by_type, frontend_of
from .op import Lowered, Op
from .operands import Operands

if TYPE_CHECKING:
    from .warm import WarmCall
    from .warm_lists import WarmLists

_MOST_WARM_CALLS = 4096


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.warm_calls: dict[Hashable, WarmCall] = {}
        self.warm_lists: WarmLists | None = None


_thread = _PerThread()


class Intercepted(Exception):
    """Carries a checked and lowered call out of its op, instead of running it."""

    def __init__(self, operands: Operands, lowered: Lowered) -> None:
        self.operands, self.lowered = operands, lowered


INTERCEPT = object()
"""Passed as `stream`, it makes any op raise Intercepted."""


def call(op: Op, arrays: Sequence[Any], options: tuple[Any, ...], scalars: Sequence[complex], stream: Any) -> Any:
    """`options` are all other arguments that the choice of kernel depends on; `scalars` are those it does not."""
    key: Hashable | None
    addresses, facts = [], [op, options, settings.generation]
    try:
        for array in arrays:
            if array is None:
                addresses.append(0)
                facts.append(None)
            else:
                address, signature = by_type[type(array)].signature(array)
                addresses.append(address)
                facts += (signature, address % 16 if address else None)
        key = tuple(facts)
        warm = _thread.warm_calls.get(key)
    except Exception:  # a new type of array, or bad input, which the full path below explains
        key = warm = None
    if stream is INTERCEPT:
        operands = Operands(op, arrays)
        raise Intercepted(operands, op.lower(operands.specs(), *options))
    if warm is not None and (result := warm.run(arrays, addresses, scalars, stream)) is not None:
        return result
    result, warm = _full_call(op, arrays, options, scalars, stream)
    _remember(key, warm)
    return result


def _remember(key: Hashable | None, warm: "WarmCall | None") -> None:
    if warm is not None and key is not None:
        if len(_thread.warm_calls) >= _MOST_WARM_CALLS:
            del _thread.warm_calls[next(iter(_thread.warm_calls))]
        _thread.warm_calls[key] = warm


def call_with_rows(
    op: Op,
    arrays: Sequence[Any],
    rows: Sequence[int | None],
    facts: Hashable,
    options: tuple[Any, ...],
    scalars: Sequence[complex],
    stream: Any,
) -> Any:
    """As `call`, but it stays warm while the numbers of rows change.

    `rows` says how many each slot's matrix should have, or None if it is no such matrix. `facts` stand in
    for the options in the key, and leave those numbers out.
    """
    if stream is INTERCEPT:
        return call(op, arrays, options, scalars, stream)
    key: Hashable | None
    allocates = arrays[-1] is None  # otherwise the tests for overlap need the true sizes
    addresses, parts = [], [op, facts, settings.generation, allocates or tuple(rows)]
    try:
        for array, count in zip(arrays, rows, strict=True):
            if array is None:
                addresses.append(0)
                parts.append(None)
            else:
                address, signature = by_type[type(array)].signature(array)
                addresses.append(address)
                shape, *others = signature
                has_rows = count is not None and len(shape) == 2 and shape[0] == count
                parts += (shape[1] if has_rows else shape, *others, address % 16 if address else None)
        key = tuple(parts)
        warm = _thread.warm_calls.get(key)
    except Exception:  # as in `call`
        key = warm = None
    if warm is not None and (result := warm.run(arrays, addresses, scalars, stream, rows[-1])) is not None:
        return result
    result, warm = _full_call(op, arrays, options, scalars, stream)
    _remember(key, warm if warm and warm.serves_any_rows else None)
    return result


def _full_call(
    op: Op, arrays: Sequence[Any], options: tuple[Any, ...], scalars: Sequence[complex], stream: Any
) -> "tuple[Any, WarmCall | None]":
    given = {name: array for name, array in zip(op.arrays, arrays, strict=True) if array is not None}
    for frontend in dict.fromkeys(frontend_of(array, name) for name, array in given.items()):
        result = frontend.take_over(op.function, given, {**op.keywords(options, scalars), "stream": stream})
        if result is not NotImplemented:
            return result, None

    from .execution import execute  # only now, which keeps importing the package quick

    operands = Operands(op, arrays)
    return execute(operands, op.lower(operands.specs(), *options), scalars, stream)


def call_list(
    member_op: Op,
    op: Op,
    columns: Sequence[Sequence[Any] | None],
    options: tuple[Any, ...],
    scalars: Sequence[complex],
    stream: Any,
) -> Any:
    """`op` is `member_op` for many members. `columns` has their arrays for each of its slots, or None."""
    if _thread.warm_lists is None:
        from .warm_lists import WarmLists

        _thread.warm_lists = WarmLists()
    try:
        known = None if stream is INTERCEPT else _thread.warm_lists.look_up(member_op, columns, options)
    except Exception:  # as in `call`
        known = None
    if known and (results := known.run(member_op, columns[-1], scalars, stream)) is not None:
        return results

    arrays = [array for column in columns for array in column or [None] * len(op.output_slots)]
    if not (known and known.is_new):
        return call(op, arrays, options, scalars, stream)
    results, warm = _full_call(op, arrays, options, scalars, stream)
    if warm is not None:
        known.learn(warm)
    return results
