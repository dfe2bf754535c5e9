"""compute-sanitizer, on ragged arrays that fill their allocations exactly."""

import re
import shutil
import subprocess
import sys

import pytest
from support.processes import ROOT, environment
from support.ragged_calls import CALLERS

pytestmark = pytest.mark.gpu


def sanitized(tool, *arguments):
    program = shutil.which("compute-sanitizer") or pytest.skip("compute-sanitizer is not on the PATH")
    pytest.importorskip("cupy")
    options = ["--tool", tool, "--error-exitcode", "99", "--report-api-errors", "no"]
    command = [program, *options, sys.executable, ROOT / "tests/support/ragged_calls.py", *arguments]
    return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("tool", ["memcheck", "synccheck"])
@pytest.mark.parametrize("calls", CALLERS)
def test_ragged_shapes_are_clean(calls, tool):
    run = sanitized(tool, calls)
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr[-2000:]
    assert "ERROR SUMMARY: 0 errors" in run.stdout
    assert re.search(r"[1-9]\d* calls were right", run.stdout)


def test_a_planted_overrun_is_noticed():
    assert "Invalid __global__ write" in sanitized("memcheck", "overrun").stdout
