"""The kernel cache and the tuning store, with real processes that race, die and run out of room."""

import dataclasses
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.processes import SMALL_KERNELS, finish, run_script, start_script

from cutlass_ops.kernels.program import kernel_source
from cutlass_ops.problems.gpu import H100
from cutlass_ops.runtime import files
from cutlass_ops.runtime.jit import compile_queue, kernel_cache, toolchain

TUNE = "from support.pretend_tuning import tuned"


def small_kernel(number):
    return kernel_source("small", f'extern "C" __global__ void small(int* x) {{ *x = {number}; }}', H100)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTLASS_OPS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_two_thousand_sizes_take_a_dozen_tunings_and_a_new_process_none(cache):
    script = """
        results = [tuned(m, 256, 256) for m in range(1, 2001)]
        print(sum(raced for _, raced in results), *(selection.choice.tile for selection, _ in results))
    """
    (first, *first_tiles), (second, *second_tiles) = (run_script(TUNE, script)[0].split() for _ in range(2))
    assert (first, second) == ("12", "0")
    assert first_tiles == second_tiles


def test_eight_processes_share_an_empty_cache_and_damage_is_rebuilt(cache):
    script = """
        import os
        own = int(os.environ["OWN"])
        assert all(cubin(small_kernel(number)).startswith(b"\\x7fELF") for number in (100, own))
        print(len(compiled), sum(tuned(64, 64, k)[1] for k in (8, 16 << own)))
    """
    processes = [start_script(SMALL_KERNELS, TUNE, script, OWN=own) for own in range(8)]
    assert sum(int(finish(process)[0].split()[0]) for process in processes) == 9, "each kernel is compiled once"
    cubins, records = (entries(cache / name) for name in ("kernels", "tuning"))
    assert [path.suffix for path in cubins + records] == [".cubin"] * 9 + [".json"] * 9

    everything = "print(sum(tuned(64, 64, 8 << i)[1] for i in range(9)), end=' ')"
    everything += "\nfor number in (100, *range(8)): cubin(small_kernel(number))\nprint(len(compiled))"
    assert run_script(SMALL_KERNELS, TUNE, everything)[0].split() == ["0", "0"]

    for path in (cubins[0], records[0]):
        path.write_bytes(path.read_bytes()[:100])
    records[1].write_bytes(b"")
    flipped = bytearray(cubins[1].read_bytes())
    flipped[500] ^= 1
    cubins[1].write_bytes(flipped)
    cubins[2].write_bytes(cubins[3].read_bytes())
    assert run_script(SMALL_KERNELS, TUNE, everything)[0].split() == ["2", "3"]
    assert run_script(SMALL_KERNELS, TUNE, everything)[0].split() == ["0", "0"]


WORKS_FROM_MEMORY = """
    import warnings
    warnings.simplefilter("always")
    for _ in range(2):
        assert all(cubin(small_kernel(number)).startswith(b"\\x7fELF") for number in (1, 2))
        print(len(compiled), tuned(64, 64, 64)[1])
"""
FULL_DISK = """
    import resource, signal, sys
    sys.dont_write_bytecode = True
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
"""
NO_PASSWD_ENTRY = """
    import pwd
    def unknown(uid):
        raise KeyError(uid)
    pwd.getpwuid = unknown
"""


@pytest.mark.parametrize(
    ("preamble", "home"),
    [("", "/proc"), (FULL_DISK, "writable"), (NO_PASSWD_ENTRY, None)],
    ids=["read-only home", "full disk", "no passwd entry"],
)
def test_without_a_usable_disk_it_works_from_memory_with_one_warning(tmp_path, preamble, home):
    places = {"CUTLASS_OPS_CACHE_DIR": None, "XDG_CACHE_HOME": None, "HOME": tmp_path if home == "writable" else home}
    folder = "/proc" if home == "/proc" else tmp_path  # not even root can write to /proc
    output, errors = run_script(SMALL_KERNELS, TUNE, preamble, WORKS_FROM_MEMORY, cwd=folder, **places)
    assert output.split() == ["2", "True", "2", "False"]
    assert errors.count("RuntimeWarning") == 1
    assert "CUTLASS_OPS_CACHE_DIR" in errors
    assert entries(tmp_path) == []


def test_the_key_covers_source_architecture_flags_headers_and_compiler(tmp_path, monkeypatch):
    source = small_kernel(1)
    names = [
        kernel_cache.entry_name(other) for other in (source, small_kernel(2), dataclasses.replace(source, arch="sm_80"))
    ]
    for text in ("// one", "// two"):
        (folder := tmp_path / text[3:]).mkdir()
        (folder / "header.cuh").write_text(text)
        names.append(kernel_cache.entry_name(dataclasses.replace(source, include_folder=folder)))
    for owner, name, value in ((kernel_cache, "FLAGS", ("-G",)), (toolchain, "identity", lambda: "NVRTC 13.9")):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            names.append(kernel_cache.entry_name(source))
    assert len(set(names)) == 7
    assert re.search(r"NVRTC (12|13)\..*CCCL 3\..*CUDA headers \1\..*CUTLASS 4\.", toolchain.identity())


def test_the_size_cap_evicts_the_least_recently_used_kernels(cache, monkeypatch):
    monkeypatch.setenv("CUTLASS_OPS_CACHE_MB", str(3500 / 2**20))
    folder, (a, b, c, d) = kernel_cache.folder, (f"{name}-{'0' * 32}.cubin" for name in "abcd")
    for age, name in enumerate([a, b, c]):
        folder.write(name, bytes(1000))
        os.utime(folder.path / name, (age, age))
    abandoned = folder.path / f".{'0' * 32}.part"
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    folder.read(a)
    folder.write(d, bytes(1000))
    assert [path.name for path in entries(cache)] == [a, c, d]


def test_a_full_cache_keeps_its_cap_and_is_listed_only_now_and_then(cache, monkeypatch):
    monkeypatch.setenv("CUTLASS_OPS_CACHE_MB", str(32_000 / 2**20))
    folder, listings, on_disk = kernel_cache.folder, [], files.CacheFolder.on_disk
    monkeypatch.setattr(files.CacheFolder, "on_disk", lambda self: listings.append(1) or on_disk(self))
    for number in range(500):
        folder.write(f"small-{number:032x}.cubin", bytes(100))
        assert min(number + 1, 310) <= len(os.listdir(folder.path)) <= 320
    assert len(listings) <= 50


def test_kernels_are_stored_compressed(cache):
    (cubin,) = compile_queue.cubins([small_kernel(1)]).values()
    assert entries(cache)[0].stat().st_size < len(cubin) / 2
    assert kernel_cache.stored(small_kernel(1)) == cubin


def test_threads_share_the_store():
    from support.pretend_tuning import tuned

    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda i: tuned(64, 64, 64 << i % 4), range(32)))
    assert sum(raced for _, raced in results) == 4
    assert len({selection for selection, _ in results[::4]}) == 1


def test_the_default_cache_is_per_user(monkeypatch, tmp_path):
    monkeypatch.delenv("CUTLASS_OPS_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert files.cache_root() == Path(tmp_path, ".cache", "cutlass_ops")
