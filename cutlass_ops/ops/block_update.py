"""The addition of many blocks into many matrices."""

import functools
from collections.abc import Sequence
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.op import ArrayRole, IndexCheck, Lowered, Op, register
from ..frontends.registry import is_traced
from ..problems.arrays import ArraySpec, Operand
from ..problems.blocks import BlockUpdate, matrix_count
from ..tuning.selector import Request
from . import checks, lists

_INDICES = ("weight_indices", "rows", "cols")
_MOST_BLOCKS = 1 << 30


def block_update(
    weights: Any,
    blocks: Any,
    weight_indices: Any,
    rows: Any,
    cols: Any,
    *,
    alpha: complex = 1,
    check_indices: bool = True,
    stream: Any = None,
) -> None:
    """weights[weight_indices[i]][rows[i]:, cols[i]:] += alpha * blocks[i] for every i, in place.

    Args:
        weights, blocks: each a list of matrices of one dtype and any sizes, or an array with three axes.
        weight_indices, rows, cols: int32 or int64, one for each block, on the host or the GPU. Blocks that
            overlap add up, in any order.
        alpha: a number. Blocks are scaled and added in float32 or wider.
        check_indices: raise IndexError for a block outside its matrix, which waits for the GPU. Otherwise
            such a block is left out.
        stream: as for `gemm`.
    """
    if is_traced():  # here, as the tracer cannot follow a cache
        given = dict(zip(("weights", "blocks", *_INDICES), (weights, blocks, weight_indices, rows, cols), strict=True))
        dispatcher.trace(block_update, given, {"alpha": alpha, "check_indices": check_indices, "stream": stream})
        return
    alpha = checks.number("alpha", alpha)
    counts = [len(given) if lists.is_list(given) else None for given in (blocks, weights)]
    added, targets = (given if lists.is_list(given) else [given] for given in (blocks, weights))
    arrays = *added, *map(checks.as_indices, (weight_indices, rows, cols)), *targets
    dispatcher.call(_op(*counts), arrays, (check_indices, type(alpha) is complex), (alpha,), stream)


def _stacks(names: Sequence[str], specs: Sequence[Any], slots: range) -> tuple[Operand, ...]:
    stacks = []
    for slot in slots:
        name, spec = names[slot], specs[slot]
        if name.endswith("]"):
            spec = checks.matrix(name, spec)._replace(shape=(1, *spec.shape), strides=(0, *spec.strides))
        elif spec is None or len(spec.shape) != 3:
            raise ValueError(
                f"{name} has shape {spec and spec.shape}; pass a list of matrices, or an array with three axes"
            )
        checks.extents(name, spec)
        dtype, strides = checks.read_dtype(name, spec), checks.broadcast_strides(name, spec, spec.shape)
        stacks.append(Operand(name, slot, dtype, spec.shape, strides, spec.alignment, 0, spec.overlaps_out))
        if dtype is not stacks[0].dtype:
            raise TypeError(
                f"{stacks[0].name} has dtype {stacks[0].dtype} but {name} has {dtype}; a list needs one dtype"
            )
    return tuple(stacks)


def _check_weight(weight: Operand, blocks: tuple[Operand, ...], alpha_is_complex: bool) -> None:
    if weight.dtype.is_integer:
        raise TypeError(f"{weight.name} has dtype {weight.dtype}, and must have a float or complex one")
    checks.can_be_added_to(weight.name, weight.dtype)
    if not weight.dtype.is_complex and (alpha_is_complex or (blocks and blocks[0].dtype.is_complex)):
        raise TypeError(
            f"{'alpha' if alpha_is_complex else blocks[0].name} is complex but {weight.name} is {weight.dtype}"
        )
    if weight.element_alignment < weight.dtype.size:
        raise ValueError(f"{weight.name} has elements that are not aligned to their size; pass an ordinary array")


def _lower(
    names: Sequence[str], specs: Sequence[ArraySpec | None], check_indices: Any, alpha_is_complex: bool
) -> Lowered:
    first = names.index(_INDICES[0])
    blocks, weights = (
        _stacks(names, specs, range(first)),
        _stacks(names, specs, range(first + len(_INDICES), len(names))),
    )
    for weight in weights:
        _check_weight(weight, blocks, alpha_is_complex)
    if (count := matrix_count(blocks)) > _MOST_BLOCKS:
        raise ValueError(f"there are {count} blocks, and the limit is 2^30")
    indices = [checks.indices(name, slot, specs[slot]) for slot, name in enumerate(_INDICES, first)]
    for own in indices:
        if own.positions != count:
            raise ValueError(f"{own.name} has {own.positions} numbers, but there are {count} blocks")
    check = IndexCheck.ALWAYS if checks.flag("check_indices", check_indices) else IndexCheck.NEVER
    results = tuple(filter(None, specs[first + len(_INDICES) :]))
    return Lowered(BlockUpdate(weights, blocks, *indices), results, Request(), check)


@functools.lru_cache(64)
def _op(blocks: int | None, weights: int | None) -> Op:
    """The op for lists of these lengths. None stands for one array with three axes."""
    outputs = lists.slot_names("weights", weights)
    roles = {
        **dict.fromkeys(lists.slot_names("blocks", blocks), ArrayRole.BIAS),
        **dict.fromkeys(_INDICES, ArrayRole.INDEX),
        **dict.fromkeys(outputs, ArrayRole.OUTPUT),
    }
    lower, options = functools.partial(_lower, tuple(roles)), ("check_indices", "alpha_is_complex")
    return Op(block_update, roles, lower, options, scalars=("alpha",), listed_outputs=len(outputs))


register(_op(None, None))
