"""Predicts the microseconds of many tiles at once.

A kernel takes as long as the slowest of its SMs' main loops, its L2 traffic, its memory traffic and
its power limit, plus fixed latencies. The coefficients are fitted by scripts/fit_cost_model.py.
"""

import functools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from ...problem import Gpu, Sizes
from .layout import Layout
from .resources import rows_in_stage
from .tile import ROW_BYTES, SLAB_ROWS, STEP_DEPTH, Tile

COEFFICIENTS_FILE = Path(__file__).with_name("cost.json")

# The share of SMs that clusters of each size can occupy, at one and at two blocks per SM. A cluster
# must fit in one GPC. From cuOccupancyMaxActiveClusters on an H100.
_PACKING = {3: (0.887, 0.898), 4: (0.91, 0.94), 5: (0.834, 0.89), 6: (0.773, 0.887), 7: (0.796, 0.85), 8: (0.91, 0.91)}

Facts = dict[str, np.ndarray]
"""One array per fact, with one element per tile."""


@functools.cache
def fitted_coefficients() -> SimpleNamespace:
    return SimpleNamespace(**json.loads(COEFFICIENTS_FILE.read_text()))


def facts_of(tile: Tile, layout: Layout, uses_workspace: bool) -> dict[str, float]:
    """All that the model needs besides sizes. Raises ValueError if the tile cannot be built."""
    needs, traits = layout.resources(tile, uses_workspace), layout.traits(tile, uses_workspace)
    rows, columns = layout.factors(tile)
    column_rows = rows_in_stage(tile.n, columns.k_major)
    loads = {f"rows_by_{word}": 0 for word in (0, 2, 4, 8)}  # word size 0 is TMA
    for access, count in ((rows, tile.m), (columns, column_rows)):
        loads[f"rows_by_{access.word_bytes * tile.in_place}"] += count
    return {
        **{name: getattr(tile, name) for name in ("m", "n", "cluster_m", "cluster_n", "cluster_k", "half", "swapped")},
        **loads,
        "column_rows": column_rows,
        "consumers": tile.consumers,
        "packing": _PACKING.get(tile.cluster_size, (1, 1))[tile.half],
        "stages": needs.stages,
        "pieces": tile.m // SLAB_ROWS // tile.consumers * -(-tile.n // needs.piece_columns),
        "held_pieces": needs.held_pieces,
        "uses_workspace": uses_workspace,
        "rounds_early": traits.rounds_early,
        "late": not traits.finishes_early,
        "out_bytes": traits.output_bytes,
        "out_vector_bytes": 16 if uses_workspace else layout.out_vector_bytes,
        "transposed": tile.swapped != layout.out_column_major,
        "rows_k_major": rows.k_major,
        "columns_k_major": columns.k_major,
        "rows_copied": rows.is_copied(tile.in_place),
        "columns_copied": columns.is_copied(tile.in_place),
    }


def stacked(rows: list[dict[str, float]]) -> Facts:
    return {name: np.array([row[name] for row in rows], float) for name in rows[0]}


def _extents(tiles: Facts, sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """What the tiles' rows and columns must cover."""
    return np.where(tiles["swapped"], sizes.n, sizes.m), np.where(tiles["swapped"], sizes.m, sizes.n)


def _tile_counts(tiles: Facts, sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = _extents(tiles, sizes)
    down, across = tiles["cluster_m"], tiles["cluster_n"]
    return np.ceil(rows / (tiles["m"] * down)) * down, np.ceil(columns / (tiles["n"] * across)) * across


def blocks_per_split(tiles: Facts, sizes: Sizes) -> np.ndarray:
    down, across = _tile_counts(tiles, sizes)
    return sizes.batch * down * across * tiles["cluster_k"]


def _slowest(sharpness: float, *times: np.ndarray) -> np.ndarray:
    """A smooth maximum: stages that take about as long as each other never overlap perfectly."""
    return np.sum([time**sharpness for time in times], axis=0) ** (1 / sharpness)


def _step_cycles(t: Facts, sharing: np.ndarray, sector_waste: np.ndarray, c: SimpleNamespace) -> np.ndarray:
    """One pipeline stage of one block, while `sharing` blocks are on its SM."""
    slabs = t["m"] / SLAB_ROWS
    multiply = 2 * slabs * t["n"]  # four wgmma of n / 2 cycles per slab
    shared_memory = c.read_per_row * slabs * (SLAB_ROWS + t["n"]) + c.write_per_row * (t["m"] + t["column_rows"])
    load = c.tma_per_row * t["rows_by_0"] * (1 + c.tma_unaligned * sector_waste) + c.load_fixed
    load += c.by2_per_row * t["rows_by_2"] + c.by4_per_row * t["rows_by_4"] + c.by8_per_row * t["rows_by_8"]
    multicast = t["cluster_m"] * t["cluster_n"] - 1
    latency = c.latency * (1 + c.multicast_latency * multicast) / (t["stages"] - 1)
    latency *= 1 + c.by2_latency * (t["rows_by_2"] > 0)
    issue = c.issue_per_step + (t["consumers"] == 1) * c.lone_consumer * multiply
    return _slowest(c.step_sharpness, *(sharing * time for time in (multiply, shared_memory, load)), latency, issue)


def _store_cycles(t: Facts, c: SimpleNamespace) -> np.ndarray:
    """One tile's way out of the registers."""
    elements = t["m"] * t["n"]
    cycles = c.store_per_piece * t["pieces"] + c.store_per_byte * elements * t["out_bytes"]
    cycles += c.store_per_vector * elements * t["out_bytes"] / t["out_vector_bytes"]
    return (cycles + elements * (c.store_wide * (1 - t["rounds_early"]) + c.store_late * t["late"])) / t["cluster_k"]


def microseconds(t: Facts, splits: np.ndarray, sizes: Sizes, gpu: Gpu, c: SimpleNamespace | None = None) -> np.ndarray:
    """`splits` counts the partial products in the workspace, and is 1 without one."""
    c = c or fitted_coefficients()
    (rows, columns), (down, across) = _extents(t, sizes), _tile_counts(t, sizes)
    blocks = sizes.batch * down * across * t["cluster_k"] * splits
    steps = np.ceil(np.ceil(sizes.k / STEP_DEPTH) / (splits * t["cluster_k"]))
    sms = gpu.sm_count * t["packing"]
    waves = np.ceil(blocks / (sms * (1 + t["half"])))
    fill = blocks / waves / sms
    # Even when half-SM blocks could each have an SM to themselves, some end up side by side.
    crowding = np.where(fill > 1, c.crowding_when_full, c.crowding * np.minimum(fill, 1) ** c.crowding_growth)
    sharing = 1 + t["half"] * crowding
    leaves_room = t["half"] * (fill <= 1)

    # Lines that do not start on a cache line cost TMA and L2 a second request.
    pitches = np.where(t["rows_k_major"], sizes.k, rows), np.where(t["columns_k_major"], sizes.k, columns)
    row_waste, column_waste = (1 - np.gcd(pitch.astype(int), 64) / 64 for pitch in pitches)
    row_waste, column_waste = row_waste * (1 - t["rows_copied"]), column_waste * (1 - t["columns_copied"])
    column_waste = np.where(t["columns_k_major"], column_waste, np.maximum(column_waste, t["n"] % 64 > 0))
    loaded_rows, loaded_columns = np.minimum(t["m"], rows), np.minimum(t["column_rows"], columns)
    waste = (row_waste * loaded_rows + column_waste * loaded_columns) / (t["m"] + t["column_rows"])

    main_loop, store = steps * _step_cycles(t, sharing, waste, c), _store_cycles(t, c)
    hidden_store = store * t["held_pieces"] / t["pieces"]
    following = _slowest(c.step_sharpness, main_loop + c.hidden_store * hidden_store, hidden_store * sharing)
    following += c.per_tile + (store - hidden_store) * np.where(t["half"], c.half_store, 1)
    in_cluster = t["cluster_k"] > 1
    exchange = in_cluster * (c.exchange_fixed + c.exchange_per_block * t["cluster_k"])
    exchange += c.exchange_per_element * t["m"] * t["n"] * (1 - 1 / t["cluster_k"])
    following += in_cluster * (exchange + c.cluster_relaunch)
    cycles_per_us = gpu.clock_hz / 1e6 * c.clock_share
    core = (main_loop + (waves - 1) * following) / cycles_per_us
    tail = (store * c.last_store + exchange) / cycles_per_us

    requested = loaded_rows * (1 + c.l2_unaligned * row_waste) / t["cluster_n"] ** c.multicast_saving
    requested += loaded_columns * (1 + c.l2_unaligned * column_waste) / t["cluster_m"] ** c.multicast_saving
    read_mb = blocks * steps * requested * ROW_BYTES / 1e6
    outputs = sizes.batch * rows * columns
    write_mb = outputs * splits * t["out_bytes"] / 1e6
    l2 = (c.l2_read_per_mb * read_mb + c.l2_write_per_mb * write_mb) * 132 / gpu.sm_count

    us_per_mb = 1e12 / gpu.bytes_per_second
    row_mb, column_mb = (2e-6 * sizes.batch * sizes.k * extent for extent in (rows, columns))
    spills_l2 = write_mb / (write_mb + c.l2_keeps * gpu.l2_bytes / 1e6)
    memory = us_per_mb * (c.memory_read * (row_mb + column_mb) + c.memory_write * write_mb * spills_l2)
    # Long runs of narrow strips, or of short K slices, use the memory's pages poorly.
    memory *= 1 + c.strips * (1 - t["rows_k_major"]) * SLAB_ROWS / t["m"] + c.memory_per_wave * (1 - 1 / waves)

    slab_steps = blocks * steps * t["m"] / SLAB_ROWS / gpu.sm_count
    power = (
        slab_steps * (c.power_multiply * t["n"] + c.power_per_slab) / 1e3 + c.power_l2 * l2 + c.power_memory * memory
    )

    body = _slowest(c.sharpness, core, l2, memory, power) + tail
    body *= 1 + c.transposed * t["transposed"] + c.three_consumers * (t["m"] == 192) + c.two_slabs * (t["m"] == 256)
    fixed = c.launch - c.early_start * leaves_room + c.cluster_launch * (t["cluster_m"] * t["cluster_n"] > 1)
    fixed += c.per_consumer * t["consumers"] + c.thread_loads * (t["rows_by_0"] < t["m"] + t["column_rows"])
    reduction = t["uses_workspace"] * (c.reduce_fixed + c.reduce_per_mb * write_mb + c.reduce_per_split * splits)
    copies = t["rows_copied"] * (c.copy_fixed + c.copy * us_per_mb * row_mb)
    copies += t["columns_copied"] * (c.copy_fixed + c.copy * us_per_mb * column_mb)
    return fixed + body + reduction + copies
