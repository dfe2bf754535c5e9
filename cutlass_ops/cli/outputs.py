"""Files that a command writes for the user."""

import contextlib
import os
import shutil
import stat
from pathlib import Path

from ..runtime.files import replacing


def target_of(path: Path) -> Path:
    """The file that a write to `path` reaches, through any links."""
    with contextlib.suppress(FileNotFoundError):
        path.stat()  # realpath says nothing of a loop of links
    return Path(os.path.realpath(path))


def check_writable(path: Path) -> None:
    """Raise ValueError if `write` would fail, so that a command fails before its work and not after it."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name a file")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"{path} is read-only; name another file")
    if not (folder := target_of(path).parent).is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{path} cannot be written: {folder} is not a writable folder")


def _create_with_permissions_of(old: Path, new: Path) -> None:
    status = old.stat()
    new.touch(0o600, exist_ok=False)
    with contextlib.suppress(OSError):  # only root may give a file away
        os.chown(new, status.st_uid, -1)
    with contextlib.suppress(OSError):  # and only a group's members may choose that group
        os.chown(new, -1, status.st_gid)
    with contextlib.suppress(OSError):  # some file systems have no modes
        shutil.copystat(old, new)  # the mode, and any access control list
        if new.stat().st_gid != status.st_gid:
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)  # another group must not gain the old one's rights


def write(path: Path, data: bytes) -> None:
    """Replace a file's content whole or not at all, through any links, and keep who may read it."""
    target = target_of(path)
    try:
        with replacing(target) as unfinished:
            if target.exists():
                _create_with_permissions_of(target, unfinished)
            with unfinished.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())  # or a crash could leave an empty file in place of the old one
    except OSError as error:
        raise OSError(f"{path} was not written: {error.strerror}") from error
