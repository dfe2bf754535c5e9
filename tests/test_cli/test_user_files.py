"""What the cache and the commands may not delete, replace or expose."""

import errno
import os
import shutil
import stat
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.pretend_tuning import tuned
from support.processes import finish, start_script

from cutlass_ops.benchmarks import gemm_benchmark, results, sparse_suite
from cutlass_ops.benchmarks.measurements import OURS, Measurement
from cutlass_ops.cli import bench
from cutlass_ops.cli.main import main
from cutlass_ops.kernels.standalone.delay import delay
from cutlass_ops.problems.gpu import H100
from cutlass_ops.runtime.jit import compile_queue, kernel_cache
from cutlass_ops.tuning import store

HEX = "0123456789abcdef" * 2


@pytest.fixture
def command(capsys):
    def command(*arguments, status=0):
        capsys.readouterr()
        actual = main(list(map(str, arguments)))
        output, errors = capsys.readouterr()
        assert (actual, errors.count("\n")) == (status, status), errors
        return errors if status else output

    return command


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """A cache with one kernel and one tuning result."""
    monkeypatch.setenv("CUTLASS_OPS_CACHE_DIR", str(tmp_path / "cache"))
    tuned(8, 64, 64)
    compile_queue.cubins([delay(1, H100).kernel.source])
    (kernel,), (record,) = kernel_cache.folder.path.iterdir(), store.folder.path.rglob("*.json")
    return SimpleNamespace(kernel=kernel, record=record)


def old_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(100_000))
    os.utime(path, (0, 0))
    return path


@pytest.fixture
def users_files(cache, tmp_path):
    """Old, large, and named to look like entries."""
    kernels, group, elsewhere = cache.kernel.parent, cache.record.parent, old_file(tmp_path / "mine" / "1x2x3x4.json")
    names = "notes.txt", "mine.cubin", "1x2x3x4.json.bak", "download.part", f"backup/.{HEX}.part"
    names += f"backup/{cache.kernel.name}", f"backup/{cache.record.name}"
    files = [old_file(folder / name) for folder in (kernels, group.parent, group) for name in names]
    links = {kernels / f"linked-{HEX}.cubin": elsewhere, group / "1x2x3x4.json": elsewhere}
    links |= {kernels / f".{HEX}.part": elsewhere, group.parent / HEX[:16]: elsewhere.parent}
    for link, target in links.items():
        link.symlink_to(target)
    return [*files, *links, elsewhere]


def test_clear_counts_and_removes_only_entries(command, cache, users_files):
    assert "1 tuned problems and 1 kernels (0.0 MB)" in command("cache", "list")
    assert command("cache", "clear") == "removed 1 tuned problems and 1 kernels\n"
    assert [path for path in (cache.kernel, cache.record, *users_files) if path.exists()] == users_files


def test_a_trim_counts_and_removes_only_entries(cache, users_files, monkeypatch):
    monkeypatch.setenv("CUTLASS_OPS_CACHE_MB", "0.05")
    os.utime(cache.kernel, (0, 0))
    kernel_cache.folder.write(f"new-{HEX}.cubin", bytes(1000))
    tuned(512, 64, 64)
    assert [path for path in (cache.kernel, cache.record, *users_files) if not path.exists()] == []


def test_clear_removes_an_abandoned_write_but_not_one_under_way(command, cache):
    abandoned = [old_file(entry.with_name(f".{HEX}.part")) for entry in (cache.kernel, cache.record)]
    (under_way := cache.kernel.with_name(f".{HEX[::-1]}.part")).touch()
    command("cache", "clear")
    assert [path for path in (*abandoned, under_way) if path.exists()] == [under_way]


def test_tuning_results_are_never_evicted(command, tmp_path, monkeypatch):
    monkeypatch.setenv("CUTLASS_OPS_CACHE_MB", "0.001")
    for m in (64, 128, 256, 512):
        tuned(m, 64, 64)
    assert len(before := store.everything()) == 5
    command("cache", "export", "--no-kernels", tmp_path / "warm.zip")
    command("cache", "clear")
    command("cache", "import", tmp_path / "warm.zip")
    assert store.everything() == before


def test_an_export_holds_the_entries_that_are_linked_in(command, cache, tmp_path):
    for path in (cache.kernel, cache.record.parent):
        path.symlink_to(path.rename(tmp_path / path.name))
    assert "1 tuned problems and 1 kernels" in command("cache", "export", tmp_path / "warm.zip")


@pytest.fixture
def forbid(monkeypatch):
    """Makes a path unreadable, which its mode would not do for root."""

    def forbid(forbidden):
        def guarded(function):
            def call(path=".", *arguments, **options):
                if str(path) == str(forbidden):
                    raise PermissionError(errno.EACCES, "Permission denied", str(path))
                return function(path, *arguments, **options)

            return call

        for owner, name in ((os, "listdir"), (os, "scandir"), (Path, "open")):
            monkeypatch.setattr(owner, name, guarded(getattr(owner, name)))

    return forbid


@pytest.mark.parametrize(("entry", "levels_up"), [("kernel", 0), ("kernel", 1), *(("record", up) for up in range(3))])
def test_an_export_from_an_unreadable_cache_keeps_the_old_one(command, cache, forbid, tmp_path, entry, levels_up):
    command("cache", "export", export := tmp_path / "warm.zip")
    before, path = export.read_bytes(), getattr(cache, entry)
    forbid(path := (path, *path.parents)[levels_up])
    errors = command("cache", "export", export, status=1)
    assert f"the cache cannot be read: [Errno 13] Permission denied: '{path}'" in errors
    assert export.read_bytes() == before


@pytest.mark.parametrize("action", ["list", "clear"])
def test_an_unreadable_cache_is_not_called_empty(command, cache, forbid, action):
    forbid(cache.kernel.parent)
    assert "Permission denied" in command("cache", action, status=1)


@pytest.mark.parametrize("spoil", [Path.touch, lambda path: path.symlink_to("unmounted")], ids=["file", "broken link"])
def test_a_cache_that_is_no_folder_is_not_exported(command, tmp_path, spoil):
    shutil.rmtree(tmp_path / "cache")
    spoil(tmp_path / "cache")
    assert "the cache cannot be read" in command("cache", "export", tmp_path / "warm.zip", status=1)
    assert not (tmp_path / "warm.zip").exists()


def test_an_empty_export_does_not_replace_a_file(command, tmp_path):
    command("cache", "export", export := tmp_path / "warm.zip")
    before = export.read_bytes()
    command("cache", "clear")
    assert "has nothing to export" in command("cache", "export", export, status=1)
    assert export.read_bytes() == before
    assert "exported 0 tuned problems and 0 kernels" in command("cache", "export", tmp_path / "new.zip")


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA], ids=["bzip2", "LZMA"])
def test_an_export_with_damaged_compressed_data_is_refused(command, cache, tmp_path, method):
    with zipfile.ZipFile(export := tmp_path / "warm.zip", "w", method) as archive:
        archive.write(cache.record, "tuning.json")
    export.write_bytes((whole := export.read_bytes())[:50] + b"\xff" * 20 + whole[70:])
    assert "warm.zip was not imported: it is damaged" in command("cache", "import", export, status=1)


WRITERS = {
    "export": (("cache", "export"), b"PK"),
    "JSON": (("bench", 8, 8, 8, "--json"), b"{"),
    "plot": (("bench", 8, 8, 8, "--plot"), b"<?xml"),
    "sparse JSON": (("bench", "--suite", "sparse", "--json"), b"{"),
}


@pytest.mark.parametrize(("arguments", "start"), WRITERS.values(), ids=WRITERS)
class TestEveryOutput:
    @pytest.fixture(autouse=True)
    def timings_without_a_gpu(self, monkeypatch):
        monkeypatch.setattr(bench, "_prepare", lambda options, dtype: bench._check_outputs(options) or ("title", {}))
        monkeypatch.setattr(
            gemm_benchmark,
            "benchmark",
            lambda shape, *_: results.ShapeResult(shape, True, 1, 2, True, "64x8", 1, "model"),
        )
        monkeypatch.setattr(gemm_benchmark, "warm_call_microseconds", lambda dtype: {"ours": 1, "torch": 1})
        monkeypatch.setattr(sparse_suite, "measure", lambda inputs: [Measurement("layer", "us", {OURS: 1}, True)])

    @pytest.fixture
    def path(self, tmp_path):
        return old_file(tmp_path / "results" / "old.svg")

    def test_is_written_through_a_link(self, command, path, tmp_path, arguments, start):
        for name in ("old.svg", "new.svg"):
            (link := tmp_path / name).symlink_to(f"results/{name}")
            command(*arguments, link)
            assert link.is_symlink()
            assert path.with_name(name).read_bytes().startswith(start)

    @pytest.mark.parametrize("mode", [0o600, 0o664], ids=oct)
    def test_keeps_the_mode_and_the_owner(self, command, path, arguments, start, mode):
        owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), [os.getegid(), *os.getgroups()][-1])
        os.chown(path, *owner)
        path.chmod(mode)
        command(*arguments, path)
        assert (stat.S_IMODE((status := path.stat()).st_mode), status.st_uid, status.st_gid) == (mode, *owner)
        assert path.read_bytes().startswith(start)
        assert status.st_mtime > 0

    def test_does_not_replace_a_read_only_file(self, command, path, monkeypatch, arguments, start):
        path.chmod(0o444)
        monkeypatch.setattr(os, "access", lambda place, _: os.stat(place).st_mode & stat.S_IWUSR)  # as if not root
        assert "old.svg is read-only" in command(*arguments, path, status=1)
        assert not path.read_bytes().startswith(start)


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path):
    export = old_file(tmp_path / "results" / "warm.zip")
    script = f"""
        import resource, sys
        from cutlass_ops.cli.main import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
        sys.exit(main(["cache", "export", {str(export)!r}]))
    """
    _, errors = finish(start_script(script, PYTHONDONTWRITEBYTECODE=1), status=1)
    assert errors == f"cutlass-ops: {export} was not written: File too large\n"
    assert [path.read_bytes() for path in export.parent.iterdir()] == [bytes(100_000)]


def test_the_plot_may_not_replace_the_json(command, tmp_path):
    (tmp_path / "link.json").symlink_to("plot.svg")
    errors = command("bench", "--json", tmp_path / "link.json", "--plot", tmp_path / "plot.svg", status=1)
    assert "--json and --plot both name" in errors
