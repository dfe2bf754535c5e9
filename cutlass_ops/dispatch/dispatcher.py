"""The way into every op. A signature seen before costs one key, one dict hit and its launches."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..frontends.registry import TRACER, frontend_of, is_traced
from .call_keys import Rows, key_of
from .op import Arguments, Lowered, Op
from .operands import Operands

if TYPE_CHECKING:
    from .warm_calls import WarmCall
    from .warm_lists import WarmLists

DispatchHook = Callable[[Callable[..., Any], Arguments, Arguments], Any]
"""Given a public function, its arrays and its other keywords, it returns the result, or NotImplemented."""

hooks: dict[str, DispatchHook] = {}
"""Dispatch hooks, keyed by the name that a frontend gives as its `integration`. The package fills it."""

Shortcut = Callable[[Sequence[Any], tuple[Any, ...], Sequence[complex], int | None], Any]
"""Does a hook's work for one signature, given a call's arrays, options and scalars, and its result's rows."""

shortcut_makers: dict[str, Callable[[Op, Sequence[Any], Arguments], Shortcut | None]] = {}
"""Builders of shortcuts, keyed by integration name. Each runs once for a call signature that its hook has taken."""

Varying = tuple[Hashable, Rows]
"""For a call that stays warm while its numbers of rows change: what stands for its options in the key, and the rows."""

_MOST_WARM_CALLS = 4096


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.warm_calls: dict[Hashable, WarmCall] = {}
        self.find_warm: Callable[[Hashable], WarmCall | RecordedCall | None] = self.warm_calls.get
        self.taken_calls: dict[Hashable, str] = {}
        self.shortcuts: dict[Hashable, Shortcut] = {}
        self.warm_lists: WarmLists | None = None


_thread = _PerThread()


class Intercepted(Exception):
    """Carries a call out of its op, instead of running it."""

    def __init__(self, op: Op, arrays: Sequence[Any], options: tuple[Any, ...]) -> None:
        self.op, self.arrays, self.options = op, arrays, options

    @functools.cached_property
    def operands(self) -> Operands:
        return Operands(self.op, self.arrays)

    @functools.cached_property
    def lowered(self) -> Lowered:
        return self.op.lower(self.operands.specs(), *self.options)


INTERCEPT = object()
"""Passed as `stream`, it makes any op raise Intercepted."""


def intercept(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Intercepted:
    try:
        function(*arguments, **{**keywords, "stream": INTERCEPT})
    except Intercepted as call:
        return call.with_traceback(None)  # its frames would hold the arrays until the next collection
    raise AssertionError(f"{function} did not go through the dispatcher")


class RecordedCall:
    """Stands in for a warm call, and notes what it is given."""

    def __init__(self, warm: "WarmCall") -> None:
        self.warm, self.new_result = warm, None

    def run(
        self,
        arrays: Sequence[Any],
        addresses: list[int],
        scalars: Sequence[complex],
        stream: Any,
        rows: int | None = None,
    ) -> Any:
        self.addresses, self.scalars, self.rows = tuple(addresses), scalars, rows
        result = self.warm.run(arrays, addresses, scalars, stream, rows)
        self.new_result = result if arrays[-1] is None else None
        return result


@contextlib.contextmanager
def recording() -> Iterator[list[RecordedCall | None]]:
    """This thread's calls inside the block, with None for each that was not warm."""
    calls, find = list[RecordedCall | None](), _thread.find_warm

    def find_and_note(key: Hashable) -> RecordedCall | None:
        calls.append(RecordedCall(warm) if (warm := _thread.warm_calls.get(key)) else None)
        return calls[-1]

    _thread.find_warm = find_and_note
    try:
        yield calls
    finally:
        _thread.find_warm = find


def trace(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    """For a call that `is_traced`."""
    return hooks[TRACER](function, arrays, keywords)


def call(
    op: Op,
    arrays: Sequence[Any],
    options: tuple[Any, ...],
    scalars: Sequence[complex],
    stream: Any,
    varying: Varying | None = None,
) -> Any:
    """Runs an op. `options` are the other arguments that the choice of kernel depends on; `scalars` are the rest."""
    if is_traced():
        return trace(op.function, *op.arguments(arrays, options, scalars, stream))
    if stream is INTERCEPT:
        raise Intercepted(op, arrays, options)
    if varying is None:
        result_rows, (key, addresses) = None, key_of((op, options), arrays)
    else:
        facts, rows = varying
        result_rows = rows[-1][0] if rows[-1] else None
        # The tests for overlap with `out` need the true sizes.
        key, addresses = key_of((op, facts, arrays[-1] is None or rows), arrays, rows)
    try:
        warm = _thread.find_warm(key)
    except Exception:  # an option that cannot be hashed or compared, which the full path explains
        key = warm = None
    if warm is not None and (result := warm.run(arrays, addresses, scalars, stream, result_rows)) is not None:
        return result
    if stream is None and (shortcut := _thread.shortcuts.get(key)):
        return shortcut(arrays, options, scalars, result_rows)
    result, learnt = _full_call(op, arrays, options, scalars, stream, key)
    if learnt and (varying is None or learnt.serves_any_rows):
        _remember(_thread.warm_calls, key, learnt)
    return result


def _remember(known: dict[Hashable, Any], key: Hashable | None, decision: Any) -> None:
    if decision is not None and key is not None:
        if len(known) >= _MOST_WARM_CALLS:
            del known[next(iter(known))]
        known[key] = decision


def _hooks_for(op: Op, arrays: Sequence[Any]) -> list[str]:
    given = ((name, array) for name, array in zip(op.arrays, arrays, strict=True) if array is not None)
    integrations = {frontend_of(array, name).integration for name, array in given}
    return [name for name in hooks if name in integrations]


def _full_call(
    op: Op, arrays: Sequence[Any], options: tuple[Any, ...], scalars: Sequence[complex], stream: Any, key: Hashable
) -> "tuple[Any, WarmCall | None]":
    known = _thread.taken_calls.get(key)
    for name in (known,) if known else _hooks_for(op, arrays):
        given, keywords = op.arguments(arrays, options, scalars, stream)
        if (result := hooks[name](op.function, given, keywords)) is not NotImplemented:
            if key and not known:
                _remember(_thread.taken_calls, key, name)
                if name in shortcut_makers:
                    _remember(_thread.shortcuts, key, shortcut_makers[name](op, arrays, keywords))
            return result, None

    from . import execution, host_panels  # only now, which keeps importing the package quick

    operands = Operands(op, arrays)
    lowered = op.lower(operands.specs(), *options)
    if op.partition_rule and not operands.buffers:
        _, keywords = op.arguments(arrays, options, scalars, stream)
        if (result := host_panels.in_panels(operands, lowered, keywords)) is not NotImplemented:
            return result, None
    return execution.execute(operands, lowered, scalars, stream)


def call_list(
    member_op: Op,
    list_op: Callable[[int], Op],
    columns: Sequence[Sequence[Any] | None],
    options: tuple[Any, ...],
    scalars: Sequence[complex],
    stream: Any,
) -> Any:
    """`list_op` gives `member_op` for that many members. `columns` has their arrays for each slot, or None."""
    if is_traced():
        return call(member_op, columns, options, scalars, stream)
    if _thread.warm_lists is None:
        from .warm_lists import WarmLists

        _thread.warm_lists = WarmLists()
    try:
        known = None if stream is INTERCEPT else _thread.warm_lists.look_up(member_op, columns, options)
    except Exception:  # as in `call`
        known = None
    if known and (results := known.run(member_op, columns[-1], scalars, stream)) is not None:
        return results

    op = list_op(len(columns[0] or ()))
    arrays = [array for column in columns for array in column or [None] * len(op.output_slots)]
    if not (known and known.is_new):
        return call(op, arrays, options, scalars, stream)
    results, warm = _full_call(op, arrays, options, scalars, stream, None)
    if warm is not None:
        known.learn(warm)
    return results
