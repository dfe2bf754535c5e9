"""The command line."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.pretend_tuning import tuned
from support.processes import finish, start
from support.sparse_cases import Case

from cutlass_ops.benchmarks import results, sparse_suite
from cutlass_ops.benchmarks.layer import PASSES
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.benchmarks.voxels import read_voxels
from cutlass_ops.cli import cache
from cutlass_ops.cli.main import main
from cutlass_ops.kernels.standalone.delay import delay
from cutlass_ops.problems.gpu import H100
from cutlass_ops.runtime.jit import compile_queue
from cutlass_ops.tuning import profiler, store

VERSION_1 = Path(__file__).parents[1] / "data" / "tuning-v1.json"
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "CUTLASS_OPS_BACKEND": None}


@pytest.fixture
def command(capsys):
    def command(*arguments, status=0):
        capsys.readouterr()
        actual = main(list(map(str, arguments)))
        output, errors = capsys.readouterr()
        assert actual == status, errors
        return errors if status else output

    return command


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTLASS_OPS_CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.hopper
def test_demo_without_a_gpu_says_so_and_still_compiles():
    output, errors = finish(start("-m", "cutlass_ops", "demo", **NO_GPU))
    assert all(part in output for part in ("NumPy reference", "there is no GPU", "right:", "sm90_gemm", "but not run"))
    assert errors == ""


def test_doctor_without_a_gpu_says_what_to_mend():
    output, _ = finish(start("-m", "cutlass_ops", "doctor", **NO_GPU, CUTLASS_OPS_CACHE_DIR="/proc/none"), status=1)
    troubles = [line.split()[1] for line in output.splitlines() if line.startswith("PROBLEM")]
    assert troubles == ["driver", "GPU", "cache"]
    assert all(part in output for part in ("driver 580", "Set CUTLASS_OPS_CACHE_DIR", "compiles"))


@pytest.mark.parametrize("name", ["bench", "tune"])
def test_commands_that_need_a_gpu_say_so(name):
    _, errors = finish(start("-m", "cutlass_ops", name, 8, 8, 8, **NO_GPU), status=1)
    assert errors.startswith("cutlass-ops: a GPU is needed")


@pytest.mark.hopper
def test_explain(command):
    output = command(
        "explain", 100, 200, 4096, "--b-layout", "column", "--tile", "64x64_k2", "--split-k", 4, "--source"
    )
    assert all(
        part in output for part in ("100 x 200 x 4096 NT", "64x64_k2", "split_k      4", "pin", "Cluster<1, 1, 2>")
    )
    assert command("explain", "--suite", "misaligned").count("chosen by") == 9


@pytest.mark.hopper
def test_explain_convolutions(command):
    output = command("explain", "--suite", "resnet50", "--pass", "fused", "--pass", "grad_weight")
    assert (output.count(" fused, bfloat16"), output.count(" grad_weight, bfloat16")) == (23, 23)
    assert all(part in output for part in ("64x224x224 3>64 7x7/2", "im2col2d_k", "im2col2d_mn", "relu"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("explain",), "name some shapes"),
        (("explain", 1, 2), "give three sizes"),
        (("explain", 8, 8, 8, "--pass", "fused"), "--pass is for convolutions"),
        (("bench", "--suite", "quick", "--suite", "depthwise"), "have different peers"),
        (("explain", "--shapes", "absent.csv"), "No such file"),
        (("bench", "--json", "absent/results.json"), "absent is not a writable folder"),
        (("bench", "--plot", "plot.bmp"), "must end in .png"),
        (("cache", "export", "."), "is a folder"),
        (("bench", "--suite", "sparse", "--suite", "quick"), "takes no other shapes"),
        (("bench", "--suite", "sparse", "--dtype", "int8"), "runs only in bfloat16, float16, float32"),
        (("bench", "--suite", "sparse", "--hint", "forward"), "takes no --hint; its options are --dtype, --json, --v"),
        (("bench", "--suite", "sparse", "--plot", "plot.png"), "takes no --plot"),
        (("bench", "--suite", "host", "--suite", "sparse"), "takes no other shapes or suites"),
        (("bench", "--suite", "host", "--batch", 2), "the host suite takes no --batch"),
        (("bench", "--suite", "host", "--pass", "fused"), "takes no --pass"),
        (("bench", "--suite", "host", "--tune"), "takes no --tune"),
        (("bench", "--suite", "host", "--voxels", "absent.npz"), "takes no --voxels"),
        (("bench", "--suite", "host", "--seed", 0), "the host suite takes no --seed"),
        (("bench", "--suite", "indexed", "--dtype", "float16"), "chooses its own dtypes"),
        (("bench", "--suite", "tiles", "--shapes", "absent.csv"), "takes no --shapes"),
        (("bench", "--suite", "convolutions", "--memory", "channels_last"), "takes no --memory"),
        (("bench", 8, 8, 8, "--extra-tiles", 0), "--extra-tiles is for --suite tiles"),
        (("bench", "--batch", 2), "--batch is for M N K alone"),
        (("explain", "--suite", "quick", "--a-layout", "row"), "--a-layout is for M N K alone"),
        (("tune", 8, 8, 8, "--shapes", "absent.csv", "--b-layout", "column"), "takes the column b_layout"),
        (("explain", 8, 8, 8, "--memory", "channels_first"), "--memory is for convolutions"),
        (("bench", "--voxels", "absent.npz"), "No such file"),
        (("bench", "--voxels", __file__), "is no .npz file"),
    ],
)
def test_mistakes_get_one_line(command, arguments, message):
    errors = command(*arguments, status=1)
    assert message in errors
    assert errors.count("\n") == 1


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"indices": [[0, 1, 2, 3]]}, "with the arrays indices and spatial_shape"),
        ({"indices": [[1, 2, 3]], "spatial_shape": [4, 4, 4]}, "with the batch first"),
        ({"indices": [[0, 1.5, 2, 3]], "spatial_shape": [4, 4, 4]}, "float64 indices"),
        ({"indices": [[0, 1, 2, 3]], "spatial_shape": ["4", "4", "4"]}, "three sides"),
        ({"indices": [[0, 1, 2, 3], [0, 1, 4, 3]], "spatial_shape": [4, 4, 4]}, "indices[1] lies outside"),
    ],
)
def test_a_bad_voxel_file_is_refused(command, tmp_path, arrays, message):
    np.savez(tmp_path / "voxels.npz", **arrays)
    assert message in command("bench", "--voxels", tmp_path / "voxels.npz", status=1)


@pytest.mark.parametrize("method", ["STORED", "DEFLATED", "BZIP2", "LZMA"])
def test_damage_anywhere_in_a_voxel_file_gets_one_line_or_changes_nothing(tmp_path, method):
    path, arrays = tmp_path / "voxels.npz", {"indices": [[0, 1, 2, 3], [0, 3, 2, 1]], "spatial_shape": [4, 4, 4]}
    with zipfile.ZipFile(path, "w", getattr(zipfile, f"ZIP_{method}")) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    whole, errors = path.read_bytes(), []
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            voxels = read_voxels(path)
        except ValueError as error:
            errors.append(str(error))
        else:
            assert [voxels.indices.tolist(), voxels.spatial_shape] == list(arrays.values())
    assert all(error.startswith(f"{path} is ") and "\n" not in error for error in errors)
    assert sum("is damaged" in error for error in errors) > len(whole) / 2


@pytest.mark.usefixtures("own_cache")
class TestCache:
    @pytest.fixture
    def export(self, command, tmp_path):
        tuned(700, 904, 3000), tuned(8, 64, 64)
        compile_queue.cubins([delay(1, H100).kernel.source])
        assert "2 tuned problems and 1 kernels" in command("cache", "export", tmp_path / "warm.zip")
        return tmp_path / "warm.zip"

    def test_an_export_starts_a_deployment_warm(self, command, export, monkeypatch):
        before, listing = store.everything(), command("cache", "list")
        assert "700  904  3000" in listing
        assert command("cache", "clear") == "removed 2 tuned problems and 1 kernels\n"
        assert command("cache").startswith("0 tuned problems and 0 kernels")
        command("cache", "import", export)
        assert (store.everything(), command("cache", "list")) == (before, listing)
        monkeypatch.setattr(compile_queue, "submit", None)
        assert compile_queue.cubins([delay(1, H100).kernel.source])
        assert not tuned(700, 904, 3000)[1]

    def test_warm_compiles_what_is_missing_and_says_if_that_does_not_fit(self, command, monkeypatch):
        general_kernels = cache.general_kernels
        monkeypatch.setattr(cache, "general_kernels", lambda *given: general_kernels(*given)[:2])
        arguments = "cache", "warm", "--arch", "sm_80", "--dtype", "int8"
        assert command(*arguments).startswith("compiled 2 kernels for sm_80; all 2 are in ")
        assert command(*arguments).startswith("compiled 0 kernels")
        command("cache", "clear")
        monkeypatch.setenv("CUTLASS_OPS_CACHE_MB", "0.001")
        assert "raise CUTLASS_OPS_CACHE_MB" in command(*arguments, status=1)

    def test_warm_without_a_gpu_asks_for_the_architecture(self):
        assert "--arch sm_90" in finish(start("-m", "cutlass_ops", "cache", "warm", **NO_GPU), status=1)[1]

    def test_kernels_can_be_left_out(self, command, export):
        assert command("cache", "clear", "--only", "kernels") == "removed 0 tuned problems and 1 kernels\n"
        assert command("cache", "import", "--no-kernels", export) == "imported 2 tuned problems and 0 kernels\n"

    @pytest.mark.hopper
    def test_version_1_still_opens_whole(self, command, tmp_path):
        with zipfile.ZipFile(tmp_path / "old.zip", "w") as archive:
            archive.write(VERSION_1, "tuning.json")
        for path in (VERSION_1, tmp_path / "old.zip"):
            command("cache", "clear")
            command("cache", "import", path)
            assert tuned(24, 1760, 1760) == ((("64x24_k4_half_swap", 4), "measurement"), False)
            assert sorted(len(record.timings) for record in store.everything()) == [1, 2]

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ('"version": 1', '"version": 2', "format version is 2 and this release reads 1"),
            ("cutlass-ops-tuning", "other", 'does not say "format"'),
            ('"m": 3', '"m": -3', "-3 is not a positive int"),
            ("6.5", "NaN", "nan is not a positive float"),
            ('"k": 1001, ', "", "the field 'k' is missing"),
            ("]]}\n]}", "", "it is damaged"),
        ],
    )
    def test_a_bad_file_is_refused_whole(self, command, tmp_path, old, new, message):
        (tmp_path / "bad.json").write_text(VERSION_1.read_text().replace(old, new))
        assert message in command("cache", "import", tmp_path / "bad.json", status=1)
        assert store.everything() == []

    def test_a_damaged_export_is_refused_whole(self, command, export):
        command("cache", "clear")
        whole = export.read_bytes()
        export.write_bytes(whole[:-30])
        assert "it is damaged" in command("cache", "import", export, status=1)
        export.write_bytes(whole)
        with zipfile.ZipFile(export, "a") as archive:
            archive.writestr("kernels/v1/../../outside", b"")
        assert "the kernel '../../outside' is damaged" in command("cache", "import", export, status=1)
        assert command("cache").startswith("0 tuned problems and 0 kernels")


def test_results_as_table_json_and_plot():
    found = [
        results.ShapeResult(Shape(1000, 1000, 1000), True, 4.0, 8.0, True, "128x64", 1, "model"),
        results.ShapeResult(Shape(8, 8, 8), True, 2.0, 1.0, False, "64x8", 1, "model"),
        results.ShapeResult(Shape(9, 9, 9), False, 1.0, 8.0, True, "64x16", 1, "model"),
    ]
    text, document = results.as_text(found), json.loads(results.as_json(found, {"gpu": "G"}))
    assert text.splitlines()[1].split()[6:10] == ["4.0", "8.0", "2.00x", "500"]
    assert "WRONG" in text.splitlines()[2]
    assert "aligned: geometric mean 1.000x, worst 0.50x, of 2" in text
    assert (document["version"], document["gpu"], document["results"][2]["speedup"]) == (1, "G", 8)
    assert document["summary"]["all"]["geometric_mean"] == pytest.approx(2)
    assert results.as_plot(found, "title", "png").startswith(b"\x89PNG")


@pytest.mark.gpu
def test_demo_and_doctor_on_a_gpu(command):
    assert all(part in command("demo") for part in ("CUDA, on", "right:", "_gemm_float16", "TFLOP/s"))
    assert "PROBLEM" not in command("doctor")


@pytest.mark.gpu
def test_tune_then_bench(command, tmp_path, monkeypatch):
    monkeypatch.setattr(profiler, "FAVOURITES", 2)
    shapes = tmp_path / "shapes.csv"
    shapes.write_text("m,n,k,b_layout,batch\n300,200,100,column,1\n64,64,64,row,3\n")
    assert command("tune", "--shapes", shapes).count("tuned in") == 2
    assert command("tune", "--shapes", shapes).count("stored already") == 2
    command("bench", "--shapes", shapes, "--json", tmp_path / "out.json", "--plot", tmp_path / "out.svg")
    rows = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [(row["is_right"], row["chosen_by"], row["aligned"]) for row in rows] == [
        (True, "measurement", False),
        (True, "measurement", True),
    ]
    assert "<svg" in (tmp_path / "out.svg").read_text()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["tf32", "complex64", "int8", "float8_e4m3fn"])
def test_bench_in_other_dtypes(command, dtype):
    assert "right" in command("bench", 256, 256, 256, "--b-layout", "column", "--dtype", dtype)


@pytest.mark.gpu
def test_bench_convolutions(command, tmp_path):
    (tmp_path / "layers.csv").write_text("n,c,h,w,k,filter_h,filter_w,stride,pad\n2,64,20,24,64,3,3,2,1\n")
    passes = [word for which in PASSES for word in ("--pass", which)]
    command("bench", "--shapes", tmp_path / "layers.csv", *passes, "--json", tmp_path / "out.json")
    rows = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [row["shape"]["which_pass"] for row in rows if row["is_right"] and row["cudnn_microseconds"]] == [*PASSES]


@pytest.mark.gpu
def test_bench_sparse_layers_and_networks(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sparse_suite, "CHANNELS", (16,))
    monkeypatch.setattr(sparse_suite, "PEERS", {})
    case = Case(sides=(24, 40, 40))
    np.savez(tmp_path / "voxels.npz", indices=case.sites, spatial_shape=case.sides)
    command("bench", "--voxels", tmp_path / "voxels.npz", "--json", tmp_path / "out.json")
    rows = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [row["is_right"] and row["figures"]["cutlass_ops"] > 0 for row in rows] == [True] * 9
