"""Sparse maps and convolutions in NumPy. The maps are those of the kernels, number for number."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..problems.convolution import Role
from ..problems.sparse_maps import MASKS_PER_GROUP, ROWS_PER_MASK, LinkLayout, Rule, SparseConvProblem


def site_keys(coordinates: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    keys = coordinates[:, 0].astype(np.int64)
    for column, side in zip(coordinates.T[1:], sides, strict=True):
        keys = keys * side + column
    return keys


def outside_fault(name: str, coordinates: np.ndarray, sides: tuple[int, ...], batches: int) -> str | None:
    """Names the first row that lies outside the grid."""
    if not (outside := ((coordinates < 0) | (coordinates >= (batches, *sides))).any(axis=1)).any():
        return None
    row = int(outside.argmax())
    return (
        f"{name}[{row}] is {coordinates[row].tolist()}, which lies outside spatial_shape {sides}; "
        f"a row is the batch, from 0 to {batches - 1}, and then the site"
    )


def fault_of_sites(coordinates: np.ndarray, sides: tuple[int, ...], batches: int) -> str | None:
    """Names the first row that lies outside the grid, or else the first that repeats a site."""
    if fault := outside_fault("coords", coordinates, sides, batches):
        return fault
    _, first_rows, which = np.unique(site_keys(coordinates, sides), return_index=True, return_inverse=True)
    if len(first_rows) == len(coordinates):
        return None
    lowest = first_rows[which]
    row = int((lowest != np.arange(len(which))).argmax())
    return f"coords[{lowest[row]}] and coords[{row}] are both {coordinates[row].tolist()}; merge duplicate voxels first"


def _followed(coordinates: np.ndarray, rule: Rule, sides: tuple[int, ...]) -> Iterator[tuple[np.ndarray, Any]]:
    """For each tap, where it leads from each row, and whether that is a site."""
    batch, at = coordinates[:, :1], coordinates[:, 1:].astype(np.int64)
    for tap in itertools.product(*map(range, rule.taps)):
        shift = np.multiply(tap, rule.dilations) - rule.paddings
        found, rest = np.divmod(at - shift, rule.strides) if rule.divides else (at * rule.strides + shift, 0)
        yield np.hstack([batch, found]), ((found >= 0) & (found < sides) & (rest == 0)).all(axis=1)


def touched_sites(coordinates: np.ndarray, rule: Rule, sides: tuple[int, ...]) -> np.ndarray:
    """The sites that some rows touch, in the order of the first row, and then tap, that touches each."""
    found, exists = (np.stack(parts, axis=1) for parts in zip(*_followed(coordinates, rule, sides), strict=True))
    _, firsts = np.unique(site_keys(found[exists], sides), return_index=True)
    return found[exists][np.sort(firsts)].astype(np.int32)


def neighbour_table(targets: np.ndarray, sources: np.ndarray, rule: Rule, sides: tuple[int, ...]) -> np.ndarray:
    """The source row at each [tap, target row]. `sides` are the sources'."""
    keys = site_keys(sources, sides)
    rows = np.append(np.argsort(keys), -1)
    keys, table = np.append(keys[rows[:-1]], -1), []
    for found, exists in _followed(targets, rule, sides):
        places = np.searchsorted(keys[:-1], wanted := site_keys(found, sides))
        table.append(np.where(exists & (keys[places] == wanted), rows[places], -1))
    return np.stack(table)


def _groups(masks: np.ndarray) -> np.ndarray:
    masks = masks.reshape(-1, MASKS_PER_GROUP)
    order = np.argsort(-np.bitwise_count(np.bitwise_or.reduce(masks, axis=1)).astype(int), kind="stable")
    return np.column_stack([order * MASKS_PER_GROUP * ROWS_PER_MASK, masks[order]]).ravel()


def links_of(table: np.ndarray, source_count: int, layout: LinkLayout) -> np.ndarray:
    bits = 1 << np.arange(layout.taps) // layout.taps_per_bit
    masks = ranks = np.bitwise_or.reduce((table >= 0) * bits[:, None], axis=0)
    for shift in (1, 2, 4, 8, 16):
        ranks = ranks ^ ranks >> shift
    order, spare = np.argsort(ranks, kind="stable"), layout.targets - len(masks)

    def padded(rows: np.ndarray, count: int = spare) -> np.ndarray:
        return np.append(rows, np.full(count, -1))

    merged = np.bitwise_or.reduce(np.pad(masks[order], (0, spare)).reshape(-1, ROWS_PER_MASK), axis=1)
    rows = padded(np.arange(len(order))), padded(np.arange(source_count), layout.sources - source_count)
    return np.concatenate([*map(padded, table[:, order]), padded(order), merged, *rows, _groups(merged)]).astype(
        np.int32
    )


def table_in(links: np.ndarray, layout: LinkLayout, target_count: int) -> np.ndarray:
    """The neighbour table that a map's links hold: the inverse of `links_of`."""
    order = links[layout.parts["order"].start :][:target_count]
    return links[: layout.taps * layout.targets].reshape(layout.taps, layout.targets)[:, np.argsort(order)]


def typical_links(job: SparseConvProblem) -> np.ndarray:
    """Made-up links like a scanned surface's: a quarter of the taps, in a few patterns, to rows that are near."""
    random, (targets, sources), taps = np.random.default_rng(0), job.row_counts, job.layout.taps
    patterns = random.random((taps, 64)) < np.linspace(0.1, 0.8, 64)
    is_there = patterns[:, random.integers(64, size=targets)] & (random.random((taps, targets)) < 0.6)
    is_there[taps // 2] = True
    rows = (np.arange(targets) * sources // targets + random.integers(1024, size=(taps, 1))) % sources
    return links_of(np.where(is_there, rows, -1), sources, job.layout)


def product(job: SparseConvProblem, a: np.ndarray, b: np.ndarray, links: np.ndarray) -> np.ndarray:
    table, (_, outputs, *taps, inputs) = table_in(links, job.layout, job.row_counts[0]), job.weights.shape
    pairs = [(np.flatnonzero(rows >= 0), rows[rows >= 0]) for rows in table]
    if job.role is Role.GRAD_WEIGHT:
        return np.stack([a[targets].T @ b[sources] for targets, sources in pairs], axis=1).reshape(job.out.shape)
    total, weights = np.zeros(job.out.shape, a.dtype), b.reshape(outputs, math.prod(taps), inputs)
    for tap, (targets, sources) in enumerate(pairs):
        total[targets] += a[sources] @ weights[:, tap].T
    return total
