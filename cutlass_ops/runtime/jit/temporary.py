"""The temporary folders of precompiled headers, one for each process, since no other process can use them."""

import contextlib
import fcntl
import functools
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

_PREFIX = "cutlass_ops-pch-"
_FOLDER_NAME = re.compile(rf"{_PREFIX}[a-z0-9_]{{8}}")  # as mkdtemp names it
_MOST_FOLDERS = 2
"""Of one user, in one temporary folder. Each holds up to 500 MB."""
_COMPILING = "compiling"
"""A file that lies in a process's folder while it compiles, so that other processes leave room for it."""


def _root() -> Path:
    """The system's temporary folder as NVRTC finds it, which is not always Python's."""
    return Path(os.environ.get("TMPDIR") or "/tmp")


def _folders_of_this_user(root: Path) -> list[Path]:
    folders = []
    with contextlib.suppress(OSError):
        for name in filter(_FOLDER_NAME.fullmatch, os.listdir(root)):
            with contextlib.suppress(OSError):  # its process may have just removed it
                if (status := (root / name).lstat()).st_uid == os.geteuid() and stat.S_ISDIR(status.st_mode):
                    folders.append(root / name)
    return folders


def _lock(folder: Path) -> int:
    """Lock a folder and return the descriptor. The system releases the lock when its process ends, however it ends."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def remove_abandoned() -> int:
    """Remove the folders of processes that were terminated, and return how many there were."""
    removed = 0
    for folder in _folders_of_this_user(_root()):
        with contextlib.suppress(OSError):
            descriptor = _lock(folder)
            try:
                shutil.rmtree(folder)
            finally:
                os.close(descriptor)
            removed += 1
    return removed


def at_process_end(callback: Callable[[], object]) -> None:
    """Run `callback` when this process ends normally. A forked child does not inherit it."""
    from multiprocessing.util import Finalize  # slow to import, and needed only by a process that compiles

    Finalize(None, callback, exitpriority=0)  # unlike atexit, also runs in a worker that multiprocessing has forked


def _new_locked_folder() -> tuple[Path, int]:
    """A new folder, and the descriptor that holds its lock."""
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_root())).absolute()
        try:
            descriptor = _lock(folder)
        except (BlockingIOError, FileNotFoundError):
            continue  # until it is locked, another process may take it for abandoned
        except OSError:  # a file system without locks, on which no folder is taken for abandoned
            descriptor = os.open(folder, os.O_RDONLY)
        if folder.exists():
            return folder, descriptor
        os.close(descriptor)


@functools.cache
def _folder_of(pid: int) -> Path:
    remove_abandoned()
    folder, descriptor = _new_locked_folder()
    if len(_folders_of_this_user(folder.parent)) > _MOST_FOLDERS:
        folder.rmdir()
        os.close(descriptor)
        raise OSError("other processes have all the room for precompiled headers")
    at_process_end(functools.partial(shutil.rmtree, folder, ignore_errors=True))
    return folder


@contextlib.contextmanager
def folder_with_room(size: int) -> Iterator[Path | None]:
    """Yield this process's folder if it may have one, and `size` bytes are free for each process that compiles."""
    with contextlib.ExitStack() as stack:
        try:
            folder = _folder_of(os.getpid())
            # Claiming comes before counting, so that of two processes that start together one sees the other.
            (claim := folder / _COMPILING).touch()
            stack.callback(claim.unlink, missing_ok=True)
            claims = sum((other / _COMPILING).exists() for other in _folders_of_this_user(folder.parent))
            has_room = shutil.disk_usage(folder).free >= max(claims, 1) * size
        except OSError:
            has_room = False
        if has_room:
            yield folder
            return
    yield None
