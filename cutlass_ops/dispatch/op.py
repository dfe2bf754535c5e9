"""The declaration of an op: its arguments and their roles, its lowering, its partition and its gradients."""

import collections
import enum
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..problems.arrays import ArraySpec
from ..problems.jobs import Job
from ..tuning.selector import Request

Arguments = dict[str, Any]
Labels = dict[str, tuple[str | None, ...]]
SUMMED = "k"


class ArrayRole(enum.Enum):
    OPERAND = enum.auto()
    """It is multiplied, so autocast casts it."""
    WEIGHT = enum.auto()
    """An operand that outlives a training step, so that autocast can keep its cast."""
    BIAS = enum.auto()
    """It is added after the product, like `bias` and `c`. Its gradient needs only its shape and dtype."""
    DATA = enum.auto()
    """It is only compared, added or copied, so autocast leaves it alone."""
    SCALE = enum.auto()
    INDEX = enum.auto()
    MAP = enum.auto()
    """It is no argument, but comes with the call's sparse map."""
    OUTPUT = enum.auto()


class IndexCheck(enum.Enum):
    """When a call's indices are read and checked before it runs. The checked mode always does."""

    NEVER = enum.auto()
    ON_HOST = enum.auto()
    """If they are there already."""
    ALWAYS = enum.auto()


@dataclass(frozen=True)
class Lowered:
    problem: Job
    results: tuple[ArraySpec, ...]
    """Of each output, or of the gapless array to allocate."""
    request: Request
    index_check: IndexCheck = IndexCheck.NEVER


class PartitionRule(NamedTuple):
    """How an op's call falls into independent pieces."""

    labels: Callable[[dict[str, int]], Labels]
    """Given each array's rank, names its axes. Axes of one name are cut alike, and pieces along SUMMED add up."""
    gemm: Callable[..., Any]
    """The GEMM function that applies the epilogue after the partial sums are added."""


class SparseMap(Protocol):
    """What the dispatcher needs of a sparse map. A call with one stays bound while its numbers of rows change."""

    @property
    def layouts(self) -> Hashable:
        """All that lowering reads of the map, apart from its numbers of rows."""

    @property
    def links(self) -> tuple[Any, ...]:
        """The arrays that a call may be given in its MAP slot."""


class Op:
    """A public function, as the dispatcher and the integrations know it.

    Args:
        function: the public function. It passes its arguments to `dispatcher.call`, in the orders given here.
        arrays: the roles of its arrays, in slot order, with the outputs last. Those of a list are named like `a[3]`.
        lower: checks a call, given an ArraySpec or None for each array, and the options by keyword.
        options: the names of the other facts that the choice of kernel depends on.
        scalars: the names of the numbers that are patched into each launch.
        partition: gives the op Dask arrays, and panels of large host arrays.
        gradient, in_place_gradient, list_gradient: the gradient rules, which ops/gradients.py describes.
        vectorised: its rule for `vmap`, which ops/vectorising.py describes. Without one, `vmap` is a loop.
        mapped_rows: for each array that has a row for each site, the attribute of the sparse map that counts them.
        listed_outputs: how many outputs it returns as a list, if it has not simply `out`.
        member: for an op on lists whose members are independent, the op of one member.
        is_plain_product: whether its lowering heeds `is_conjugated` and `starts_at_a` of its first two arrays.
            Otherwise a lazy conjugate is copied.
        c_may_be_out: whether each element of `c` is read before anything is written to the same element of `out`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arrays: Mapping[str, ArrayRole],
        lower: Callable[..., Lowered],
        options: Sequence[str] = (),
        *,
        scalars: Sequence[str] = ("alpha", "beta"),
        partition: PartitionRule | None = None,
        gradient: Callable[..., Any] | None = None,
        in_place_gradient: Callable[..., Arguments] | None = None,
        list_gradient: Callable[..., list[Any]] | None = None,
        vectorised: Callable[..., Any] | None = None,
        mapped_rows: Mapping[str, str] | None = None,
        listed_outputs: int | None = None,
        member: "Op | None" = None,
        is_plain_product: bool = False,
        c_may_be_out: bool = True,
    ) -> None:
        self.function, self.roles, self.arrays, self.lower_by_name = function, arrays, tuple(arrays), lower
        self.options, self.scalars, self.partition = tuple(options), tuple(scalars), partition
        self.gradient, self.in_place_gradient, self.list_gradient = gradient, in_place_gradient, list_gradient
        self.listed_outputs, self.member, self.c_may_be_out = listed_outputs, member, c_may_be_out
        self.vectorised, self.mapped_rows = vectorised, dict(mapped_rows or {})
        self.mapped_slots = [(self.arrays.index(name), count) for name, count in self.mapped_rows.items()]
        self.output_slots = range(len(arrays) - (1 if listed_outputs is None else listed_outputs), len(arrays))

        def with_role(*roles: ArrayRole) -> tuple[str, ...]:
            return tuple(name for name, role in arrays.items() if role in roles)

        self.operands, self.weights = with_role(ArrayRole.OPERAND, ArrayRole.WEIGHT), with_role(ArrayRole.WEIGHT)
        self.is_plain_product = is_plain_product
        self.biases, self._maps = with_role(ArrayRole.BIAS), with_role(ArrayRole.MAP)
        self._parameters = tuple(inspect.signature(function).parameters)

    @classmethod
    def of_inputs(cls, function: Callable[..., Any], *arrays: str) -> "Op":
        """Names the arrays of a function that uses `Operands`, but does not go through the dispatcher."""
        unused: Any = None
        return cls(function, dict.fromkeys(arrays, ArrayRole.INDEX), unused, listed_outputs=0)

    def lower(self, specs: Sequence[ArraySpec | None], options: Sequence[Any], kmap: SparseMap | None) -> Lowered:
        named = dict(zip(self.options, options, strict=True))
        return self.lower_by_name(specs, **named, **({} if kmap is None else {"kmap": kmap}))

    def array_arguments(self, arrays: Sequence[Any]) -> Arguments:
        """A call's arrays, as the function takes them."""
        named = zip(self.arrays, arrays, strict=True)
        if self.listed_outputs is None:
            return {name: array for name, array in named if array is not None and name not in self._maps}
        lists, singles = collections.defaultdict(list), {}
        for name, array in named:
            if name.endswith("]"):
                lists[name.partition("[")[0]].append(array)
            else:
                singles[name] = array
        return singles | {name: own for name, own in lists.items() if any(array is not None for array in own)}

    def keywords(
        self, options: Sequence[Any], scalars: Sequence[complex], stream: Any, kmap: SparseMap | None
    ) -> Arguments:
        """A call's other arguments, as the function takes them. Options that it derives itself are left out."""
        named = zip((*self.scalars, *self.options, "stream", "kmap"), (*scalars, *options, stream, kmap), strict=True)
        return {name: value for name, value in named if name in self._parameters}


OPS: dict[Callable[..., Any], Op] = {}
"""The op of each public function. Autograd, autocast, torch's operators and `explain` serve all that are here."""

WRAPPERS: list[Callable[..., Any]] = []
"""The public functions that only pass their arguments on to an op, so that `explain` serves them too."""


def register(op: Op) -> Op:
    OPS[op.function] = op
    return op
