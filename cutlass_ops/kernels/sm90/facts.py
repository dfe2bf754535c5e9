"""Tiles as columns of numbers, which is how the cost model takes them."""

import numpy as np

from .layout import Layout
from .loaders import Form
from .resources import rows_in_stage
from .tile import SLAB_ROWS, Tile

# The share of SMs that clusters of each size can occupy, at one and at two blocks per SM. A cluster
# must fit in one GPC. From cuOccupancyMaxActiveClusters on an H100, rounded down as cards differ.
_PACKING = {3: (0.887, 0.898), 4: (0.91, 0.91), 5: (0.834, 0.89), 6: (0.773, 0.887), 7: (0.796, 0.85), 8: (0.91, 0.91)}
_WORD_SIZES = (0, 2, 4, 8, 16)  # 0 is TMA
_LATE_INSTRUCTIONS, _REDUCING_INSTRUCTIONS = 40, 8  # what an element costs in such an epilogue

Facts = dict[str, np.ndarray]
"""One array per fact, with one element per tile."""


def facts_of(tile: Tile, layout: Layout, uses_workspace: bool) -> dict[str, float]:
    """A tile's inputs to the cost model, besides sizes. Raises ValueError if the tile cannot be built."""
    needs, traits = layout.resources(tile, uses_workspace), layout.traits(tile, uses_workspace)
    (rows, columns), arithmetic = layout.operands(tile), layout.arithmetic
    column_rows = rows_in_stage(tile.n, columns.k_major)
    loads = {f"rows_by_{word}": 0 for word in _WORD_SIZES}
    for access, count in ((rows, tile.m), (columns, column_rows)):
        loads[f"rows_by_{access.word_by_threads(tile.in_place)}"] += count
    return {
        **{name: getattr(tile, name) for name in ("m", "n", "cluster_m", "cluster_n", "cluster_k", "half", "swapped")},
        **loads,
        "products": arithmetic.products_per_step / arithmetic.stages_per_step,
        "additions": arithmetic.accumulates_stepwise / arithmetic.stages_per_step,
        "picks_per_step": sum(side.form is Form.PICKED and not side.k_major for side in (rows, columns)),
        "column_rows": column_rows,
        "persistent": tile.is_persistent,
        "consumers": tile.consumers,
        "packing": _PACKING.get(tile.cluster_size, (1, 1))[tile.half],
        "stages": needs.stages + 1 - arithmetic.stages_per_step,
        "pieces": tile.m // SLAB_ROWS // tile.consumers * -(-tile.n // needs.piece_columns),
        "held_pieces": needs.held_pieces,
        "uses_workspace": uses_workspace,
        "late": traits.demand.instructions / _LATE_INSTRUCTIONS if traits.finishes_early else 1,
        "out_bytes": traits.output_bytes,
        "out_vector_bytes": 16 if uses_workspace else layout.out_vector_bytes,
        "transposed": tile.swapped != layout.out_column_major,
        "triangle": layout.is_triangle,
        "rows_k_major": rows.k_major,
        "columns_k_major": columns.k_major,
        "rows_stored": layout.stored_shares[tile.swapped],
        "columns_stored": layout.stored_shares[not tile.swapped],
        "rows_copied": rows.is_copied(tile.in_place),
        "columns_copied": columns.is_copied(tile.in_place),
        **(_of_reducing(tile) if layout.demand.reduces else {}),
    }


def _of_reducing(tile: Tile) -> dict[str, float]:
    """A reduction counts as one piece that stores nothing, and that other consumers on the SM hide."""
    share = _REDUCING_INSTRUCTIONS / _LATE_INSTRUCTIONS
    return {"out_bytes": 0, "pieces": 1, "held_pieces": tile.consumers > 1 or tile.half, "late": share}


def stacked(rows: list[dict[str, float]]) -> Facts:
    return {name: np.array([row[name] for row in rows], float) for name in rows[0]}
