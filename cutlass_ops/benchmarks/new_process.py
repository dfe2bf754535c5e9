"""Runs Python in a new process, for what can be timed only once in each."""

import json
import os
import subprocess
import sys
from typing import Any

from .. import settings


def rows_printed_by(*arguments: str, cache: str, compile_mode: str = "") -> list[Any]:
    """Runs Python with some arguments and its own kernel cache, and returns the JSON on each line of its output."""
    # With -P and this path, the child imports the same package as we did, whatever its working folder holds.
    own = {settings.CACHE_DIR: cache, settings.AUTOTUNE: "0", settings.COMPILE: compile_mode}
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **own}
    child = subprocess.run((sys.executable, "-P", *arguments), env=environment, capture_output=True, text=True)
    if child.returncode:
        reason = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        raise ChildProcessError(f"a process of the suite failed: {reason}")
    return list(map(json.loads, child.stdout.splitlines()))
