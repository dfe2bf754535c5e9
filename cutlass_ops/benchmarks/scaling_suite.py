"""The `scaling` suite: how the host's time grows with each file, list, table and store. It needs no GPU."""

import contextlib
import io
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from .. import settings
from ..diagnostics.explanation import explain
from ..ops.block_update import block_update
from ..ops.grouped_gemm import grouped_gemm
from ..planning.plan import make_plan
from ..planning.planners import planner_for
from ..problems.gpu import H100
from ..sparse.hash_table import HashTable
from ..tuning import archive, profiler, records, store
from .measurements import OURS, Measurement
from .shape import Shape
from .shape_file import read_shapes
from .voxels import read_voxels
from .workload import WorkloadInputs

ROUNDS, PLANS = 3, 100
_KEYS_PER_INSERT = 1000

Work = Callable[[], bool]
"""The work to time. It returns whether its result was right."""


def _shape_file(count: int, folder: Path) -> Work:
    rows = "".join(f"fc,{m},64,64\nsubtotal,{m},64,64\n" for m in range(1, count + 1))
    (path := folder / "shapes.csv").write_text(f"name,m,n,k\n{rows}")

    def work() -> bool:
        with contextlib.redirect_stderr(io.StringIO()):  # which names each subtotal
            return len(read_shapes(path)) == count

    return work


def _voxel_file(count: int, folder: Path) -> Work:
    indices = np.random.default_rng(0).integers(0, 512, (count, 4), np.int32)
    np.savez_compressed(path := folder / "voxels.npz", indices=indices, spatial_shape=[512] * 3)
    return lambda: np.array_equal(read_voxels(path).indices, indices)


def _records(count: int) -> list[records.Record]:
    """Records of one kind, as long as real ones. Their m is 8, 16, 24 and so on, for 16 values of n."""
    planner = planner_for(Shape(512, 512, 512).lowered("bfloat16").problem, H100)
    timings = tuple(itertools.islice(planner.ranked(), profiler.FAVOURITES))
    sizes = (planner.sizes._replace(m=8 * (1 + index // 16), n=512 << index % 16) for index in range(count))
    return [records.Record(records.gpu_key(H100), planner.kind, own, timings) for own in sizes]


def _import(count: int, folder: Path) -> Work:
    (path := folder / "tuning.json").write_bytes(records.dump(_records(count)))
    return lambda: archive.import_from(path, with_kernels=False).records == count


def _export(count: int, folder: Path) -> Work:
    for record in _records(count):
        store.save(record)
    return lambda: archive.export(with_kernels=False)[1].records == count


def _plans(count: int, folder: Path) -> Work:
    for record in _records(count):
        store.save(record)
    lowered = Shape(7, 512, 512).lowered("bfloat16")  # beside a record, so that its bucket has to be searched
    return lambda: all(make_plan(lowered.problem, H100, lowered.request).launches for _ in range(PLANS))


def _inserts(count: int, folder: Path) -> Work:
    batches = np.random.default_rng(0).permutation(count * _KEYS_PER_INSERT).reshape(count, -1)

    def work() -> bool:
        table = HashTable("int64", "int64", device="cpu")
        for keys in batches:
            table.insert(keys, keys)
        return len(table) == batches.size and np.array_equal(table.query(batches[0])[0], batches[0])

    return work


def _grouped_views(count: int, folder: Path) -> Work:
    operands, paddings = [np.ones((16, 16), np.float16)] * count, itertools.count()

    def work() -> bool:
        buffer = np.empty((16, 16 * (count + next(paddings))), np.float16)  # a new layout, which no cache knows
        out = np.split(buffer[:, : 16 * count], count, axis=1)
        return bool(explain(grouped_gemm, operands, operands, out=out, arch="sm_90").launches)

    return work


def _listed_blocks(count: int, folder: Path) -> Work:
    weights, blocks = (list(np.zeros((count, 8, 8), np.float32)) for _ in range(2))
    indices = np.arange(count), np.zeros(count, int), np.zeros(count, int)
    return lambda: bool(explain(block_update, weights, blocks, *indices, arch="sm_90").launches)


CASES: dict[str, tuple[int, Callable[[int, Path], Work]]] = {
    "reading a shape file of {:,} rows with subtotals": (1000, _shape_file),
    "reading a file of {:,} voxels": (100_000, _voxel_file),
    "importing {:,} tuning records": (500, _import),
    "exporting {:,} tuning records": (500, _export),
    f"{PLANS} plans beside {{:,}} tuning records of their kind": (500, _plans),
    f"{{:,}} inserts of {_KEYS_PER_INSERT} keys into a host HashTable": (100, _inserts),
    "planning a grouped_gemm into {:,} views of one buffer": (300, _grouped_views),
    "planning a block_update of {:,} listed blocks and weights": (1000, _listed_blocks),
}
"""By title: the usual size, and the function that prepares the work for a size in an empty folder."""


def _timed(prepare: Callable[[int, Path], Work], count: int) -> tuple[float, bool]:
    """The milliseconds of the quickest round, and whether all rounds were right. The user's cache is left alone."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, {settings.CACHE_DIR: folder}):
        work, seconds, is_right = prepare(count, Path(folder)), [], True
        for _ in range(ROUNDS):
            start = time.perf_counter()
            is_right &= work()
            seconds.append(time.perf_counter() - start)
    return 1e3 * min(seconds), is_right


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    for title, (count, prepare) in CASES.items():
        usual, is_right = _timed(prepare, count)
        yield Measurement(title.format(count), "ms", {OURS: usual}, is_right)
        tenfold, is_right = _timed(prepare, 10 * count)
        note, details = f"{tenfold / usual:.1f} times as long", {"growth": tenfold / usual}
        yield Measurement(title.format(10 * count), "ms", {OURS: tenfold}, is_right, note=note, details=details)
