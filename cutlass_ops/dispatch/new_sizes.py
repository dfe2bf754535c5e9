"""Binds a call of new sizes from a template, if a call in the same fine bucket has taken the full path.

A template is made only once sizes are seen to vary, so a job whose sizes are fixed never pays for one.
"""

import collections
import functools
import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..planning.plan import Plan
from ..planning.planners import has_product, planner_for
from ..planning.templates import Template, differences
from ..problems.arrays import ArraySpec
from ..problems.jobs import Sizes
from ..runtime.launch import Launcher
from ..tuning import selector, store
from ..tuning.fine_buckets import largest_near
from ..tuning.hints import Hint
from ..tuning.records import gpu_key
from ..tuning.selector import Selection
from .bound_call import BoundCall, LoadedPlan
from .call_keys import Key
from .device_context import DeviceContext
from .op import Op
from .operands import Operands

_MOST_KEYS, _MOST_TEMPLATES_OF_A_CHOICE, _MOST_TEMPLATES_TRIED = 1 << 13, 32, 8


class _Planned(NamedTuple):
    sizes: Sizes
    hint: Hint | None
    plan: Plan
    results: tuple[ArraySpec, ...]

    @property
    def bucket(self) -> Sizes:
        return selector.rounded(self.sizes, self.plan.buckets, self.hint)


@dataclass(eq=False)
class _Binder:
    template: Template[_Planned]
    context: DeviceContext
    buckets: dict[Sizes, frozenset[Sizes]] = field(default_factory=dict)
    """Those that the selector gave this template's choice, each with the sizes in it that were tuned themselves."""


@dataclass
class _Neighbours:
    """What is known of the calls whose shapes are near each other."""

    first_numbers: list[int]
    binders: collections.deque[_Binder] = field(default_factory=lambda: collections.deque(maxlen=_MOST_TEMPLATES_TRIED))


_neighbours: dict[Hashable, _Neighbours] = {}
_by_choice: dict[Hashable, dict[Selection, list[_Binder]]] = {}
"""For each key without its sizes."""


def _taken_apart(op: Op, options: tuple[Any, ...], key: Key) -> tuple[Hashable, Hashable, list[int]]:
    """A call's key without its sizes, its rounded shapes, and all numbers of its shapes and strides."""
    signatures, shapes, numbers = key[: len(op.arrays)], list[int](), list[int]()
    for own in filter(None, signatures):
        shapes += map(largest_near, own.shape)
        numbers += (*own.shape, *own.byte_strides)
    rest = op, options, *[own and own.without_sizes for own in signatures], key[len(op.arrays) :]
    return rest, tuple(shapes), numbers


def _planned(
    bound: BoundCall, options: tuple[Any, ...], specs: Sequence[ArraySpec | None], numbers: list[Any]
) -> _Planned:
    """Lowers a bound call again with other numbers for its shapes and strides, and builds the same choice."""
    remaining, selection = iter(numbers), bound.loaded.plan.selection
    assert selection

    def resized(spec: ArraySpec) -> ArraySpec:
        shape, strides = (tuple(itertools.islice(remaining, len(spec.shape))) for _ in range(2))
        return spec._replace(shape=shape, strides=strides)

    lowered = bound.op.lower([spec and resized(spec) for spec in specs], options, None)
    has_product(lowered.problem)  # for its guards, since an empty problem has another plan
    planner = planner_for(lowered.problem, bound.context.device.gpu)
    plan = Plan.of(planner.build(selection.choice), selection, planner)
    return _Planned(planner.sizes, lowered.request.hint, plan, lowered.results)


def _admit(binder: _Binder, numbers: list[int]) -> bool:
    """Notes that the selector gave a template's choice to the bucket of these numbers, if the template serves them."""
    if not (planned := binder.template(numbers)):
        return False
    gpu = gpu_key(binder.context.device.gpu)
    tuned = frozenset(store.measured_sizes(gpu, planned.plan.kind, planned.bucket, planned.hint)) - {planned.bucket}
    if planned.sizes not in tuned:
        binder.buckets[planned.bucket] = tuned
    return True


def _varying(numbers: list[int], near: _Neighbours, binders: Iterable[_Binder]) -> set[int]:
    """The places among a call's numbers that are known to vary, from its neighbours or from its other choices."""
    like = (own.template.varying for own in binders if own.template.differs_only_where_it_varies(numbers))
    return differences(numbers, near.first_numbers).union(*like, *(own.template.varying for own in tuple(near.binders)))


def learn(operands: Operands, options: tuple[Any, ...], key: Key, bound: BoundCall) -> None:
    """Notes a call that has just taken the full path."""
    op, (plan, _, _, stand_in) = bound.op, bound.loaded
    if stand_in or bound.index_check or not (plan.selection and plan.buckets):
        return
    if len(_neighbours) >= _MOST_KEYS:
        _neighbours.clear()
        _by_choice.clear()
    rest, shapes, numbers = _taken_apart(op, options, key)
    near = _neighbours.setdefault((rest, shapes), _Neighbours(numbers))
    by_choice = _by_choice.setdefault(rest, {})
    binders = by_choice.setdefault(plan.selection, [])
    binder = next((own for own in binders if _admit(own, numbers)), None)
    may_add = not binder and len(binders) < _MOST_TEMPLATES_OF_A_CHOICE
    if may_add and (varying := _varying(numbers, near, itertools.chain(*by_choice.values()))):
        planned = functools.partial(_planned, bound, options, operands.specs())
        try:
            template = Template(planned, numbers, varying)
        except (TypeError, AttributeError):  # its planner needs a plain int, so this one serves no other size
            template = Template(planned, numbers, set())
        binders.append(binder := _Binder(template, bound.context))
        _admit(binder, numbers)
    if binder and binder not in near.binders:
        near.binders.appendleft(binder)


def bind(op: Op, arrays: Sequence[Any], options: tuple[Any, ...], key: Key) -> BoundCall | None:
    """The call that the full path would bind, or None if no template is known to give that."""
    rest, shapes, numbers = _taken_apart(op, options, key)
    near = _neighbours.get((rest, shapes))
    for binder in tuple(near.binders) if near else ():
        if not (planned := binder.template(numbers)):
            continue
        if (tuned := binder.buckets.get(planned.bucket)) is None or planned.sizes in tuned:
            continue
        context, plan = binder.context, planned.plan
        loaded = LoadedPlan.of(plan, Launcher(plan.launches, context.device).launch, context)
        allocators = [context.frontend.allocator(spec, context.device.ordinal) for spec in planned.results]
        footprints = None if arrays[-1] is None else Operands(op, arrays).footprints
        return BoundCall(op, context, loaded, planned.results, allocators, footprints)
    return None
