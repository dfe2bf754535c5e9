"""This process's temporary folder, for precompiled headers: 250 MB that no other process can use."""

import atexit
import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
import time
from pathlib import Path

_PREFIX = "cutlass_ops-pch-"
_TIME_TO_LOCK_SECONDS = 5


def _lock(folder: Path) -> int:
    """The system releases the lock when its process ends, however it ends."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_those_of_killed_processes() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _TIME_TO_LOCK_SECONDS:
                os.close(_lock(folder))
                shutil.rmtree(folder)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child inherits exit handlers
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def _create(pid: int) -> Path | None:
    try:
        _remove_those_of_killed_processes()
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    except OSError:
        return None
    atexit.register(_remove, folder, pid)
    with contextlib.suppress(OSError):
        _lock(folder)
    return folder


def temporary_folder() -> Path | None:
    """None if nothing is writable."""
    return _create(os.getpid())
