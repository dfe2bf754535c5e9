"""Binds a list of products of new sizes without planning it, from what is known of each member.

One kernel serves all lists of a kind. Its table has an entry for each member, and is written anew for every call.
"""

import functools
import itertools
import operator
import struct
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..frontends.base import Allocator
from ..kernels.product_launches import SCHEDULE_ARGUMENT, ListLaunch
from ..kernels.scheduler.groups import MEMBER_ALIGNMENT
from ..planning.grouped.listed import can_share, oriented
from ..planning.grouped.member_layouts import kind_of, layouts_of
from ..problems.arrays import ArraySpec
from ..problems.groups import typical_sizes
from ..problems.jobs import Problem, Sizes
from ..runtime.arguments import Address, Argument, Scalar
from ..runtime.launch import Launcher
from .bound_call import BoundCall, LoadedPlan
from .call_keys import Key
from .device_context import DeviceContext
from .op import Op
from .operands import Operands
from .overlaps import Footprints, bounds_of, have_same_elements

_MOST_MEMBERS, _MOST_KINDS = 1 << 14, 256
_KIND = operator.attrgetter("kind")


@dataclass(frozen=True, eq=False, slots=True)
class _Member:
    problem: Problem
    sizes: Sizes
    traits: object
    """The same object for all members that a planner could tell apart only by size. None if it has no result."""
    result: ArraySpec
    allocator: Allocator
    bounds: bytes
    """The `bounds_of` its arrays."""
    c_is_like_out: bool


@functools.lru_cache(4096)
def _token(*_facts: Hashable) -> object:
    return object()


def _member(op: Op, arrays: Sequence[Any], options: tuple[Any, ...], context: DeviceContext) -> _Member | None:
    """Lowers one member. Returns None if any list that has it needs the full path."""
    try:
        specs = [place.spec if place else None for place in Operands(op, arrays).places]
        lowered = op.lower(specs, options, None)
    except (TypeError, ValueError):  # the full path names the member
        return None
    assert isinstance(lowered.problem, Problem)
    problem, (result,), c = oriented(lowered.problem), lowered.results, specs[op.arrays.index("c")]
    if 0 in result.shape:
        traits = None
    elif can_share(problem) and all(operand.element_alignment >= operand.dtype.size for operand in problem.inputs):
        traits = _token(kind_of(problem), layouts_of(problem))
    else:
        return None
    allocator = context.frontend.allocator(result, context.device.ordinal)
    c_is_like_out = c is not None and have_same_elements(c, result)
    return _Member(problem, problem.sizes, traits, result, allocator, bounds_of(specs).tobytes(), c_is_like_out)


def _with_scalars_only(argument: Argument) -> Argument:
    return replace(argument, patched=tuple(patch for patch in argument.patched if isinstance(patch[1], Scalar)))


class _TableKernel:
    """The kernel of one kind of list, which reads its members from a table among its arguments."""

    def __init__(self, first_call: BoundCall, launch: ListLaunch, member: _Member) -> None:
        self.plan, self._device = first_call.loaded.plan, first_call.context.device
        self._table, self._capacity = launch.table, launch.capacity
        self._entry_of = functools.lru_cache(_MOST_MEMBERS)(self._entry)
        blank = replace(launch, arguments=tuple(map(_with_scalars_only, launch.arguments)))
        self._launcher = Launcher([blank], self._device)
        self._header = launch.arguments[SCHEDULE_ARGUMENT].data[4:MEMBER_ALIGNMENT]
        self._words, self._slots = np.array([(at // 8, own.slot) for at, own in self._packed(member)[1]]).T

    def _packed(self, member: _Member) -> tuple[bytes, list[tuple[int, Address]]]:
        with self._device.active():
            entry = self._table.entry(member.problem).with_tensor_maps()
        return entry.data, [(at, patch) for at, patch in entry.patched if isinstance(patch, Address)]

    def _entry(self, member: _Member) -> bytes:
        """A member's entry, whose pointers hold only what must be added to the arrays' addresses."""
        data, pointers = self._packed(member)
        entry = bytearray(data)
        for at, pointer in pointers:
            struct.pack_into("q", entry, at, pointer.offset)
        return bytes(entry)

    def launcher(self, members: Sequence[_Member], working: list[int]) -> Any:
        """A BoundCall's `launch` for these members, of which those with the `working` numbers have a result."""
        table = b"".join([self._entry_of(members[index]) for index in working])
        entries = np.frombuffer(table, np.int64).reshape(len(working), -1)
        return functools.partial(self._launch, entries, self._slots * len(members) + np.array(working)[:, None])

    def _launch(
        self, entries: np.ndarray, slots: np.ndarray, addresses: list[int], scalars: tuple[complex, ...], stream: int
    ) -> None:
        entries = entries.copy()
        entries[:, self._words] += np.fromiter(addresses, np.int64, len(addresses))[slots]
        for start in range(0, len(entries), self._capacity):
            own = entries[start : start + self._capacity]
            schedule = struct.pack("i", len(own)) + self._header + own.tobytes()
            self._launcher.launch((), scalars, stream, (SCHEDULE_ARGUMENT, schedule))


class _KnownLists:
    """What is known of the lists that differ only in their lengths and in their members' layouts."""

    def __init__(self, context: DeviceContext) -> None:
        self.context, self.kernels = context, dict[Hashable, _TableKernel]()
        self._members: dict[Key, _Member | None] = {}

    def members(self, op: Op, arrays: Sequence[Any], options: tuple[Any, ...], key: Key) -> list[_Member] | None:
        assert op.member
        if len(self._members) > _MOST_MEMBERS:
            self._members = {}
        count, known = len(op.output_slots), self._members
        keys = list(zip(*_columns(op, key), strict=True))
        members: list[Any] = list(map(known.get, keys))
        for index in [index for index, member in enumerate(members) if member is None]:
            if keys[index] not in known:
                known[keys[index]] = _member(op.member, arrays[index::count], options, self.context)
            members[index] = known[keys[index]]
        return members if all(members) else None


_known: dict[Hashable, _KnownLists] = {}


def _columns(op: Op, key: Key) -> list[Key]:
    """The members' signatures, for each slot of the members' op."""
    count = len(op.output_slots)
    return [key[start : start + count] for start in range(0, len(op.arrays), count)]


def _without_layouts(op: Op, options: tuple[Any, ...], key: Key) -> Hashable:
    """The part of a list's key that decides its library and its GPU, and whether a dispatch hook takes it."""
    kinds = [frozenset(map(_KIND, filter(None, column))) for column in _columns(op, key)]
    return op.member, options, key[len(op.arrays) :], *kinds


def _kernel_key(members: Sequence[_Member]) -> Hashable:
    traits = [member.traits for member in members]
    sizes = [member.sizes for member in itertools.compress(members, traits)]
    return frozenset(filter(None, traits)), (sizes and typical_sizes(sizes)) or None


def _footprints(op: Op, arrays: Sequence[Any], members: Sequence[_Member]) -> Footprints | None:
    outputs, count = op.output_slots, len(members)
    if all(arrays[slot] is None for slot in outputs):
        return None
    bounds = np.frombuffer(b"".join([member.bounds for member in members]), np.int64).reshape(count, -1, 2)
    specs: list[ArraySpec | None] = [None] * outputs.start
    specs += [None if arrays[slot] is None else own.result for slot, own in zip(outputs, members, strict=True)]
    first_c = op.arrays.index("c[0]")
    twins = {first_c + index: outputs[index] for index, member in enumerate(members) if member.c_is_like_out}
    return Footprints(specs, outputs, twins, bounds.swapaxes(0, 1).reshape(-1, 2))


def bind(op: Op, arrays: Sequence[Any], options: tuple[Any, ...], key: Key) -> BoundCall | None:
    """Binds a list, if one of its kind has taken the full path before."""
    known = _known.get(_without_layouts(op, options, key))
    if not known or not (members := known.members(op, arrays, options, key)):
        return None
    if not (kernel := known.kernels.get(_kernel_key(members))):
        return None
    launch = kernel.launcher(members, [index for index, member in enumerate(members) if member.traits])
    results, allocators = [member.result for member in members], [member.allocator for member in members]
    loaded = LoadedPlan.of(kernel.plan, launch, known.context)
    return BoundCall(op, known.context, loaded, results, allocators, _footprints(op, arrays, members))


def learn(operands: Operands, options: tuple[Any, ...], key: Key, bound: BoundCall) -> None:
    """Notes the kernel of a list that has just taken the full path, if one kernel served all of it."""
    op, arrays = operands.op, operands.arrays
    first, *others = bound.loaded.plan.launches or [None]
    if bound.loaded.stand_in:
        return
    if not isinstance(first, ListLaunch) or any(getattr(other, "table", None) is not first.table for other in others):
        return
    if len(_known) >= _MOST_KINDS:
        _known.clear()
    known = _known.setdefault(_without_layouts(op, options, key), _KnownLists(bound.context))
    if members := known.members(op, arrays, options, key):
        if len(known.kernels) >= _MOST_KINDS:
            known.kernels.clear()
        working = next(member for member in members if member.traits)
        known.kernels[_kernel_key(members)] = _TableKernel(bound, first, working)
