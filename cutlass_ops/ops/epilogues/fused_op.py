"""The forms of an op that take `epilogue` and `reduce`. They have more slots, which the op's plain calls are spared."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...dispatch import dispatcher
from ...dispatch.op import Arguments, ArrayRole, Labels, Lowered, Op, SparseMap
from ...frontends.registry import frontend_of, is_traced
from ...problems.arrays import ArraySpec
from ...problems.epilogue import FIRST_NUMBER
from ...problems.reductions import Reduction
from . import reductions
from .function import ARGUMENTS, UserFunction
from .tracing import Recording, is_number, record

KEYWORDS = "epilogue", "epilogue_args", "reduce", "axis"
_IDENTITY = record(lambda acc: acc, ())


def _by_slots(function: Callable[..., Any], **given: Any) -> Any:
    arguments = [given.pop(name, None) for name in ARGUMENTS]
    return function(**given, epilogue_args=arguments if given["epilogue"] else None)


class FusedOp(Op):
    """An op with the user's function, and perhaps a reduction.

    Its `function` takes each of epilogue_args under the name of its slot, and `epilogue` and `reduce` as checked.

    Args:
        base: the plain op, whose lowering takes a `function`.
        outputs: the names of its results.
        unreduced: for a form that reduces, the lowering of the product with its batch axes as they are.
    """

    def __init__(
        self, base: Op, outputs: Sequence[str] = ("out",), unreduced: Callable[..., Lowered] | None = None
    ) -> None:
        *inputs, _ = base.roles.items()
        roles = dict(inputs) | dict.fromkeys(ARGUMENTS, ArrayRole.DATA) | dict.fromkeys(outputs, ArrayRole.OUTPUT)
        assert base.partition
        self.base, self._labels, self._unreduced = base, base.partition.labels, unreduced
        super().__init__(
            functools.update_wrapper(functools.partial(_by_slots, base.function), base.function),
            roles,
            self._lower_with,
            (*base.options, "trace", "reduction"),
            partition=base.partition._replace(labels=self._all_labels),
            vectorised=base.vectorised,
            listed_outputs=len(outputs) if len(outputs) > 1 else None,
            is_plain_product=base.is_plain_product,
            c_may_be_out=unreduced is None,
        )

    def _all_labels(self, ranks: dict[str, int]) -> Labels:
        labels = self._labels({name: rank for name, rank in ranks.items() if name not in ARGUMENTS})
        of_result = labels["out"]
        return labels | {name: of_result[len(of_result) - ranks[name] :] for name in ARGUMENTS if name in ranks}

    def _lower_with(self, specs: Sequence[ArraySpec | None], *, trace: Any, reduction: Any, **options: Any) -> Lowered:
        count, out = len(self.base.arrays) - 1, specs[-1]
        inputs, function = specs[:count], UserFunction(trace, tuple(specs[count : count + len(ARGUMENTS)]))
        if not self._unreduced:
            return self.base.lower_by_name((*inputs, out), function=function, **options)
        asked = options["out_dtype"]
        if asked is None and out and reduction.has_values:
            options["out_dtype"] = out.dtype
        unreduced = self._unreduced((*inputs, None), function=function, **options)
        outputs = {self.arrays[slot]: slot for slot in self.output_slots}
        return reductions.lower(unreduced, reduction, inputs[:2], outputs, out, asked)

    def array_arguments(self, arrays: Sequence[Any]) -> Arguments:
        return {name: array for name, array in zip(self.arrays, arrays, strict=True) if array is not None}

    def keywords(
        self, options: Sequence[Any], scalars: Sequence[Any], stream: Any, kmap: SparseMap | None
    ) -> Arguments:
        *own, trace, reduction = options
        keywords = self.base.keywords(own, scalars[:FIRST_NUMBER], stream, None)
        keywords["epilogue"] = trace and Recording(trace, tuple(scalars[FIRST_NUMBER:]))
        return keywords | ({"reduce": reduction} if reduction else {})

    def unfused(self, arrays: Arguments, keywords: Arguments, dtype: Any) -> Any:
        """Makes a call without its function and its reduction, which gives their `acc` in this dtype."""
        own = {name: value for name, value in (arrays | keywords).items() if name not in (*ARGUMENTS, *KEYWORDS)}
        return self.base.function(**own | {"out_dtype": dtype, "tile": None, "split_k": None})


def _recorded(epilogue: Any, arguments: Any) -> tuple[Recording | None, tuple[Any, ...]]:
    """A function's recording, and an array or None for each slot."""
    if type(epilogue) is Recording:
        return epilogue, tuple(arguments)
    if not isinstance(arguments := () if arguments is None else arguments, tuple | list):
        raise TypeError(f"epilogue_args is of type {type(arguments).__name__}; pass a tuple, such as (norms,)")
    if len(arguments) > len(ARGUMENTS):
        raise ValueError(
            f"epilogue_args has {len(arguments)} entries, and the limit is {len(ARGUMENTS)}; "
            "numbers can also come from the function's closure"
        )
    if epilogue is None and arguments:
        raise TypeError("epilogue_args is given, but no epilogue; pass the function that takes them")
    if epilogue is not None and not callable(epilogue):
        raise TypeError(
            f"epilogue is {epilogue!r}; pass a function such as lambda acc: acc * acc, or name an activation="
        )
    for name, own in zip(ARGUMENTS, arguments, strict=False):
        if own is None:
            raise TypeError(f"{name} is None; pass an array or a number")
    arrays = *(None if is_number(own) else own for own in arguments), *[None] * (len(ARGUMENTS) - len(arguments))
    return None if epilogue is None else record(epilogue, arguments), arrays


class FusedOps:
    """The FusedOps of one plain op. Without the lowering `unreduced`, none of them reduces."""

    def __init__(self, base: Op, unreduced: Callable[..., Lowered] | None = None) -> None:
        self._base, self._mapping = base, FusedOp(base)
        if unreduced:
            self._reducing = FusedOp(base, ["out"], unreduced)
            self._pair = FusedOp(base, ["values", "indices"], unreduced)

    def call(
        self,
        arrays: Sequence[Any],
        options: tuple[Any, ...],
        scalars: tuple[complex, ...],
        stream: Any,
        epilogue: Any,
        epilogue_args: Any,
        reduce: Any = None,
        axis: Any = -1,
    ) -> Any:
        """Traces the function and runs the op. The first four arguments are those of `dispatcher.call`."""
        if is_traced():
            keywords = self._base.keywords(options, scalars, stream, None)
            keywords |= {"epilogue": epilogue, "epilogue_args": epilogue_args}
            keywords |= {} if reduce is None else {"reduce": reduce, "axis": axis}
            return dispatcher.trace(self._base.function, self._base.array_arguments(arrays), keywords)
        recording, arguments = _recorded(epilogue, epilogue_args)
        *inputs, out = arrays
        op, reduction, outputs = self._mapping, None, [out]
        if reduce is not None:
            op, reduction = self._reducing, self._reduction(reduce, axis, inputs)
            if reduction.is_pair and out is not None:
                raise ValueError("a TopK gives values and indices, so it takes no out; use the returned arrays")
            if reduction.is_pair:
                op, outputs = self._pair, [None, None]
            if reduction.kind == "logsumexp":  # which, like a function, makes an integer product a float
                recording = recording or _IDENTITY
        elif axis != -1:
            raise ValueError(f"axis is {axis!r}, but nothing is reduced; pass reduce too")
        trace, numbers = recording or (None, ())
        arrays = *inputs, *arguments, *outputs
        result = dispatcher.call(op, arrays, (*options, trace, reduction), (*scalars, *numbers), stream)
        return tuple(result) if type(result) is list else result

    @staticmethod
    def _reduction(reduce: Any, axis: Any, inputs: Sequence[Any]) -> Reduction:
        if type(reduce) is Reduction:
            return reduce
        given = zip("ab", inputs, strict=False)
        return reductions.reduction_of(reduce, axis, min(frontend_of(own, name).index_dtype() for name, own in given))
