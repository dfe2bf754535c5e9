"""Predicts the microseconds of many tiles at once.

A kernel takes as long as the slowest of its SMs' main loops, its L2 traffic, its memory traffic and
its power limit, plus fixed latencies. The coefficients are fitted by scripts/fit_cost_model.py.
K counts 16-bit elements, so that a step is as long in every arithmetic.
"""

import functools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ..arithmetic import STAGE_BYTES
from ..common.overlap import slowest
from ..scheduler.triangle import triangle_tiles
from .facts import Facts
from .tile import SLAB_ROWS

COEFFICIENTS_FILE = Path(__file__).with_name("cost.json")

_STEP_DEPTH = 64
_SHARE_OF_WIDEST_WORDS = 0.75  # of the time that 8-byte words take
_PICKING_CYCLES = 1000  # for which the producer waits for a step's indices
_DRAIN_CYCLES = 150  # from a wgmma's last operation to the first addition of its result


@functools.cache
def fitted_coefficients() -> SimpleNamespace:
    return SimpleNamespace(**json.loads(COEFFICIENTS_FILE.read_text()))


class _Side:
    """One of the two operands, as the tiles divide it."""

    def __init__(self, t: Facts, sizes: Sizes, name: str) -> None:
        is_rows = name == "rows"
        self.extent = np.where(t["swapped"] == is_rows, sizes.n, sizes.m)
        self.tile, cluster = (t["m"], t["cluster_m"]) if is_rows else (t["n"], t["cluster_n"])
        self.sharers = t["cluster_n"] if is_rows else t["cluster_m"]
        self.span = self.tile * cluster
        self.tiles = np.ceil(self.extent / (self.tile * cluster)) * cluster
        self.stage_rows = t["m"] if is_rows else t["column_rows"]
        self.k_major, self.copied, self._sizes = t[f"{name}_k_major"], t[f"{name}_copied"], sizes
        self._stored = t[f"{name}_stored"]

    @property
    def megabytes(self) -> np.ndarray:
        return 2e-6 * self._sizes.batch * self._sizes.k * self.extent * self._stored

    @property
    def lines_per_step(self) -> np.ndarray:
        """The cache lines that one step of K takes from the whole operand."""
        return self._sizes.batch * self.extent * np.minimum(self._sizes.k / _STEP_DEPTH, 1)

    @functools.cached_property
    def requests(self) -> np.ndarray:
        """The TMA requests per step. An MN-major panel costs one for every k, however few of its columns exist."""
        return np.minimum(self.stage_rows, np.where(self.k_major, self.extent, _whole_panels(self.extent)))

    @functools.cached_property
    def straddling(self) -> np.ndarray:
        """The share of requests that cross a cache line, and so count twice."""
        pitch = np.where(self.copied, SLAB_ROWS, np.where(self.k_major, self._sizes.k, self.extent))
        return _straddling(np.where(self.k_major + (self.tiles == 1), pitch, np.gcd(pitch, self.tile.astype(int))))

    def edge_cycles(self, c: SimpleNamespace) -> np.ndarray:
        """The cycles that the last tile loses, since TMA fills what is out of bounds more slowly than it loads."""
        missing = np.minimum(
            self.stage_rows, np.maximum(0, (self.tiles - 1) * self.tile + self.stage_rows - self.extent)
        )
        return np.where(self.k_major, c.edge_k_major * missing, c.edge_mn_major * (missing > 0) * SLAB_ROWS)


def _whole_panels(extent: np.ndarray) -> np.ndarray:
    return np.ceil(extent / SLAB_ROWS) * SLAB_ROWS


def _straddling(pitch: np.ndarray) -> np.ndarray:
    return 1 - np.gcd(pitch, SLAB_ROWS) / SLAB_ROWS


def _blocks(t: Facts, rows: _Side, columns: _Side) -> np.ndarray:
    """For one split of one matrix."""
    tiles = rows.tiles * columns.tiles
    if t["triangle"].any():
        lines, positions = np.where(t["transposed"], [columns.extent, rows.extent], [rows.extent, columns.extent])
        spans = np.where(t["transposed"], [columns.span, rows.span], [rows.span, columns.span])
        tiles = np.minimum(tiles, triangle_tiles(lines, positions, *spans) * t["cluster_m"] * t["cluster_n"])
    return tiles * t["cluster_k"]


def blocks_per_split(t: Facts, sizes: Sizes) -> np.ndarray:
    return sizes.batch * _blocks(t, _Side(t, sizes, "rows"), _Side(t, sizes, "columns"))


class _Model:
    def __init__(self, t: Facts, splits: np.ndarray, sizes: Sizes, gpu: Gpu, c: SimpleNamespace) -> None:
        self.t, self.splits, self.gpu, self.c = t, splits, gpu, c
        self.sides = self.rows, self.columns = _Side(t, sizes, "rows"), _Side(t, sizes, "columns")
        self.blocks = sizes.batch * _blocks(t, *self.sides) * splits
        self.steps = np.ceil(np.ceil(sizes.k / _STEP_DEPTH) / (splits * t["cluster_k"]))
        sms = gpu.sm_count * t["packing"]
        self.waves = np.ceil(self.blocks / (sms * (1 + t["half"])))
        self.fill = self.blocks / self.waves / sms
        self.written_mb = 1e-6 * sizes.batch * sizes.m * sizes.n * splits * t["out_bytes"]
        self.us_per_mb, self.cycles_per_us = 1e12 / gpu.bytes_per_second, gpu.clock_hz / 1e6 * c.clock_share
        line, run = (
            np.where(t["transposed"], *pair) for pair in ((self.rows.extent, self.columns.extent), (t["m"], t["n"]))
        )
        self.split_sectors = 1 - np.gcd(np.gcd(line, run.astype(int)), 16) / 16
        self.store_straddling = _straddling(np.gcd(line, run.astype(int)))

    def step_cycles(self, sharing: np.ndarray) -> np.ndarray:
        """The cycles of one pipeline stage of one block, while `sharing` blocks are on its SM."""
        t, c, slabs = self.t, self.c, self.t["m"] / SLAB_ROWS
        multiply = 2 * slabs * t["n"] * t["products"]  # four wgmma of n / 2 cycles per slab
        shared_memory = c.read_per_row * slabs * (SLAB_ROWS + t["n"]) * t["products"]
        shared_memory += c.write_per_row * (t["m"] + t["column_rows"])
        load = c.load_by_0 * t["rows_by_0"] * (1 + c.load_per_busy_sm * np.minimum(self.fill, 1))
        load += c.load_by_8 * (t["rows_by_8"] + _SHARE_OF_WIDEST_WORDS * t["rows_by_16"])
        load += c.load_by_4 * t["rows_by_4"] + c.load_by_2 * t["rows_by_2"]
        for side in self.sides:
            load += c.load_straddling * side.straddling * side.requests / side.sharers
            load += side.stage_rows * (c.load_mn_major * (1 - side.k_major) - c.load_shared * (side.sharers - 1))
            load += side.edge_cycles(c) / np.minimum(side.tiles, self.waves) / side.sharers**c.edge_sharing
        latency = c.latency / (t["stages"] - 1) * (1 + c.multicast_latency * (t["cluster_m"] * t["cluster_n"] > 1))
        latency *= 1 + c.realigning_latency * (t["rows_by_2"] > 0)
        latency += _PICKING_CYCLES * t["picks_per_step"]
        issue = c.issue_per_step + (t["consumers"] == 1) * c.lone_consumer * multiply
        adding = t["additions"] * slabs * (_DRAIN_CYCLES + t["n"])  # during which a consumer starts no wgmma
        issue = np.maximum(issue, (adding > 0) * (multiply + adding) / t["consumers"])
        loaders = np.where(
            t["rows_by_2"] > 0, sharing**c.realigning_sharing, sharing
        )  # it waits on its own instructions
        return slowest(c.step_sharpness, sharing * multiply, sharing * shared_memory, loaders * load, latency, issue)

    def store_cycles(self) -> np.ndarray:
        """The cycles to store one tile's accumulators."""
        t, c = self.t, self.c
        per_byte = c.store_per_byte * (1 + c.store_straddling * self.store_straddling)
        per_element = (
            t["out_bytes"] * (per_byte + c.store_per_vector / t["out_vector_bytes"]) + c.store_late * t["late"]
        )
        return (c.store_per_piece * t["pieces"] + t["m"] * t["n"] * per_element) / t["cluster_k"]

    def on_the_sms(self) -> tuple[np.ndarray, np.ndarray]:
        """Microseconds up to the end of the last main loop, and after it."""
        t, c = self.t, self.c
        sharing = 1 + t["half"] * np.where(self.fill > 1, c.crowding_when_full, c.crowding)
        main_loop, store = self.steps * self.step_cycles(sharing), self.store_cycles()
        hidden = store * t["held_pieces"] / t["pieces"]
        others = t["cluster_k"] - 1
        exchange = others * (c.exchange_per_block + c.exchange_per_element * t["m"] * t["n"] / t["cluster_k"])
        exchange += (others > 0) * c.exchange_per_busy_sm * np.minimum(self.fill, 2) * t["m"] * t["n"]
        per_wave = slowest(c.step_sharpness, main_loop + c.hidden_store * hidden, sharing * hidden)
        per_wave += c.per_tile + store - hidden + exchange + (1 - t["persistent"]) * (c.cluster_relaunch + hidden)
        cycles = main_loop + (self.waves - 1) * per_wave, c.last_store * store + exchange
        return cycles[0] / self.cycles_per_us, cycles[1] / self.cycles_per_us

    def in_l2(self) -> np.ndarray:
        c = self.c
        requests = sum(
            s.requests * (c.l2_read + c.l2_straddling * s.straddling) / s.sharers**c.multicast_saving
            for s in self.sides
        )
        reading = 1e-6 * self.blocks * self.steps * requests * STAGE_BYTES
        return (reading + c.l2_write * self.written_mb) / self.gpu.sm_count

    def on_hot_lines(self) -> np.ndarray:
        """The time of L2 slices that serve the same few cache lines to every block, one request at a time."""
        c, time = self.c, np.zeros_like(self.blocks)
        for side in self.sides:
            requests = self.blocks * self.steps * side.requests * (c.hot_aligned + side.straddling) / side.sharers
            time += c.hot_request * requests / (side.lines_per_step * self.splits * self.t["cluster_k"]) ** c.hot_spread
        return 1e-3 * time

    def in_memory(self) -> np.ndarray:
        c = self.c
        leaves_l2 = self.written_mb / (self.written_mb + c.l2_keeps * self.gpu.l2_bytes / 1e6)
        megabytes = c.memory_read * (self.rows.megabytes + self.columns.megabytes)
        megabytes += c.memory_write * self.written_mb * leaves_l2 * (1 + c.memory_split_sectors * self.split_sectors)
        idle_sms = 1 - np.minimum(self.fill * self.t["packing"], 1)
        return (
            self.us_per_mb * megabytes * (1 + c.memory_per_wave * (1 - 1 / self.waves) + c.memory_idle_sms * idle_sms)
        )

    def within_the_power_limit(self) -> np.ndarray:
        slab_steps = self.blocks * self.steps * self.t["m"] / SLAB_ROWS * self.t["products"] / self.gpu.sm_count
        return 1e-3 * slab_steps * (self.c.power_per_column * self.t["n"] + self.c.power_per_slab)

    def around_the_kernel(self) -> np.ndarray:
        """The time of a kernel's launch, the copies before it and the reduction after it."""
        t, c = self.t, self.c
        time = c.launch + c.launch_per_consumer * t["consumers"] - c.early_start * t["half"] * (self.fill <= 1)
        time += c.launch_thread_loads * (t["rows_by_0"] < t["m"] + t["column_rows"])
        time += t["uses_workspace"] * (
            c.reduce_launch + c.reduce_per_mb * self.written_mb + c.reduce_per_split * self.splits
        )
        return time + sum(s.copied * (c.copy_launch + c.copy_per_mb * self.us_per_mb * s.megabytes) for s in self.sides)


def microseconds(t: Facts, splits: np.ndarray, sizes: Sizes, gpu: Gpu, c: SimpleNamespace | None = None) -> np.ndarray:
    """The predicted time of each tile. `splits` counts the partial products in the workspace, and is 1 without one."""
    model = _Model(t, splits, sizes, gpu, c or fitted_coefficients())
    main_loops, tail = model.on_the_sms()
    limits = main_loops, model.in_l2(), model.on_hot_lines(), model.in_memory(), model.within_the_power_limit()
    return model.around_the_kernel() + slowest(model.c.sharpness, *limits) + tail
