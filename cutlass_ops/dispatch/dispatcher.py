"""The way into every op. A call that was seen before costs one key, one dict hit and its launches."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from ..frontends.registry import frontend_of, is_traced
from .call import Call
from .call_keys import Key, key_of, plain
from .op import Arguments, Op, SparseMap

_MOST_BOUND_CALLS, _MOST_BOUND_LISTS = 1 << 13, 64


class Runnable(Protocol):
    """What serves a key: a BoundCall, or an integration's wrapper of one."""

    def run(
        self, arrays: Sequence[Any], addresses: list[int], scalars: tuple[complex, ...], stream: Any, kmap: Any
    ) -> Any:
        """The call's result. Returns None, having written nothing, if the call needs the full path."""


DispatchHook = Callable[[Call], tuple[Any, Runnable | None] | None]
"""Returns None to decline a call. Otherwise it returns the result, and what can serve the same key again, if any."""

hooks: dict[str, DispatchHook] = {}
"""Dispatch hooks, keyed by the name that a frontend gives as its `integration`. The package fills it."""

tracer_hooks: list[Callable[[Callable[..., Any], Arguments, Arguments], Any]] = []
"""Holds the function that torch.compile reads in place of a call. The package fills it."""

_bound: dict[Hashable, Runnable] = {}
_bound_lists = collections.deque[Hashable]()


class RecordedCall(NamedTuple):
    bound: Runnable
    addresses: list[int]
    """Of its inputs."""
    scalars: tuple[complex, ...]
    kmap: SparseMap | None
    result: Any


_recordings: dict[int, list[RecordedCall | None]] = {}


@contextlib.contextmanager
def recording() -> Iterator[list[RecordedCall | None]]:
    """Lists this thread's calls inside the block, with None for each that took the full path."""
    thread = threading.get_ident()
    outer, _recordings[thread] = _recordings.get(thread), []
    try:
        yield _recordings[thread]
    finally:
        calls = _recordings.pop(thread)
        if outer is not None:
            _recordings[thread] = outer
            outer += calls


def _record(recorded: RecordedCall | None) -> None:
    _recordings.get(threading.get_ident(), []).append(recorded)


def trace(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    """Hands a call to the tracer that is reading it."""
    return tracer_hooks[0](function, arrays, keywords)


class Interceptor:
    """Passed to an op as `stream`, it receives the call, which is then not run."""

    call: Call


def intercept(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Call:
    """The call that a public function makes of these arguments."""
    function(*arguments, **{**keywords, "stream": (interceptor := Interceptor())})
    return interceptor.call


def call(
    op: Op,
    arrays: Sequence[Any],
    options: tuple[Any, ...],
    scalars: tuple[complex, ...],
    stream: Any,
    kmap: SparseMap | None = None,
) -> Any:
    """Runs an op. Its arrays, options and scalars come in the orders that it declares."""
    if is_traced():
        return trace(op.function, op.array_arguments(arrays), op.keywords(plain(options), scalars, stream, kmap))
    if stream is not None and type(stream) is Interceptor:
        stream.call = Call(op, arrays, plain(options), scalars, None, kmap)
        return None
    key, addresses = key_of(arrays) if kmap is None else _key_with_map(op, arrays, kmap)
    try:
        bound: Runnable | None = _bound[op, options, key]
    except Exception:  # also for an option that cannot be hashed or compared
        bound = _find(op, arrays, options := plain(options), key)
    if bound is not None and (result := bound.run(arrays, addresses, scalars, stream, kmap)) is not None:
        if _recordings:
            _record(RecordedCall(bound, addresses[: len(arrays) - 1], scalars, kmap, result))
        return result
    _record(None)
    result, bound = _full_call(Call(op, arrays, options, scalars, stream, kmap), key)
    if key and bound:
        _remember(op, options, key, bound)
    return result


def _key_with_map(op: Op, arrays: Sequence[Any], kmap: SparseMap) -> tuple[Key | None, list[int]]:
    rows = [(slot, getattr(kmap, count)) for slot, count in op.mapped_slots]
    key, addresses = key_of(arrays, rows)
    # The tests for overlap with `out` need the true sizes.
    return key and (key, kmap.layouts, arrays[-1] is None or tuple(rows)), addresses


def _find(op: Op, arrays: Sequence[Any], options: tuple[Any, ...], key: Key | None) -> Runnable | None:
    """Looks again, with plain options. A call of new sizes is bound from what is known of like ones."""
    try:
        bound = _bound.get((op, options, key))
    except Exception:  # a bad option, which the full path explains
        return None
    if bound or not (key and (binding := _binding_of(op))):
        return bound
    if new := binding.bind(op, arrays, options, key):
        _remember(op, options, key, new)
    return new


@functools.lru_cache(256)
def _binding_of(op: Op) -> Any:
    """The module that binds an op's new sizes. A sparse call needs none, since its key leaves out its rows."""
    from . import list_calls, new_sizes  # only now, which keeps importing the package quick

    has_lists = op.listed_outputs is not None and not op.is_plain_product
    return list_calls if op.member else None if op.mapped_rows or has_lists else new_sizes


def _remember(op: Op, options: tuple[Any, ...], key: Key, bound: Runnable) -> None:
    if len(_bound) >= _MOST_BOUND_CALLS:
        _bound.clear()
    with contextlib.suppress(TypeError):  # an option that cannot be hashed
        _bound[op, options, key] = bound
        if op.member:  # their sizes may never repeat, and must not crowd out the other calls
            _bound_lists.append((op, options, key))
            if len(_bound_lists) > _MOST_BOUND_LISTS:
                _bound.pop(_bound_lists.popleft(), None)


def _full_call(call: Call, key: Key | None) -> tuple[Any, Runnable | None]:
    op = call.op
    given = ((name, array) for name, array in zip(op.arrays, call.arrays, strict=True) if array is not None)
    integrations = {frontend_of(array, name).integration for name, array in given}
    for name, hook in hooks.items():
        if name in integrations and (taken := hook(call)):
            return taken

    from . import execution, host_panels, stand_ins

    operands = call.operands()
    lowered = call.lower(operands.specs())
    if op.partition and not operands.buffers and not stand_ins.is_prefetching():
        result = host_panels.in_panels(operands, lowered, call.keywords())
        if result is not NotImplemented:
            return result, None
    result, bound = execution.execute(operands, lowered, call.scalars, call.stream)
    if bound and key and operands.buffers and (binding := _binding_of(op)):
        binding.learn(operands, call.options, key, bound)
    return result, bound
