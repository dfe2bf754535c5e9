"""The precompiled headers in the temporary folder: they never crash a compile, and do not outlive their process."""

import signal
import textwrap

import pytest
from support.processes import SMALL_KERNELS, finish, run_script, start, start_script

from cutlass_ops.runtime.jit import toolchain, workers

pytestmark = pytest.mark.skipif(toolchain.compiler().version < (12, 8), reason="this NVRTC does not precompile headers")

COMPILE = """
    import dataclasses
    from cutlass_ops.kernels.standalone.delay import delay
    from cutlass_ops.problems.gpu import H100
    from cutlass_ops.runtime.jit import compiler

    def compile_and_report():
        compiled = compiler.compile_source(dataclasses.replace(delay(1, H100).kernel.source, includes_cutlass=True))
        assert compiled.cubin.startswith(b"\\x7fELF")
        print("with" if "precompiled header" in compiled.log else "without", flush=True)
        return compiled.cubin
"""
# Only root can mount a small disk, so the system's answer is replaced.
FREE_SPACE = """
    import os

    def set_free_megabytes(free):
        os.statvfs = lambda path: os.statvfs_result((1 << 20, 1 << 20, 99999, free, free, 999, 999, 999, 0, 255))
"""
WAIT = "import signal; signal.pause()"


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("CUTLASS_OPS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(workers, "remove_abandoned", lambda: 0)  # this process's idle workers may end meanwhile
    return folder


@pytest.fixture
def started():
    """Starts a script, and returns its process once that has printed a line."""
    processes = []

    def started(*parts):
        processes.append(process := start_script(*parts))
        assert process.stdout.readline()
        return process

    yield started
    for process in processes:
        process.kill()
        process.communicate()


def test_with_100_megabytes_free_the_same_kernel_compiles_without_them():
    script = """
        cubins = set()
        for free in (100, 2000, 100):
            set_free_megabytes(free)
            cubins.add(compile_and_report())
        print(len(cubins))
    """
    assert run_script(COMPILE, FREE_SPACE, script)[0].split() == ["without", "with", "without", "1"]


def test_two_processes_do_not_count_on_the_same_room(started):
    stalled = """
        import signal
        compiler._start()
        compiler._run_nvrtc = lambda *_: print(flush=True) or signal.pause()
        compile_and_report()
    """
    started(COMPILE, FREE_SPACE, "set_free_megabytes(1500)", stalled)
    script = "for free in (1500, 2500): set_free_megabytes(free); compile_and_report()"
    assert run_script(COMPILE, FREE_SPACE, script)[0].split() == ["without", "with"]


def test_only_two_processes_keep_them_at_once(started):
    first, _ = (started(COMPILE, "compile_and_report()", WAIT) for _ in range(2))
    assert run_script(COMPILE, "compile_and_report()")[0] == "without\n"
    first.kill()
    first.wait()
    assert run_script(COMPILE, "compile_and_report()")[0] == "with\n"


def test_a_forked_process_removes_its_own_and_not_its_parent_s(temporary):
    script = """
        import multiprocessing, os

        def work(number):
            source = dataclasses.replace(small_kernel(number), includes_cutlass=True)
            compile_queue.wait(compile_queue.submit([source], compile_queue.Priority.BACKGROUND))

        for _ in range(2):
            before = os.listdir(os.environ["TMPDIR"])
            (worker := multiprocessing.get_context("fork").Process(target=work, args=[1])).start()
            worker.join()
            assert (worker.exitcode, os.listdir(os.environ["TMPDIR"])) == (0, before)
            kernel_cache.folder.clear()
            work(100)
        print(len(before))
    """
    assert run_script(COMPILE, SMALL_KERNELS, script) == ("1\n", "")
    assert list(temporary.iterdir()) == []


def test_a_pool_that_terminates_its_workers_leaves_none(temporary):
    script = f"""
        import multiprocessing, cutlass_ops

        def work():
            exec({textwrap.dedent(COMPILE) + "compile_and_report()"!r}, {{}})
            compiled.set()
            {WAIT}

        compiled = multiprocessing.Event()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply_async(work)
            assert compiled.wait(120)
    """
    assert run_script(script) == ("with\n", "")
    assert list(temporary.iterdir()) == []


def test_cache_clear_removes_those_of_a_terminated_process_and_nothing_else(temporary, started):
    (temporary / "cutlass_ops-pch-notes").mkdir()
    (temporary / "cutlass_ops-pch-12345678").symlink_to("cutlass_ops-pch-notes")
    started(COMPILE, "compile_and_report()", WAIT)
    others = set(temporary.rglob("*"))
    terminated = started(COMPILE, "compile_and_report()", WAIT)
    terminated.terminate()
    assert terminated.wait() == -signal.SIGTERM
    assert any(path.suffix == ".pch" for path in set(temporary.rglob("*")) - others)
    output, _ = finish(start("-m", "cutlass_ops", "cache", "clear"))
    assert set(temporary.rglob("*")) == others
    assert "removed the precompiled headers of 1 terminated processes" in output
