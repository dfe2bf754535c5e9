"""The warm path for lists of products, whose sizes may change on every call.

Decisions are kept for each member's signature, and for each kind of list. A call only strings them together.
"""

import functools
import itertools
import struct
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import settings
from ..frontends.base import Allocator, NativeFrontend
from ..frontends.registry import frontend_of
from ..kernels.product_launches import SCHEDULE_ARGUMENT, ListLaunch
from ..kernels.scheduler.groups import MEMBER_ALIGNMENT
from ..planning.grouped.listed import can_share, oriented
from ..planning.grouped.member_layouts import kind_of, layouts_of
from ..problems.arrays import ArraySpec
from ..problems.groups import typical_sizes
from ..problems.jobs import Problem, Sizes
from ..runtime.arguments import Address, Argument, MappedTensor, PatchedArgument, Scalar
from ..runtime.launch import Launcher
from .op import Op
from .operands import Operands
from .overlaps import have_same_elements, overlapping, sharing_memory
from .warm_calls import DeviceContext, WarmCall

_MOST_MEMBERS, _MOST_LISTS = 1 << 14, 256
_ANY_ADDRESS = 1 << 12

Columns = Sequence[Sequence[Any] | None]
"""For each slot of the members' op, their arrays."""


@dataclass(frozen=True, eq=False, slots=True)
class _Member:
    problem: Problem
    sizes: Sizes
    traits: object
    """The same object for all members that a planner could tell apart only by size. None if it has no result."""
    result: ArraySpec
    new_result: Allocator
    spans: bytes
    """Start and stop for each slot, as 64-bit numbers."""
    c_is_like_out: bool


@functools.lru_cache(4096)
def _token(*_facts: Hashable) -> object:
    return object()


def _member(op: Op, arrays: list[Any], options: tuple[Any, ...]) -> _Member:
    """Raises for one that needs the full path, whatever the others are."""
    operands = Operands(op, arrays)
    frontend, device = operands.frontends[0], operands.device
    if not isinstance(frontend, NativeFrontend) or device is None or not operands.are_all_in_place_in(frontend):
        raise LookupError
    specs = [place.spec if place else None for place in operands.places]
    lowered = op.lower(specs, *options)
    assert isinstance(lowered.problem, Problem)
    problem, (result,), c = oriented(lowered.problem), lowered.results, specs[op.arrays.index("c")]
    if 0 in result.shape:
        traits = None
    elif can_share(problem) and all(operand.element_alignment >= operand.dtype.size for operand in problem.inputs):
        traits = _token(frontend, device, kind_of(problem), layouts_of(problem))
    else:
        raise LookupError
    spans = np.array([(spec.span.start, spec.span.stop) if spec else (0, 0) for spec in specs], np.int64).tobytes()
    is_like_out = c is not None and have_same_elements(c, result)
    return _Member(problem, problem.sizes, traits, result, frontend.allocator(result, device), spans, is_like_out)


def _address_in(patch: PatchedArgument) -> Address:
    address = patch.address if isinstance(patch, MappedTensor) else patch
    assert isinstance(address, Address), "a member has no scalars"
    return address


def _with_scalars_only(argument: Argument) -> Argument:
    return replace(argument, patched=tuple(patch for patch in argument.patched if isinstance(patch[1], Scalar)))


class _WarmList:
    """One kernel, whose table is written anew for every call."""

    def __init__(self, context: DeviceContext, launch: ListLaunch, lead: _Member) -> None:
        self.context, self._table = context, launch.table
        self._entry_of = functools.lru_cache(_MOST_MEMBERS)(self._entry)
        blank = replace(launch, arguments=tuple(map(_with_scalars_only, launch.arguments)))
        self._launcher = Launcher([blank], context.device, ())
        schedule, entry = self._launcher.packed(SCHEDULE_ARGUMENT), self._table.entry(lead.problem)
        self._count = np.frombuffer(schedule, np.int32, count=1)
        self._entries = np.frombuffer(schedule, np.int64, offset=MEMBER_ALIGNMENT).reshape(launch.capacity, -1)
        self._words, self._slots = np.array([(at // 8, _address_in(patch).slot) for at, patch in entry.patched]).T

    def _entry(self, member: _Member) -> bytes:
        """Its pointers hold only what must be added to the arrays' addresses."""
        entry = self._table.entry(member.problem)
        data = bytearray(entry.data)
        for offset, patch in entry.patched:
            if isinstance(patch, MappedTensor):
                with self.context.device.active():
                    encoded = patch.tensor_map.encode(_ANY_ADDRESS)
                data[offset : offset + len(encoded)] = encoded
            struct.pack_into("q", data, offset, _address_in(patch).offset)
        return bytes(data)

    def launch(self, members: list[_Member], addresses: np.ndarray, scalars: Sequence[complex]) -> None:
        entries = np.frombuffer(bytearray().join(map(self._entry_of, members)), np.int64).reshape(len(members), -1)
        entries[:, self._words] += addresses[:, self._slots]
        capacity, stream = len(self._entries), self.context.current_stream()
        for start in range(0, len(entries), capacity):
            own = entries[start : start + capacity]
            self._count[0], self._entries[: len(own)] = len(own), own
            self._launcher.launch((), scalars, stream)


class _Lineup:
    """All that follows from the members of a list, whatever their addresses."""

    def __init__(self, shared: Hashable, members: list[_Member]) -> None:
        self.members, self.allocators = members, [member.new_result for member in members]
        self.results = [member.result for member in members]
        self.spans = np.frombuffer(b"".join([own.spans for own in members]), np.int64).reshape(len(members), -1, 2)
        traits = [member.traits for member in members]
        self.working = list(itertools.compress(members, traits))
        self.rows: Any = np.flatnonzero(list(map(bool, traits))) if len(self.working) < len(members) else slice(None)
        self.kind = shared, frozenset(filter(None, traits)), typical_sizes([member.sizes for member in self.working])

    def overlaps(self, addresses: np.ndarray, c_slot: int) -> bool:
        members, ranges = self.members, self.spans + addresses[..., None]
        met = overlapping(ranges[:, :-1], ranges[:, -1])
        met[:, c_slot] &= (addresses[:, c_slot] != addresses[:, -1]) | [not member.c_is_like_out for member in members]
        return bool(met.any() or sharing_memory(addresses[:, -1], ranges[:, -1], self.results))


class ListCall:
    """A call whose members are all known."""

    def __init__(self, cache: "WarmLists", lineup: _Lineup, addresses: np.ndarray) -> None:
        self._lists, self._lineup, self._addresses = cache.lists, lineup, addresses
        self._key = lineup.kind, settings.generation

    @property
    def is_new(self) -> bool:
        return self._key not in self._lists

    def learn(self, warm: WarmCall) -> None:
        """From the full path, which has just run this call."""
        if len(self._lists) >= _MOST_LISTS:
            del self._lists[next(iter(self._lists))]
        first, *others = warm.plan.launches
        if isinstance(first, ListLaunch) and all(getattr(other, "table", None) is first.table for other in others):
            self._lists[self._key] = _WarmList(warm.context, first, self._lineup.working[0])
        else:
            self._lists[self._key] = None

    def run(self, op: Op, outs: Sequence[Any] | None, scalars: Sequence[complex], stream: Any) -> list[Any] | None:
        """Returns None, having done nothing, if the list needs the full path."""
        warm, lineup, addresses = self._lists.get(self._key), self._lineup, self._addresses
        if warm is None:
            return None
        if stream is not None and not warm.context.is_on(stream):
            return warm.context.run_on(stream, lambda: self.run(op, outs, scalars, None), outs or ())
        if outs is None:
            outs, addresses[:, -1] = warm.context.frontend.allocate_all(lineup.allocators, warm.context.device.ordinal)
        elif lineup.overlaps(addresses, op.arrays.index("c")):
            return None
        else:
            for out in outs:
                warm.context.frontend.before_write(out, "out")
        warm.launch(lineup.working, addresses[lineup.rows], scalars)
        return list(outs)


class WarmLists:
    """It belongs to one thread."""

    def __init__(self) -> None:
        self.lists: dict[Hashable, _WarmList | None] = {}
        self._members: dict[Hashable, dict[Hashable, _Member]] = {}
        self._last: tuple[object, _Lineup] | None = None

    def look_up(self, op: Op, columns: Columns, options: tuple[Any, ...]) -> ListCall:
        """`op` is that of one member. Raises for a list that needs the full path, bad input included."""
        given = {slot: column for slot, column in enumerate(columns) if column is not None}
        frontend, addresses = frontend_of(given[0][0], "a"), np.zeros((len(given[0]), len(columns)), np.int64)
        facts: list[Sequence[Hashable]] = []
        storage_ends = np.zeros_like(addresses)
        for slot, column in given.items():
            own, signatures, storage_ends[:, slot] = frontend.signatures(column)
            addresses[:, slot] = own
            facts += *signatures, [address & 15 if address else None for address in own]
        shared = op, options, frontend, tuple(given)
        if self._last is None or self._last[0] != (shared, facts):  # comparing is quicker than hashing
            members = self._members_of(shared, facts, lambda i: _member(op, [x and x[i] for x in columns], options))
            self._last = (shared, facts), _Lineup(shared, members)
        reaches = self._last[1].spans[..., 1]
        if ((addresses + reaches > storage_ends) & (reaches > 0)).any():
            raise LookupError
        return ListCall(self, self._last[1], addresses)

    def _members_of(
        self, shared: Hashable, facts: list[Sequence[Hashable]], new_member: Callable[[int], _Member]
    ) -> list[_Member]:
        if sum(map(len, self._members.values())) > _MOST_MEMBERS:
            self._members.clear()
        known, keys = self._members.setdefault(shared, {}), list(zip(*facts, strict=True))
        members: list[Any] = list(map(known.get, keys))
        for index in [index for index, member in enumerate(members) if member is None]:
            if keys[index] not in known:
                known[keys[index]] = new_member(index)
            members[index] = known[keys[index]]
        return members
