"""A call as independent pieces, for panels of host arrays and for Dask's chunks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..problems import dtypes
from ..problems.arrays import ArraySpec
from ..problems.jobs import Work
from ..problems.reductions import ReducedProblem
from .op import SUMMED, Arguments, Lowered, Op


def _unreduced(job: ReducedProblem, result: ArraySpec) -> ArraySpec:
    """The spec of a product that is reduced. Each line takes only the bytes of its partial results."""
    reduction, shape, strides = job.reduction, list(result.shape), list(result.strides)
    place = len(shape) + reduction.axis
    if reduction.is_pair:
        shape[place], strides[place] = job.sizes.n, 0
    else:
        shape.insert(place + 1, job.sizes.n)
        strides.insert(place + 1, 0)
    return ArraySpec(tuple(shape), tuple(strides), job.product.out.dtype.name, 2 * result.item_size * reduction.kept)


class Partition:
    """`axes` has a label for each axis of each array and of "out", or None where all pieces take all of it.

    For a reduction, "out" and `result` are the product.
    """

    def __init__(self, op: Op, specs: Sequence[ArraySpec | None], lowered: Lowered) -> None:
        assert op.partition
        job, self._biases, inputs = lowered.problem, op.biases, op.output_slots.start
        self.results, self.reduction = lowered.results, None
        self.specs = {name: spec for name, spec in zip(op.arrays[:inputs], specs, strict=False) if spec}
        if isinstance(job, ReducedProblem):
            self.reduction, self.result, job = job.reduction, _unreduced(job, self.results[0]), job.product
        else:
            (self.result,) = self.results
        assert isinstance(job, Work)
        self.specs["out"] = self.result
        labels = op.partition.labels({name: len(spec.shape) for name, spec in self.specs.items()})
        sides = {name: list(zip(labels[name], spec.shape, strict=True)) for name, spec in self.specs.items()}
        summed = [side for name in op.operands for side in sides[name] if side[0] == SUMMED]
        self.extents = {label: extent for label, extent in (*sides["out"], *summed) if label}
        self.axes = {
            name: tuple(label if label and self.extents.get(label) == extent else None for label, extent in own)
            for name, own in sides.items()
        }
        # float64 holds the terms of an integer sum exactly, and float32 would not.
        sum_type = dtypes.float64 if job.accumulator_type.is_integer else job.accumulator_type
        self.sum_dtype = job.out.dtype if job.out.dtype.is_integer else dtypes.epilogue_type(sum_type, job.out.dtype)
        function, value = job.epilogue.function, dtypes.epilogue_type(job.accumulator_type, job.out.dtype)
        self.is_fused = bool(self.reduction) or job.epilogue.has_user_function
        """Whether the call has a function of the user's or a reduction. Its pieces then take all of k."""
        is_real = function and not (job.accumulator_type.is_complex or function.takes_complex)
        self.acc_dtype = job.out.dtype if value.is_integer else value.real if is_real else value
        """That of what the function or the reduction takes."""

    def of_partials(self, keywords: Arguments) -> Arguments:
        """The keywords of a piece along the reduced axis, whose values are not rounded."""
        if dtypes.BY_NAME[self.result.dtype].is_integer and self.reduction and not self.reduction.selects:
            return keywords  # a sum of integers is wider than they are
        return keywords | {"out_dtype": self.result.dtype}

    def without_epilogue(self, arrays: Arguments, keywords: Arguments) -> tuple[Arguments, Arguments]:
        """The arguments of a piece along the sum, which gives a partial sum."""
        kept = {name: array for name, array in arrays.items() if name not in (*self._biases, "out")}
        keywords = {name: None if name == "activation" else value for name, value in keywords.items()}
        return kept, {**keywords, "out_dtype": self.sum_dtype.name}


def call_piece(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    if "x_shape" in keywords and len(keywords["x_shape"]) == len(arrays["w"].shape):
        keywords = {**keywords, "x_shape": (arrays["grad_out"].shape[0], *keywords["x_shape"][1:])}
    return function(**arrays, **keywords)


def finish_sum(gemm: Callable[..., Any], total: Any, arrays: Arguments, keywords: Arguments) -> Any:
    """Applies the epilogue once, as that of a product with nothing to multiply. `keywords` name the result's dtype."""
    shape, dtype = total.shape, np.int8 if total.dtype.kind == "i" else total.dtype
    a, b = np.empty((*shape[:-1], 0), dtype), np.empty((0, *shape[-1:]), dtype)
    kept = {name: keywords[name] for name in ("beta", "activation", "out_dtype") if name in keywords}
    if "bias" in arrays:  # a call has room for only two terms
        total = gemm(a, b, c=total, bias=arrays["bias"], out_dtype=total.dtype)
    return gemm(a, b, bias=total, c=arrays.get("c"), out=arrays.get("out"), **kept)
