"""Files that are too large, that claim to be, or that hold what a terminal would act on."""

import contextlib
import io
import json
import os
import struct
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.processes import run_script

from cutlass_ops.benchmarks import voxels
from cutlass_ops.cli.main import main
from cutlass_ops.runtime.jit import kernel_cache
from cutlass_ops.tuning import records, store

EXPORT = Path(__file__).parents[1] / "data" / "export-0.1.zip"
RECORD = {"gpu": "G", "kind": "K", "batch": 1, "m": 2, "n": 3, "k": 4, "timings": [["64x8", 1, 2.5]]}
KERNEL = f"kernels/v1/gemm-{'0' * 32}.cubin"
SHAPES, IMPORT, VOXELS = ("explain", "--shapes"), ("cache", "import"), ("bench", "--voxels")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTLASS_OPS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CUTLASS_OPS_CACHE_MB", raising=False)


@pytest.fixture
def command(capsys):
    def command(*arguments, status=0):
        actual = main(list(map(str, arguments)))
        output, errors = capsys.readouterr()
        assert (actual, errors.count("\n")) == (status, status), errors[:1000]
        assert len(errors) < 500
        return errors if status else output

    return command


def document(*listed, version=1):
    return json.dumps({"format": records.FORMAT, "version": version, "records": listed}).encode()


def sparse(start=b"", end=b""):
    """Writes a file of 3 GB that takes no room on the disk."""

    def write(path):
        with path.open("wb") as file:
            file.write(start)
            file.truncate(3 << 30)
            file.seek(0, os.SEEK_END)
            file.write(end)

    return write


def zipped(members, claimed=None, method=zipfile.ZIP_DEFLATED):
    """Writes a zip file whose last member may claim another size, as packing gigabytes would take too long."""

    def write(path):
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
            if claimed:
                archive.infolist()[-1].file_size = claimed

    return write


def with_huge_lzma_dictionary(members):
    def write(path):
        zipped(members, method=zipfile.ZIP_LZMA)(path)
        properties = b"\x05\x00\x5d"
        path.write_bytes(path.read_bytes().replace(properties + struct.pack("<I", 8 << 20), properties + b"\xff" * 4))

    return write


def npz(*shape, dtype="<i4"):
    """The members of a voxel file whose indices have a header and no data."""
    indices, sides = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(indices, {"descr": dtype, "fortran_order": False, "shape": shape})
    np.save(sides, [4, 4, 4])
    return {"spatial_shape.npy": sides.getvalue(), "indices.npy": indices.getvalue()}


def text(content):
    return lambda path: path.write_text(content)


def endless(path):
    path.symlink_to("/dev/zero")


HUGE_DIRECTORY = sparse(b"PK", struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, 3 << 30, 0, 0))
NO_RECORDS = {"tuning.json": document()}
PAST_A_LIMIT = {
    "3 GB of shapes": (SHAPES, sparse(), "larger than 8 MiB"),
    "endless shapes": (SHAPES, endless, "larger than 8 MiB"),
    "10 MB with no header": (SHAPES, text("1,2,3\n" * 1_700_000), "larger than 8 MiB"),
    "many lines": (SHAPES, text("m,n,k\n" + "1,2,3\n" * 100_000), "more than 100,000 lines"),
    "no header": (SHAPES, text(("1," * 39 + "1\n") * 99_999), "none of the first 820 lines is a header"),
    "a long line": (SHAPES, text("m,n,k\n" + "1," * 10**6), "line 2: it has 2,000,000 characters"),
    "3 GB to import": (IMPORT, sparse(), "at most 128 MiB"),
    "an endless import": (IMPORT, endless, "at most 128 MiB"),
    "3 GB that start as a zip": (IMPORT, sparse(b"PK"), "it is damaged"),
    "a huge directory": (IMPORT, HUGE_DIRECTORY, "directory is larger than 16 MiB"),
    "1.5 GB of records": (IMPORT, zipped(NO_RECORDS, 1500 << 20), "unpacks to 1,572,864,000 bytes"),
    "1.5 GB of kernels": (IMPORT, zipped({**NO_RECORDS, KERNEL: b""}, 1500 << 20), "take 1500.0 MiB"),
    "a huge kernel": (IMPORT, zipped({**NO_RECORDS, KERNEL: b""}, 200 << 20), "the limit is 64 MiB"),
    "a damaged LZMA export": (IMPORT, with_huge_lzma_dictionary(NO_RECORDS), "it is damaged"),
    "2^32 voxels": (VOXELS, zipped(npz(2**32, 4)), "claims the shape (4294967296, 4)"),
    "1.5 GB of voxels": (VOXELS, zipped(npz(1, 4), 1500 << 20), "the limit is 256 MiB"),
    "a huge directory of voxels": (VOXELS, HUGE_DIRECTORY, "directory is larger than 16 MiB"),
    "damaged LZMA voxels": (VOXELS, with_huge_lzma_dictionary(npz(0, 4)), "asks for too much memory"),
}
IN_2_GB = """
    import contextlib, io, json, os, resource
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
    from cutlass_ops.cli.main import main
    for arguments in json.loads(os.environ["COMMANDS"]):
        with contextlib.redirect_stderr(io.StringIO()) as errors, contextlib.redirect_stdout(io.StringIO()):
            status = main(arguments)
        print(json.dumps([status, errors.getvalue()]))
"""


def in_2_gb(*commands):
    """The exit status and the errors of each command. BLAS would reserve address space for each core."""
    listed = json.dumps([list(map(str, arguments)) for arguments in commands])
    output, _ = run_script(IN_2_GB, COMMANDS=listed, OPENBLAS_NUM_THREADS=1, CUDA_VISIBLE_DEVICES="")
    return list(map(json.loads, output.splitlines()))


def test_each_file_past_a_limit_gets_one_line_within_2_gb(tmp_path):
    for name, (_, write, _) in PAST_A_LIMIT.items():
        write(tmp_path / name)
    outcomes = in_2_gb(*((*arguments, tmp_path / name) for name, (arguments, _, _) in PAST_A_LIMIT.items()))
    for (name, (_, _, cause)), (status, errors) in zip(PAST_A_LIMIT.items(), outcomes, strict=True):
        assert (status, errors.count("\n")) == (1, 1), name
        assert errors.startswith(f"cutlass-ops: {tmp_path / name}")
        assert cause in errors
    assert not (tmp_path / "cache").exists()


def test_a_huge_file_with_the_name_of_a_cache_entry_counts_as_damaged(tmp_path):
    for name in (KERNEL, f"tuning/v1/{'0' * 16}/1x2x3x4.json"):
        (tmp_path / "cache" / name).parent.mkdir(parents=True)
        sparse()(tmp_path / "cache" / name)
    assert in_2_gb(("cache", "list"), ("cache", "export", tmp_path / "warm.zip")) == [[0, ""]] * 2
    assert kernel_cache.folder.read(Path(KERNEL).name) is None


def test_too_many_voxels_are_refused(command, tmp_path, monkeypatch):
    monkeypatch.setattr(voxels, "_MOST_VOXELS", 2)
    np.savez(tmp_path / "voxels.npz", indices=np.zeros((3, 4), int), spatial_shape=[4, 4, 4])
    assert "it has 3 voxels, and the limit is 2" in command(*VOXELS, tmp_path / "voxels.npz", status=1)


@pytest.mark.parametrize(("sides", "cause"), [(range(10**5), "of shape (100000,)"), ([4, 4, 2**40], "at most 2^30")])
def test_a_bad_spatial_shape_is_not_echoed_whole(command, tmp_path, sides, cause):
    np.savez(tmp_path / "voxels.npz", indices=np.zeros((3, 4), int), spatial_shape=sides)
    assert cause in command(*VOXELS, tmp_path / "voxels.npz", status=1)


@pytest.mark.parametrize("dtype", ["<i4", ">i8", "u1", "<u8"])
def test_voxels_may_have_any_integer_dtype_and_order(tmp_path, dtype):
    indices = np.asfortranarray(np.arange(12).reshape(3, 4), dtype)
    np.savez_compressed(tmp_path / "voxels.npz", indices=indices, spatial_shape=np.full(3, 12, dtype))
    assert voxels.read_voxels(tmp_path / "voxels.npz").indices.tolist() == indices.tolist()


def test_an_export_may_come_through_a_pipe(command, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[EXPORT.read_bytes()], daemon=True).start()
    assert "imported 3 tuned problems" in command(*IMPORT, pipe)


def test_an_export_that_could_not_be_imported_is_not_written(command, tmp_path, monkeypatch):
    command(*IMPORT, EXPORT)
    monkeypatch.setattr(records, "LARGEST_DOCUMENT", 1000)
    assert "copy the folder" in command("cache", "export", tmp_path / "warm.zip", status=1)
    assert not (tmp_path / "warm.zip").exists()


class TestRecords:
    @pytest.fixture
    def imported(self, command, tmp_path):
        def imported(content, status=0):
            (tmp_path / "tuning.json").write_bytes(content)
            return command(*IMPORT, tmp_path / "tuning.json", status=status)

        return imported

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"m": "12"}, "m: '12' is not a positive int"),
            ({"m": "x" * 2**21}, "m: 'xxx"),
            ({"gpu": [["x" * 100] * 100] * 100}, "gpu: [[...], "),
            ({"kind": "\x1b" * 2**21}, "kind: '\\x1b"),
            ({"timings": [["64x8", 1, 1], ["64x8", 1]]}, "timing 2: ['64x8', 1] is not a list of a tile"),
            ({"timings": [["64x8", 0, 1]]}, "timing 1, split_k: 0 is not"),
            ({"timings": 5}, "timings: 5 is not a list"),
        ],
        ids=lambda value: str(value)[:20],
    )
    def test_a_bad_field_is_located_and_cut_short(self, imported, change, message):
        errors = imported(document(*[RECORD] * 1234, RECORD | change, *[RECORD] * 766), status=1)
        assert f"record 1235 of 2001, {message}" in errors
        assert store.everything() == []

    def test_one_that_the_store_would_not_read_is_refused(self, imported):
        errors = imported(document(RECORD, RECORD | {"timings": [["x" * 1000, 1, 1]] * 1100}), status=1)
        assert "record 2 of 2 has 1,1" in errors

    @pytest.mark.parametrize("version", ["1", 0, None, "x" * 2**21], ids=lambda version: repr(version)[:5])
    def test_only_a_later_version_asks_for_an_upgrade(self, imported, version):
        assert imported(document(version=version), status=1).endswith("and must be the number 1\n")

    def test_a_tiny_time_is_kept(self, imported):
        imported(document(RECORD | {"timings": [["64x8", 1, 1e-5]]}))
        assert [record.timings[0][1] for record in store.everything()] == [1e-5]

    def test_they_are_listed_as_text(self, imported, command):
        imported(document(RECORD | {"gpu": "\x1b[2J\n\ud800", "kind": "k" * 1000, "timings": [["\x9b\u202e", 1, 1]]}))
        _, row, _ = command("cache", "list").splitlines()
        assert row.split()[:2] == ["\\x1b[2J\\n\\ud800", "k" * 200 + "..."]
        assert "\\x9b\\u202e" in row

    def test_they_are_listed_in_any_locale(self, imported):
        imported(document(RECORD | {"gpu": "Zo\xeb"}))
        with contextlib.redirect_stdout(io.TextIOWrapper(output := io.BytesIO(), "ascii")):
            assert main(["cache", "list"]) == 0
            assert b"Zo\\xeb" in output.getvalue()


def test_a_file_name_is_shown_as_text(command, tmp_path):
    (path := tmp_path / "a\x1b[2J\nb").touch()
    assert "a\\x1b[2J\\nb is empty" in command(*SHAPES, path, status=1)


def test_a_shape_that_only_planning_refuses_has_its_line(command, tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k\n8,8,8\n400000,400000,400000\n")
    errors = command(*SHAPES, tmp_path / "shapes.csv", "--dtype", "float32", status=1)
    assert "shapes.csv, line 3: the product of" in errors


class TestACacheInAnUnknownHome:
    @pytest.fixture(autouse=True)
    def unknown_home(self, own_cache, monkeypatch):
        monkeypatch.setenv("CUTLASS_OPS_CACHE_DIR", "~nobody2/x")

    @pytest.mark.parametrize("action", [["list"], ["clear"], ["import", EXPORT]], ids=lambda action: action[0])
    def test_is_named_by_each_command(self, command, action):
        assert "is '~nobody2/x', but '~nobody2' names no home folder" in command("cache", *action, status=1)

    def test_is_named_in_the_warning_of_a_library_call(self):
        output, errors = run_script("from support.pretend_tuning import tuned", "print(tuned(8, 8, 8)[0].chosen_by)")
        assert output == "measurement\n"
        assert "'~nobody2' names no home folder" in errors
