"""The cache folder, which many processes share and any of which may die at any moment.

An entry is one file, written under a temporary name and renamed. So there are no locks, and a
reader sees a whole entry or none.
"""

import contextlib
import os
import threading
import time
import uuid
import warnings
from pathlib import Path

import platformdirs

from .. import settings

_UNFINISHED = ".part"
_ABANDONED_SECONDS = 600


def cache_root() -> Path | None:
    """None for a user without a home folder."""
    try:
        if chosen := os.environ.get(settings.CACHE_DIR):
            return Path(chosen).expanduser().absolute()
        root = platformdirs.user_cache_path("cutlass_ops")
    except (KeyError, RuntimeError):
        return None
    return root if root.is_absolute() else None


def write_atomically(path: Path, data: bytes) -> None:
    unfinished = path.with_name(f".{uuid.uuid4().hex}{_UNFINISHED}")
    try:
        unfinished.write_bytes(data)
        unfinished.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            unfinished.unlink()
        raise


_warned = threading.Lock()  # taken once, by the first thread to warn


class CacheFolder:
    """Named entries under a size cap. What the disk will not take is kept in memory instead."""

    def __init__(self, subfolder: str) -> None:
        self._subfolder = subfolder
        self._in_memory: dict[str, bytes] = {}

    @property
    def path(self) -> Path | None:
        root = cache_root()
        return root and root / self._subfolder

    def read(self, name: str) -> bytes | None:
        if name in self._in_memory or self.path is None:
            return self._in_memory.get(name)
        try:
            data = (self.path / name).read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path / name)  # the least recently used entries are evicted first
        return data

    def write(self, name: str, data: bytes) -> None:
        try:
            self.write_to_disk(name, data)
        except OSError as error:
            self._in_memory[name] = data
            if _warned.acquire(blocking=False):
                warnings.warn(
                    f"cutlass_ops cannot write its cache ({error}), so kernels and tuning results will be "
                    f"lost when this process ends. Set {settings.CACHE_DIR} to a writable folder.",
                    RuntimeWarning,
                    stacklevel=2,
                )
        else:
            self.trim()

    def write_to_disk(self, name: str, data: bytes) -> None:
        if self.path is None:
            raise OSError("this user has no home folder")
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / name, data)
        self._in_memory.pop(name, None)

    def names(self, group: str) -> set[str]:
        """The entries called `group/...`."""
        names = {name for name in list(self._in_memory) if name.startswith(f"{group}/")}
        with contextlib.suppress(OSError):
            names.update(f"{group}/{name}" for name in (os.listdir(self.path / group) if self.path else ()))
        return names

    def on_disk(self) -> dict[str, os.stat_result]:
        return {name: status for name, status in self._files().items() if not name.endswith(_UNFINISHED)}

    def trim(self) -> None:
        files, limit = self._files(), settings.cache_limit_bytes()
        total = sum(status.st_size for status in files.values())
        for name, status in sorted(files.items(), key=lambda entry: entry[1].st_mtime_ns):
            unfinished = name.endswith(_UNFINISHED)
            if time.time() - status.st_mtime > _ABANDONED_SECONDS if unfinished else total > limit:
                with contextlib.suppress(OSError):
                    self._remove(name)
                total -= status.st_size

    def clear(self) -> int:
        """Returns how many entries there were."""
        self._in_memory.clear()
        names = self.on_disk()
        for name in names:
            self._remove(name)
        return len(names)

    def _remove(self, name: str) -> None:
        if self.path:
            (self.path / name).unlink(missing_ok=True)

    def _files(self) -> dict[str, os.stat_result]:
        root, files = self.path, {}
        for folder, _, names in os.walk(root) if root else ():
            prefix = os.path.relpath(folder, root)
            for name in names:
                with contextlib.suppress(OSError):  # another process may have just removed it
                    files[name if prefix == "." else f"{prefix}/{name}"] = os.stat(os.path.join(folder, name))
        return files
