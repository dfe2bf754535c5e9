"""The cache folder, which many processes share and any of which may die at any moment.

An entry is one file, written under a temporary name and renamed. So there are no locks, and a
reader sees a whole entry or none. Users may keep files and links there too, which are never removed.
"""

import contextlib
import os
import re
import stat
import threading
import time
import uuid
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import platformdirs

from .. import settings

_UNFINISHED = re.compile(r"\.[0-9a-f]{32}\.part")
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


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to, which is renamed to `path` if the block succeeds and removed if not."""
    unfinished = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield unfinished
        unfinished.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            unfinished.unlink()
        raise


def _listing(folder: Path) -> list[str]:
    """The names in a folder. One that does not exist is empty, but one that cannot be read raises OSError."""
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        if any(place.is_symlink() and not place.exists() for place in (folder, *folder.parents)):
            raise  # a link to a disk that is not mounted, say
        return []


def _regular_files(paths: Iterable[Path]) -> dict[Path, os.stat_result]:
    files = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # another process may have just removed it
            if stat.S_ISREG((status := path.lstat()).st_mode):
                files[path] = status
    return files


_warned = threading.Lock()  # taken once, by the first thread to warn


class CacheFolder:
    """One kind of entry in the cache. What the disk will not take is kept in memory instead.

    Args:
        subfolder: where the entries lie, under the cache's root.
        entry_name: matches the name of every entry, and so tells them from a user's files.
        group_name: matches the folders that hold the entries, if these are named `group/file`.
        capped: whether the least recently used entries are evicted at the size cap.
    """

    def __init__(
        self, subfolder: str, entry_name: re.Pattern[str], group_name: re.Pattern[str] | None = None, *, capped: bool
    ) -> None:
        self._subfolder, self._entry_name, self._group_name, self._capped = subfolder, entry_name, group_name, capped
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
            os.utime(self.path / name, follow_symlinks=False)  # the least recently used entries are evicted first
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
        with replacing(self.path / name) as unfinished:
            unfinished.write_bytes(data)
        self._in_memory.pop(name, None)

    def names(self, group: str) -> set[str]:
        """The entries called `group/...`."""
        names = {name for name in list(self._in_memory) if name.startswith(f"{group}/")}
        with contextlib.suppress(OSError):
            names.update(f"{group}/{name}" for name in (os.listdir(self.path / group) if self.path else ()))
        return names

    def contents(self) -> Iterator[tuple[str, bytes]]:
        """The name and data of each entry that `read` finds on disk. Raises OSError rather than leave one out."""
        for name, path in sorted(self._paths(through_links=True)):
            if self._entry_name.fullmatch(name) and path.is_file():
                with contextlib.suppress(FileNotFoundError):  # another process may have just removed it
                    yield name, path.read_bytes()

    def on_disk(self) -> dict[Path, os.stat_result]:
        """The files of the entries, without any that a user has linked in."""
        return _regular_files(path for name, path in self._paths() if self._entry_name.fullmatch(name))

    def trim(self) -> None:
        """Evict the least recently used entries until the rest fit under the cap, if there is one."""
        if not self._capped:
            return
        limit = settings.cache_limit_bytes()
        with contextlib.suppress(OSError):
            self._remove_abandoned_writes()
        with contextlib.suppress(OSError):
            files = self.on_disk()
            total = sum(status.st_size for status in files.values())
            for path, status in sorted(files.items(), key=lambda file: file[1].st_mtime_ns):
                if total > limit:
                    with contextlib.suppress(OSError):
                        path.unlink()
                    total -= status.st_size

    def clear(self) -> int:
        """Remove every entry, and return how many there were."""
        self._in_memory.clear()
        files = self.on_disk()
        for path in files:
            path.unlink(missing_ok=True)
        self._remove_abandoned_writes()
        return len(files)

    def _remove_abandoned_writes(self) -> None:
        unfinished = _regular_files(path for _, path in self._paths() if _UNFINISHED.fullmatch(path.name))
        for path, status in unfinished.items():
            if time.time() - status.st_mtime > _ABANDONED_SECONDS:
                path.unlink(missing_ok=True)

    def _paths(self, through_links: bool = False) -> Iterator[tuple[str, Path]]:
        """The name and path of everything in the folders where entries are written."""
        if (root := self.path) is None:
            return
        for name in _listing(root):
            path = root / name
            if self._group_name is None:
                yield name, path
            elif self._group_name.fullmatch(name) and path.is_dir() and (through_links or not path.is_symlink()):
                yield from ((f"{name}/{file}", path / file) for file in _listing(path))
