"""A reduction as pieces along its axis, for panels of host arrays and for Dask's chunks.

A piece gives unrounded values with the reduced axis last, and their indices if it selects them.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..problems import dtypes
from ..problems.arrays import ArraySpec
from ..problems.reductions import Reduction
from ..reference.epilogue import saturated
from ..reference.reductions import reduced
from .op import Arguments

Partial = Sequence[Any]
"""Values, and indices or None."""


def of_piece(
    function: Callable[..., Any], arrays: Arguments, keywords: Arguments, part: range, fetched: Callable[[Any], Any]
) -> Partial:
    """The partial result for a part of the axis. `fetched` makes a result an array that numpy's functions take."""
    reduction: Reduction = keywords["reduce"]
    if not reduction.selects:
        return fetched(function(**arrays, **keywords))[..., None], None
    pair = replace(reduction, kept=min(reduction.kept, len(part)), has_values=True, index_dtype="int64")
    values, indices = (
        np.moveaxis(fetched(own), pair.axis, -1) for own in function(**arrays, **keywords | {"reduce": pair})
    )
    return values, indices + part.start


def joined(reduction: Reduction, partials: Sequence[Partial]) -> Partial:
    """The partial result of neighbouring pieces, from their own in order."""
    values, indices = (None if own[0] is None else np.concatenate(own, -1) for own in zip(*partials, strict=True))
    with np.errstate(all="ignore"):
        return reduced(reduction, values, indices)


def finished(reduction: Reduction, partial: Partial, results: Sequence[ArraySpec]) -> list[Any]:
    """The call's results, from the partial of the whole axis."""
    wanted = itertools.compress(partial, (reduction.has_values, reduction.index_dtype))
    shaped = (np.moveaxis(own, -1, reduction.axis) if reduction.is_pair else own[..., 0] for own in wanted)
    with np.errstate(all="ignore"):
        types = (dtypes.BY_NAME[spec.dtype] for spec in results)
        return [saturated(own, dtype).astype(dtype.numpy, order="C") for own, dtype in zip(shaped, types, strict=True)]
