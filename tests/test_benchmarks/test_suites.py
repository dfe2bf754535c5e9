"""Each workload suite of `bench`, from the command line to its JSON, at small sizes."""

import itertools
import json
import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.pretend_tuning import PretendHarness
from support.processes import ROOT, finish, start

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.benchmarks import (
    accuracy_suite,
    cold_jobs,
    cold_suite,
    contraction_suite,
    contractions,
    conv_suite,
    data_suite,
    dtype_suite,
    epilogue_suite,
    filter_suite,
    host_suite,
    indexed_suite,
    random_layer_suite,
    random_products,
    random_tile_suite,
    reduction_suite,
    scaling_suite,
    sparse_scaling_suite,
    specialised_layer_suite,
    startup_suite,
    tile_suite,
    tile_trials,
    transfer_suite,
    voxelize_suite,
)
from cutlass_ops.benchmarks.layer import Layer
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.cli.main import main
from cutlass_ops.dispatch import backend
from cutlass_ops.runtime.jit import compile_queue
from cutlass_ops.tuning import profiler, store

pytestmark = pytest.mark.usefixtures("gpu_or_stand_in")
REAL_STORE = store.folder
"""The store that follows the cache's variable. Each test is otherwise given one in a folder of its own."""


@pytest.fixture
def bench(tmp_path, capsys):
    """Runs a suite, checks what all suites share, and returns the rows of its JSON by title."""

    def bench(suite, *arguments, status=0):
        actual = main(["bench", "--suite", suite, *map(str, arguments), "--json", str(tmp_path / "out.json")])
        output, errors = capsys.readouterr()
        assert actual == status, output + errors
        document = json.loads((tmp_path / "out.json").read_text())
        assert (document["format"], document["version"], document["suite"]) == ("cutlass-ops-bench", 1, suite)
        assert all(row["title"] in output and "cutlass_ops" in row["figures"] for row in document["results"])
        assert ("WRONG" in output) == bool(status)
        return document["results"]

    return bench


def peers(rows):
    return [[name for name in row["figures"] if name != "cutlass_ops"] for row in rows]


class TestHost:
    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        monkeypatch.setattr(host_suite, "SETS", 2)
        monkeypatch.setattr(host_suite, "IMAGE_SIDE", 4)

    def test_has_a_checked_row_for_each_kind_of_call(self, bench):
        rows = bench("host")
        assert peers(rows) == [["torch"], ["torch"], ["torch"], ["ours on tensors"], ["CuPy"]]
        assert all(row["is_right"] and row["ratio"] > 0 for row in rows)

    def test_finds_a_wrong_product_and_needs_no_cupy(self, bench, monkeypatch):
        gemm = host_suite.gemm
        monkeypatch.setattr(host_suite, "gemm", lambda a, b, **more: gemm(a, b, alpha=1.01, **more))
        monkeypatch.setattr(host_suite, "installed_cupy", lambda: None)
        assert [row["is_right"] for row in bench("host", status=1)] == [False, True, False, False]


def scale_results(monkeypatch, module, name, factor=1.1):
    """Makes the op that a suite calls return wrong values."""
    op = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arrays, **keywords: op(*arrays, **keywords) * factor)


def test_the_filters_suite_checks_each_job_and_finds_a_wrong_one(bench, monkeypatch):
    for name, value in {"SIDE": 40, "SAMPLES": 5000, "installed_cupy": lambda: None}.items():
        monkeypatch.setattr(filter_suite, name, value)
    monkeypatch.setattr(filter_suite, "jobs", lambda jobs=filter_suite.jobs: list(jobs())[::4])
    assert [row["is_right"] for row in bench("filters")] == [True] * 5
    scale_results(monkeypatch, filter_suite.signal, "convolve", 1.001)
    assert [row["is_right"] for row in bench("filters", status=1)] == [False, False, False, True, True]


def test_specialised_layers_are_checked_in_their_own_passes(bench, monkeypatch):
    small = [replace(own, batch=1, sides=own.taps) for own in specialised_layer_suite.LAYERS[3:6]]
    monkeypatch.setattr(specialised_layer_suite, "LAYERS", small)
    titles = [row["title"] for row in bench("specialised-layers", "--dtype", "float32") if row["is_right"]]
    assert [title.split()[3] for title in titles] == ["forward,", "grad_input,", "grad_weight,"]


def test_random_layers_have_one_to_three_axes_and_are_checked(bench, monkeypatch):
    monkeypatch.setattr(random_layer_suite, "_ELEMENTS", range(1 << 13))
    rows = bench("random-layers", "--problems", 8)
    assert [row["is_right"] for row in rows] == [True] * 8
    assert {len(layer.sides) for layer, _ in itertools.islice(random_layer_suite.drawn(0), 99)} == {1, 2, 3}


class TestEpilogues:
    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        monkeypatch.setattr(epilogue_suite, "SHAPES", [Shape(64, 64, 16, b_layout="column")])

    def test_has_a_checked_row_for_each_epilogue(self, bench):
        rows = bench("epilogues", "--dtype", "float16")
        titles = [row["title"].partition(", ")[2] for row in rows if row["is_right"]]
        assert titles == ["no epilogue", "bias and relu", "bias and gelu", "bias and gelu_tanh", "c"]

    def test_finds_an_epilogue_that_is_left_out(self, bench, monkeypatch):
        monkeypatch.setattr(epilogue_suite, "gemm", lambda a, b, **epilogue: co.gemm(a, b))
        assert [row["is_right"] for row in bench("epilogues", status=1)] == [True, False, False, False, False]


def test_dtypes_uses_the_portable_family_for_its_rows_alone(bench, monkeypatch):
    shape, families, benchmark = Shape(64, 64, 64, b_layout="column"), [], dtype_suite.benchmark
    dtypes = list(dict.fromkeys(dtype for dtype, _ in dtype_suite.CASES))
    monkeypatch.setenv(settings.FAMILY, "auto")
    monkeypatch.setattr(dtype_suite, "CASES", [(dtype, shape) for dtype in dtypes])
    monkeypatch.setattr(dtype_suite, "PORTABLE_CASES", [("float16", shape)])
    monkeypatch.setattr(dtype_suite, "GRAM_SHAPE", (103, 5))
    monkeypatch.setattr(
        dtype_suite, "benchmark", lambda *case: families.append(settings.forces_portable_family()) or benchmark(*case)
    )
    rows = bench("dtypes")
    assert [row["title"].split(",")[0] for row in rows if row["is_right"]] == [*dtypes, "float64", "float16"]
    assert families == [False] * len(dtypes) + [True]
    assert os.environ[settings.FAMILY] == "auto"


class TestAccuracy:
    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        monkeypatch.setattr(accuracy_suite, "SIZES", [(64, 64, 128)])

    def test_has_an_error_for_each_distribution_and_precision(self, bench):
        rows = bench("accuracy")
        assert [row["title"].split(", ")[-1] for row in rows] == ["full", "fma", "tf32"] * 4
        assert all(0 < error < 1e-3 for row in rows for error in row["figures"].values())

    def test_allows_the_error_of_tf32_only_to_tf32(self, bench, monkeypatch):
        scale_results(monkeypatch, accuracy_suite, "gemm", 1 + 3e-4)
        assert [row["is_right"] for row in bench("accuracy", status=1)] == [False, False, True] * 4


class TestData:
    @pytest.mark.parametrize("dtype", ["float64", "complex128", "float32"])
    def test_notices_an_error_of_many_units(self, bench, monkeypatch, dtype):
        monkeypatch.setattr(data_suite, "SIDE", 64)
        monkeypatch.setattr(data_suite, "KINDS", ["normal", "one NaN"])
        assert [row["is_right"] for row in bench("data", "--dtype", dtype)] == [True] * 4
        scale_results(monkeypatch, data_suite, "gemm", 1 + 1e-4)
        assert [row["is_right"] for row in bench("data", "--dtype", dtype, status=1)] == [False] * 4


class TestConvolutions:
    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        monkeypatch.setattr(conv_suite, "shapes_of", lambda name: [Layer.square(1, 6, 8, 8, 3)])

    def test_tunes_only_after_the_untuned_rows(self, bench, monkeypatch, tmp_path):
        (tmp_path / "layers.csv").write_text("n,c,h,w,k,filter_h,filter_w\n1,8,5,5,8,3,3\n")
        events, benchmark = [], conv_suite.benchmark
        monkeypatch.setattr(conv_suite, "tune_shape", lambda layer, dtype: events.append("tune"))
        monkeypatch.setattr(conv_suite, "benchmark", lambda *case: events.append("time") or benchmark(*case))
        rows = bench("convolutions", "--shapes", tmp_path / "layers.csv", "--tune")
        assert events == ["time"] * 13 + ["tune", "time"] * 4
        assert [row["group"].endswith(" tuned") for row in rows] == [False] * 13 + [True] * 4
        assert (rows[1]["group"], rows[1]["title"]) == (
            "file grad_input channels_last bfloat16",
            "1x5x5 8>8 3x3/1 grad_input",
        )
        assert len(json.loads((tmp_path / "out.json").read_text())["summary"]) == 17

    def test_needs_no_file_and_tunes_nothing_unasked(self, bench, monkeypatch):
        monkeypatch.delattr(conv_suite, "tune_shape")
        assert peers(bench("convolutions")) == [["cuDNN"]] * 9

    def test_refuses_a_file_of_products(self, tmp_path, capsys):
        (tmp_path / "shapes.csv").write_text("m,n,k\n1,2,3\n")
        assert main(["bench", "--suite", "convolutions", "--shapes", str(tmp_path / "shapes.csv")]) == 1
        assert "takes a file of convolutions" in capsys.readouterr().err


class TestIndexed:
    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        sizes = {"STORED_ROWS": 100, "GATHERED_ROWS": 40, "CHANNELS": 16, "GROUPS": 2, "RAGGED_SIZES": [(8, 16, 16)]}
        sizes |= {"BLOCKS": 5, "BLOCK_SIDE": 8, "MATRICES": 2, "MATRIX_SIDE": 16, "CALLS": 2}
        for name, size in sizes.items():
            monkeypatch.setattr(indexed_suite, name, size)

    def test_has_checked_rows_for_gathers_groups_and_blocks(self, bench):
        assert [row["is_right"] for row in bench("indexed")] == [True] * (9 + 6 + 8)

    def test_finds_wrong_gathers_and_blocks(self, bench, monkeypatch):
        scale_results(monkeypatch, indexed_suite, "gather_gemm")
        monkeypatch.setattr(
            indexed_suite, "block_update", lambda to, blocks, *at, **more: co.block_update(to, -blocks, *at, **more)
        )
        assert [row["is_right"] for row in bench("indexed", status=1)] == [False] * 9 + [True] * 6 + [False] * 8


@pytest.fixture
def voxels(tmp_path):
    sites = np.argwhere(np.random.default_rng(0).random((1, 6, 6, 6)) < 0.3)
    np.savez(tmp_path / "voxels.npz", indices=sites, spatial_shape=[6, 6, 6])
    return tmp_path / "voxels.npz", len(sites)


def test_sparse_scaling_multiplies_the_voxels(bench, monkeypatch, voxels):
    path, count = voxels
    monkeypatch.setattr(sparse_scaling_suite, "CHANNELS", 16)
    monkeypatch.setattr(sparse_scaling_suite, "COPIES", (1, 3))
    rows = bench("sparse-scaling", "--voxels", path)
    assert [(row["title"].split()[1], row["unit"], row["is_right"]) for row in rows] == [
        (str(copies * count), unit, True) for copies in (1, 3) for unit in ("ms", "MiB")
    ] * 2


def test_voxelize_checks_sites_and_means(bench, monkeypatch):
    monkeypatch.setattr(voxelize_suite, "POINTS", [500])
    assert [(row["unit"], row["is_right"]) for row in bench("voxelize")] == [("us", True), ("MiB", True)] * 2
    for fault in ({"reduce": "max"}, {"bounds": (0.5, 9)}):
        monkeypatch.setattr(
            voxelize_suite, "voxelize", lambda *given, own=fault, **more: co.sparse.voxelize(*given, **more | own)
        )
        assert [row["is_right"] for row in bench("voxelize", status=1)] == [True, True, False, False]


def test_scaling_needs_no_gpu_and_leaves_the_users_cache_alone(bench, monkeypatch, tmp_path):
    monkeypatch.setattr("cutlass_ops.cli.bench._prepare", None)
    monkeypatch.setattr(store, "folder", REAL_STORE)
    monkeypatch.setenv(settings.CACHE_DIR, str(tmp_path / "cache"))
    monkeypatch.setattr(scaling_suite, "CASES", {title: (2, case) for title, (_, case) in scaling_suite.CASES.items()})
    monkeypatch.setattr(scaling_suite, "ROUNDS", 1)
    monkeypatch.setattr(scaling_suite, "PLANS", 1)
    rows = bench("scaling")
    assert [(row["is_right"], "growth" in row["details"]) for row in rows] == [(True, False), (True, True)] * 8
    assert not (tmp_path / "cache").exists()


def test_transfers_are_checked_and_need_no_cupy(bench, monkeypatch):
    monkeypatch.setattr(transfer_suite, "SIDES", [64])
    assert peers(bench("transfers")) == [["CuPy"]]
    monkeypatch.setattr(transfer_suite, "installed_cupy", lambda: None)
    scale_results(monkeypatch, transfer_suite, "gemm", 1.001)
    assert peers(bench("transfers", status=1)) == [[]]


def test_cold_runs_each_job_beside_torch_and_checks_it(bench, monkeypatch):
    def in_this_process(_, module, *job, cache):
        return [list(row) for row in cold_jobs.JOBS[job[0]](job[1] == "cutlass_ops")] if job else [1.0]

    monkeypatch.setattr(cold_suite, "rows_printed_by", in_this_process)
    monkeypatch.setattr(cold_jobs, "JOBS", cold_jobs.JOBS | {"resnet": lambda is_ours: [("step", "s", 1, None)]})
    for name, size in {"LONGEST": 9, "LENGTHS": 2, "WIDTH": 16, "SIDE": 32}.items():
        monkeypatch.setattr(cold_jobs, name, size)
    rows = {row["title"]: row for row in bench("cold")}
    assert rows["4 layers at 2 lengths, empty cache"]["is_right"]
    assert list(rows["a new length, median of 9, full cache"]["figures"]) == ["cutlass_ops", "torch"]
    scale_results(monkeypatch, cold_jobs, "gemm", 1.1)
    assert [row["is_right"] for row in bench("cold", status=1)].count(False) == 2


class TestStartup:
    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        monkeypatch.setattr(startup_suite, "CALLS", {"first call": ("float16", 64, 64, 64)})
        monkeypatch.setattr(startup_suite, "TUNED", [])

    def test_leaves_the_users_cache_and_folder_alone(self, bench, monkeypatch, tmp_path):
        (tmp_path / "cutlass_ops.py").write_text("raise SystemExit('the working folder was searched')")
        monkeypatch.setattr(sys, "path", [os.path.abspath(folder) for folder in sys.path])
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv(settings.CACHE_DIR, str(tmp_path / "cache"))
        titles = [row["title"] for row in bench("startup")]
        assert titles == ["import", "first call, empty kernel cache", "first call, warm kernel cache"]
        assert not (tmp_path / "cache").exists()

    @pytest.mark.gpu
    def test_tunes_twice(self, bench, monkeypatch):
        monkeypatch.setattr(startup_suite, "TUNED", [(64, 64, 64, "column")])
        titles = [row["title"] for row in bench("startup")[3:]]
        assert titles == [f"tuning 64 x 64 x 64 NT, {state} kernel cache" for state in ("empty", "warm")]

    def test_a_failure_shows_the_rows_so_far_and_keeps_the_old_json(self, monkeypatch, tmp_path, capsys):
        monkeypatch.setattr(startup_suite, "CALLS", {"first call": ("no such dtype", 1, 1, 1)})
        (tmp_path / "old.json").write_text("old")
        assert main(["bench", "--suite", "startup", "--json", str(tmp_path / "old.json")]) == 1
        output, errors = capsys.readouterr()
        assert "import, s" in output
        assert errors.startswith("cutlass-ops: a process of the suite failed: TypeError")
        assert (errors.count("\n"), (tmp_path / "old.json").read_text()) == (1, "old")


@pytest.mark.hopper
class TestTiles:
    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        monkeypatch.setattr(profiler, "FAVOURITES", 2)
        monkeypatch.setattr(tile_suite, "SIZE_RANGES", [(1, ((1, 1), *[(128, 1024)] * 3))])
        if backend.uses_reference():
            monkeypatch.setattr(compile_queue, "cubins", lambda sources: None)
            monkeypatch.setattr(
                tile_trials, "scratch_harness", lambda _, planner, device: nullcontext(PretendHarness(planner))
            )

    def test_the_options_decide_the_problems(self, bench):
        def drawn(seed, extra_tiles):
            rows = bench("tiles", "--seed", seed, "--problems", 2, "--extra-tiles", extra_tiles, "--misaligned", 0)
            assert [len(row["details"]["timings"]) for row in rows] == [2 + extra_tiles] * 2
            return [row["title"] for row in rows]

        assert drawn(0, 0) == drawn(0, 1) != drawn(1, 0)

    def test_the_cost_model_script_reads_its_json_and_the_older_lines(self, bench, tmp_path):
        rows = bench("tiles", "--problems", 2, "--extra-tiles", 0)
        (tmp_path / "old.jsonl").write_text("".join(json.dumps(row["details"]) + "\n" for row in rows))
        files = tmp_path / "out.json", tmp_path / "old.jsonl"
        assert finish(start(ROOT / "scripts/fit_cost_model.py", "check", *files))[0].startswith("4 problems, 8 timings")

    def test_random_tiles_are_timed_and_their_models_are_fitted(self, bench, tmp_path, monkeypatch):
        monkeypatch.setattr(random_products, "MOST_BYTES", 2 * random_tile_suite.FEWEST_BYTES)
        rows = bench("random-tiles", "--problems", 2, "--extra-tiles", 1)
        tiles = [tile for row in rows for tile, *_ in row["details"]["timings"]]
        assert 0 < sum(tile.endswith("_thin") for tile in tiles) < len(tiles)
        output, _ = finish(start(ROOT / "scripts/fit_random_tiles.py", tmp_path / "out.json"))
        assert "fitted: 2 problems" in output


class TestContractions:
    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        def shrunk(array):
            return replace(array, shape=tuple(min(extent, 5) for extent in array.shape))

        groups = {
            group: [replace(own, a=shrunk(own.a), b=shrunk(own.b)) for own in listed[:: 1 + len(listed) // 6]]
            for group, listed in contraction_suite.GROUPS.items()
        }
        monkeypatch.setattr(contraction_suite, "GROUPS", groups)
        monkeypatch.setattr(random_products, "LONGEST_SIDE", 20)
        monkeypatch.setattr(contractions, "_MOST_CALLS", 1)
        if backend.uses_reference():
            monkeypatch.setattr(contractions, "installed_cupy", lambda: None)

    def test_every_group_has_checked_rows(self, bench):
        rows = bench("contractions")
        assert {row["group"] for row in rows if row["is_right"]} == set(contraction_suite.GROUPS)

    def test_finds_a_wrong_product(self, bench, monkeypatch):
        monkeypatch.setattr(contractions, "explain", lambda *_: SimpleNamespace(tile="", split_k=1, copies=()))
        monkeypatch.setattr(contractions, "gemm", lambda a, b: co.gemm(a, b) * 2)
        assert all(row["is_right"] == (row["group"] == "einsum") for row in bench("contractions", status=1))

    def test_the_hunt_follows_its_seed_and_lists_the_worst_first(self, bench):
        first, again, other = (bench("random", "--seed", seed, "--problems", 6) for seed in (1, 1, 2))
        assert {row["title"] for row in first} == {row["title"] for row in again} != {row["title"] for row in other}
        ratios = [row["ratio"] for row in first if row["ratio"]]
        assert ratios == sorted(ratios)


class TestReductions:
    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        monkeypatch.setattr(reduction_suite, "JOBS", [job._replace(sizes=(70, 40, 8)) for job in reduction_suite.JOBS])
        monkeypatch.setattr(reduction_suite, "LARGEST_SIDE", 30)
        monkeypatch.setattr(torch, "compile", lambda function, dynamic: function)

    def test_every_job_is_checked_and_has_its_peers(self, bench):
        assert peers(bench("reductions")) == [*[["torch", "torch.compile"]] * 4, []] * 2

    def test_finds_wrong_results(self, bench, monkeypatch):
        for name in "_distance", "_gaussian":
            monkeypatch.setattr(reduction_suite, name, lambda acc, *_: acc)
        assert not any(row["is_right"] for row in bench("reductions", status=1))
