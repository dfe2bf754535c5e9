"""Compiles in worker processes, with real ones that are killed, forked from, interrupted and left behind."""

import concurrent.futures
import os
import pty
import signal
import subprocess
import sys
import textwrap

import pytest
from support.processes import (
    SMALL_KERNELS,
    environment,
    finish,
    members_of_session,
    run_script,
    start_script,
    wait_until,
)

import cutlass_ops as co
from cutlass_ops.kernels.program import kernel_source
from cutlass_ops.problems.gpu import H100
from cutlass_ops.runtime.jit import claims, compile_queue, kernel_cache, workers
from cutlass_ops.runtime.jit.compile_queue import Priority

PREAMBLE = f"""{SMALL_KERNELS}
import os, signal, sys, time
import cutlass_ops as co
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.planning.plan import make_plan
from cutlass_ops.runtime.jit.compile_queue import Priority

def slow_kernel(width):
    lowered = Shape(512, 512, 512).lowered("float16", tile=f"128x{{width}}", split_k=1)
    return make_plan(lowered.problem, H100, lowered.request).launches[0].kernel.source

def busy_workers():
    while not all(found := [slot.worker._process for slot in compile_queue._queues[0].slots if slot.task]):
        time.sleep(0.01)
    time.sleep(0.1)
    return found
"""
SLOWED = """
    store = kernel_cache.entry
    kernel_cache.entry = lambda *given: time.sleep(2.5) or store(*given)
    cubin(small_kernel(1))
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("CUTLASS_OPS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def small_kernel(number):
    return kernel_source("small", f'extern "C" __global__ void small(int* x) {{ *x = {number}; }}', H100)


def suffixes(cache):
    return [path.suffix for path in cache.rglob("*") if path.is_file()]


def test_kernels_arrive_although_their_worker_is_killed(cache):
    script = """
        cubin(small_kernel(1))
        compiles = compile_queue.submit([slow_kernel(8), slow_kernel(16)], Priority.BACKGROUND)
        busy_workers()[0].kill()
        workers.compile_source = None  # so that this process cannot compile in their place
        print(co.wait_for_kernels(0), co.wait_for_kernels(), compile_queue.has_succeeded(compiles))
    """
    assert run_script(PREAMBLE, script) == ("False True True\n", "")
    assert suffixes(cache) == [".cubin"] * 3


def test_a_script_ends_before_its_compiles_and_the_one_under_way_reaches_the_cache(cache, tmp_path):
    script = """
        compile_queue._most_workers = lambda: 2
        compile_queue.submit([slow_kernel(width) for width in range(8, 257, 8)], Priority.BACKGROUND)
        busy_workers()
    """
    finish(process := start_script(PREAMBLE, script))
    assert members_of_session(process), "the script waited for its worker"
    wait_until(lambda: not members_of_session(process))
    assert suffixes(cache) == [".cubin"]
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_a_job_that_is_stopped_while_it_waits_leaves_nothing_in_the_way(cache, tmp_path, how):
    script = """
        kernels = [slow_kernel(width) for width in range(8, 257, 8)]
        compile_queue._most_workers = lambda: 2
        compiles = compile_queue.submit(kernels, Priority.AWAITED)
        print(len(busy_workers()), flush=True)
        compile_queue.wait(compiles)
    """
    process = start_script(PREAMBLE, script)
    assert process.stdout.readline() == "2\n"
    os.killpg(process.pid, how)  # as a terminal sends Ctrl-C
    finish(process, status=-how)
    wait_until(lambda: not members_of_session(process))
    assert suffixes(cache) == [".cubin"] * 2
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_forked_child_has_workers_of_its_own_and_does_not_keep_its_parent_s(cache):
    script = """
        compile_queue.submit([slow_kernel(8)], Priority.BACKGROUND)
        (worker,) = busy_workers()
        if os.fork():
            print(co.wait_for_kernels(), flush=True)
            os._exit(0)
        assert co.wait_for_kernels(0) and cubin(small_kernel(1))
        while os.path.exists(path := f"/proc/{worker.pid}/stat") and ") Z " not in open(path).read():
            time.sleep(0.05)
        print("outlived it")
    """
    process = start_script(PREAMBLE, script)
    assert finish(process)[0] == "True\noutlived it\n"
    wait_until(lambda: not members_of_session(process))
    assert suffixes(cache) == [".cubin"] * 2


def test_workers_are_few_polite_and_gone_when_idle():
    script = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        compile_queue._IDLE_SECONDS, workers.compile_source = 1, None
        compile_queue.cubins(map(small_kernel, range(4)))
        (slot,) = compile_queue._queues[0].slots
        process = slot.worker._process
        print(os.getpriority(os.PRIO_PROCESS, process.pid) == min(19, os.nice(0) + 10))
        while compile_queue.is_active():
            time.sleep(0.05)
        print(process.poll() is not None, len(cubin(small_kernel(5))) > 0)
    """
    assert run_script(PREAMBLE, script) == ("True\nTrue True\n", "")


def test_an_awaited_kernel_passes_those_in_the_background():
    script = """
        compile_queue._most_workers = lambda: 2
        background = compile_queue.submit([slow_kernel(width) for width in range(8, 65, 8)], Priority.BACKGROUND)
        cubin(small_kernel(1))
        print(compiled.index(small_kernel(1)) <= 1, background[-1].done())
    """
    process = start_script(PREAMBLE, script)
    assert finish(process)[0] == "True False\n"
    wait_until(lambda: not members_of_session(process))


def test_expected_kernels_take_the_workers_that_background_ones_leave_but_one():
    script = """
        compile_queue._most_workers = lambda: 4
        compile_queue._Queue._serve = lambda self, slot: None
        compile_queue.submit([small_kernel(number) for number in range(4)], Priority.BACKGROUND)
        compile_queue.submit([small_kernel(number) for number in range(4, 8)], Priority.EXPECTED)
        print(*(slot.task.priority.name for slot in compile_queue._queues[0].slots))
    """
    assert run_script(PREAMBLE, script) == ("BACKGROUND BACKGROUND EXPECTED\n", "")


@pytest.mark.parametrize("before", ["", "cubin(small_kernel(1))"], ids=["the first", "a later one"])
def test_a_kernel_compiles_while_the_interpreter_shuts_down(before):
    script = "import atexit; atexit.register(lambda: print(len(cubin(small_kernel(2))) > 0))"
    process = start_script(PREAMBLE, script, before)
    assert finish(process) == ("True\n", "")
    wait_until(lambda: not members_of_session(process))


def test_workers_compile_for_a_script_without_a_main_guard(cache, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"{PREAMBLE}\nworkers.compile_source = None\nprint('once')\ncompile_queue.cubins(map(small_kernel, range(5)))"
    )
    process = start_script(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")
    assert finish(process) == ("once\n", "")
    assert suffixes(cache) == [".cubin"] * 5
    assert members_of_session(process) == []


def test_a_long_wait_shows_progress_on_a_terminal_and_nothing_in_a_pipe(cache):
    assert run_script(PREAMBLE, SLOWED, FORCE_COLOR=1) == ("", "")
    kernel_cache.folder.clear()
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "wb") as terminal:
        command = sys.executable, "-c", PREAMBLE + textwrap.dedent(SLOWED)
        subprocess.run(command, env=environment(TERM="xterm"), stderr=terminal, check=True, timeout=120)
        os.set_blocking(ours, False)
        assert b"compiling kernels" in screen.read(1 << 16)


def test_a_compile_error_reaches_whoever_awaits_it_and_is_not_repeated_unasked():
    broken = kernel_source("broken", "this is not C++", H100)
    compile_queue.wait(failed := compile_queue.submit([broken], Priority.BACKGROUND))
    assert compile_queue.submit([broken], Priority.BACKGROUND) == failed
    with pytest.raises(co.CudaError, match=r"(?s)broken did not compile.*this is not C\+\+"):
        compile_queue.cubins([broken])


@pytest.mark.parametrize("outcome", ["stores it", "fails", "hangs"])
def test_a_kernel_that_is_claimed_is_awaited_but_not_for_ever(monkeypatch, outcome):
    source, compiled, real = small_kernel(1), [], workers.Worker.compile
    monkeypatch.setattr(workers.Worker, "compile", lambda *given: compiled.append(1) or real(*given))
    monkeypatch.setattr(claims, "_PATIENCE_SECONDS", 0.5 if outcome == "hangs" else 60)
    with claims.claimed(f"{kernel_cache.folder.path}/{kernel_cache.entry_name(source)}", bool):
        (waiting,) = compile_queue.submit([source], Priority.AWAITED)
        if outcome != "hangs":
            assert concurrent.futures.wait([waiting], 0.3).not_done
            assert not compiled
        if outcome == "stores it":
            kernel_cache.folder.write(*kernel_cache.entry(source, b"\x7fELF of another process"))
        if outcome != "fails":
            waiting.result(30)
    assert waiting.result(30).startswith(b"\x7fELF")
    assert len(compiled) == (outcome != "stores it")


@pytest.mark.parametrize(("timeout", "error"), [("1", TypeError), (-1, ValueError), (float("nan"), ValueError)])
def test_a_bad_timeout_is_refused(timeout, error):
    with pytest.raises(error, match="timeout is"):
        co.wait_for_kernels(timeout)
