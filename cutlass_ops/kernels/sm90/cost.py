"""Predicts how long each tile takes, for all tiles at once."""

import numpy as np

from .layout import Layout
from .tile import Tile

COEFFICIENTS: dict[str, float] = {}

TILE_FACTS = np.dtype(
    [
        (name, np.float64)
        for name in (
            *("m", "n", "cluster_m", "cluster_n", "cluster_k", "half", "swapped", "consumers", "uses_workspace"),
            *("stages", "held", "transposed", "rounds_early", "out_bytes", "out_vector_bytes"),
            *("rows_k_major", "columns_k_major", "rows_word", "columns_word", "rows_copied", "columns_copied"),
        )
    ]
)


def facts(tile: Tile, layout: Layout, uses_workspace: bool) -> tuple[float, ...]:
    """One row of TILE_FACTS. Raises ValueError if the tile cannot be built."""
    needs, factors = layout.resources(tile, uses_workspace), layout.factors(tile)
    return (
        *(tile.m, tile.n, tile.cluster_m, tile.cluster_n, tile.cluster_k, tile.half, tile.swapped, tile.consumers),
        uses_workspace,
        needs.stages,
        min(1, needs.held_pieces * needs.piece_columns * 64 * tile.consumers / (tile.m * tile.n)),
        tile.swapped != layout.out_column_major,
        not uses_workspace and layout.only_scales and layout.output.size == 2,
        4 if uses_workspace else layout.output.size,
        16 if uses_workspace else layout.out_vector_bytes,
        *(access.k_major for access in factors),
        *(access.word_bytes * tile.in_place for access in factors),
        *(access.is_copied(tile.in_place) for access in factors),
    )


def blocks_per_split(tiles, sizes):
    m, n = np.where(tiles["swapped"], sizes.n, sizes.m), np.where(tiles["swapped"], sizes.m, sizes.n)
    rows = np.ceil(m / (tiles["m"] * tiles["cluster_m"])) * tiles["cluster_m"]
    columns = np.ceil(n / (tiles["n"] * tiles["cluster_n"])) * tiles["cluster_n"]
    return sizes.batch * rows * columns * tiles["cluster_k"]


def microseconds(t, splits, sizes, gpu):
    M, N = np.where(t["swapped"], sizes.n, sizes.m), np.where(t["swapped"], sizes.m, sizes.n)
    m, n = t["m"], t["n"]
    blocks = blocks_per_split(t, sizes) * splits
    steps = np.ceil(np.ceil(sizes.k / 64) / (splits * t["cluster_k"]))
    size = t["cluster_m"] * t["cluster_n"] * t["cluster_k"]
    sms = gpu.sm_count * np.where(size > 2, 0.91, 1)
    waves = np.ceil(blocks / (sms * (1 + t["half"])))
    share = np.ceil(blocks / waves / sms) + 0.2 * t["half"]
    mma = m / 16 * np.maximum(n / 2, 16 + n / 4) + 1.0 * (m + n) * 0.35
    fill = (m + np.where(t["columns_k_major"], n, np.ceil(n / 64) * 64)) * 128 / 60
    for side, extent in (("rows", m), ("columns", n)):
        word = t[side + "_word"]
        fill = fill + np.where(word == 2, extent * 8, np.where(word > 0, extent * 12 / np.maximum(word, 1), 0))
    step = np.maximum(np.maximum(mma, fill) * share, 1000 / t["stages"])
    l2 = blocks * steps * 128 * (np.minimum(m, M) / t["cluster_n"] + np.minimum(n, N) / t["cluster_m"]) / 11e6
    dram = sizes.batch * (2 * sizes.k * (M + N) + t["out_bytes"] * M * N * splits) / (gpu.bytes_per_second * 0.9e-6)
    store = m * n * t["out_bytes"] / 40
    core = (waves * (steps * step + 300 + store * (1 - t["held"])) + store * t["held"]) / 1700
    body = (core**4 + l2**4 + dram**4) ** 0.25
    copies = sum(
        t[s + "_copied"] * (1.5 + sizes.batch * e * sizes.k * 4 / 3e6) for s, e in (("rows", M), ("columns", N))
    )
    reduce = t["uses_workspace"] * (1.8 + sizes.batch * M * N * splits * 4 / 3e6)
    return 2.2 - 0.5 * t["half"] * (share < 2) + body + copies + reduce + (t["cluster_k"] > 1) * (0.2 + m * n / 12000)
