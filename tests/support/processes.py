"""Real processes, for what cannot be tested inside one."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Sources that take a moment to compile, and a count of how often this process did.
SMALL_KERNELS = """
from cutlass_ops.kernels.program import kernel_source
from cutlass_ops.problems.gpu import H100
from cutlass_ops.runtime.jit import compile_queue, kernel_cache, workers

def small_kernel(number):
    return kernel_source("small", f'extern "C" __global__ void small(int* x) {{ *x = {number}; }}', H100)

def cubin(source):
    return compile_queue.cubins([source])[source]

compiled, compile_in_worker = [], workers.Worker.compile
workers.Worker.compile = lambda self, source, *rest: compiled.append(source) or compile_in_worker(self, source, *rest)
"""


def environment(**changes):
    """A variable given as None is unset."""
    path = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    variables = {**os.environ, "PYTHONPATH": path, **changes}
    return {name: str(value) for name, value in variables.items() if value is not None}


def start(*arguments, cwd=None, **changes):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=environment(**changes),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def start_script(*parts, **options):
    return start("-c", "\n".join(map(textwrap.dedent, parts)), **options)


def finish(process, status=0, seconds=180):
    try:
        output, errors = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert process.returncode == status, errors or output
    return output, errors


def run_script(*parts, **options):
    return finish(start_script(*parts, **options))


def members_of_session(process):
    """The live processes that it started, directly or not."""
    members = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, session = path.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        if int(session) == process.pid and state != "Z":
            members.append(int(path.parent.name))
    return members


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
