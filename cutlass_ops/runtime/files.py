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
from typing import BinaryIO, NamedTuple

import platformdirs

from .. import settings

_UNFINISHED = re.compile(r"\.[0-9a-f]{32}\.part")
_ABANDONED_SECONDS = 600
_TRIMS_PER_CAP = 32
"""A process trims a folder again once it has written this part of the cap, which is all that it can overshoot by."""
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.05, 2
"""How long a folder's time stamp may stand still while it changes: with fractions of a second, and without."""


def cache_root() -> Path:
    """The cache's folder. Raises ValueError if it lies in a home folder that does not exist."""
    chosen = os.environ.get(settings.CACHE_DIR)
    with contextlib.suppress(KeyError, RuntimeError):
        root = Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("cutlass_ops")
        if root.is_absolute():
            return root
    if chosen:
        raise ValueError(f"{settings.CACHE_DIR} is {chosen!r}, but {chosen.partition('/')[0]!r} names no home folder")
    raise ValueError(f"this user has no home folder, and {settings.CACHE_DIR} is not set")


def read_at_most(file: BinaryIO, limit: int) -> bytes | None:
    """The content of an open file, or None if it is longer than `limit` bytes."""
    if os.fstat(file.fileno()).st_size > limit:
        return None
    data = file.read(limit + 1)  # a pipe or a device has no size to ask for
    return data if len(data) <= limit else None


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


class _Listing(NamedTuple):
    """The entries of one group's folder, as they were last listed."""

    names: frozenset[str]
    stamp: tuple[int, int, int]
    first_seen: float
    """When this process first saw the stamp. The file system's own clock may be another machine's."""
    is_final: bool
    """Whether any further change to the folder must change its stamp."""


def _group_listing(folder: Path, last: _Listing | None) -> _Listing:
    """Lists a group's folder, unless it cannot have changed since `last`."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)  # NFS asks the server on an open, but not on a stat
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    stamp, now = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns), time.monotonic()
    if last and last.stamp == stamp and last.is_final:
        return last
    first_seen = last.first_seen if last and last.stamp == stamp else now
    tick = _TICK_SECONDS if status.st_mtime_ns % 10**9 else _COARSE_TICK_SECONDS
    names = frozenset(os.listdir(folder))
    return _Listing(last.names if last and last.names == names else names, stamp, first_seen, now - first_seen > tick)


_warned = threading.Lock()  # taken once, by the first thread to warn


class CacheFolder:
    """One kind of entry in the cache. What the disk will not take is kept in memory instead.

    Args:
        subfolder: where the entries lie, under the cache's root.
        entry_name: matches the name of every entry, and so tells them from a user's files.
        group_name: matches the folders that hold the entries, if these are named `group/file`.
        capped: whether the least recently used entries are evicted at the size cap.
        largest_entry: the size in bytes above which a file counts as damaged, and is not read.
    """

    def __init__(
        self,
        subfolder: str,
        entry_name: re.Pattern[str],
        group_name: re.Pattern[str] | None = None,
        *,
        capped: bool,
        largest_entry: int = 64 << 20,
    ) -> None:
        self._subfolder, self._entry_name, self._group_name, self._capped = subfolder, entry_name, group_name, capped
        self.largest_entry = largest_entry
        self._in_memory: dict[str, bytes] = {}
        self._listings: dict[Path, _Listing] = {}
        self._room: dict[tuple[Path | None, int], int] = {}
        """The bytes that may be written before the next trim, for each folder and cap."""

    @property
    def path(self) -> Path | None:
        try:
            return cache_root() / self._subfolder
        except ValueError:  # the first write warns of it
            return None

    @property
    def is_shared(self) -> bool:
        """Whether other processes can be expected to find what this one writes."""
        return self.path is not None and not self._in_memory

    def _read_file(self, path: Path) -> bytes | None:
        with path.open("rb") as file:
            return read_at_most(file, self.largest_entry)

    def read(self, name: str) -> bytes | None:
        if name in self._in_memory or self.path is None:
            return self._in_memory.get(name)
        try:
            data = self._read_file(self.path / name)
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path / name, follow_symlinks=False)  # the least recently used entries are evicted first
        return data

    def write(self, name: str, data: bytes) -> None:
        try:
            self.write_to_disk(name, data)
        except (OSError, ValueError) as error:
            self._in_memory[name] = data
            if _warned.acquire(blocking=False):
                warnings.warn(
                    f"cutlass_ops cannot write its cache ({error}), so kernels and tuning results will be "
                    f"lost when this process ends. Set {settings.CACHE_DIR} to a writable folder.",
                    RuntimeWarning,
                    stacklevel=2,
                )
        else:
            self._count_written(len(data))

    def _count_written(self, size: int) -> None:
        if self._capped:
            place = self.path, settings.cache_limit_bytes()
            self._room[place] = self._room.get(place, 0) - size
            if self._room[place] < 0:
                self.trim()

    def write_to_disk(self, name: str, data: bytes) -> None:
        path = (self.path or cache_root()) / name  # without a path, cache_root raises the reason
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as unfinished:
            unfinished.write_bytes(data)
        self._in_memory.pop(name, None)

    def names(self, group: str) -> frozenset[str]:
        """The file names of the entries called `group/...`. A folder that has not changed is not listed again."""
        on_disk = frozenset[str]()
        if root := self.path:
            with contextlib.suppress(OSError):
                listing = self._listings[root / group] = _group_listing(root / group, self._listings.get(root / group))
                on_disk = listing.names
        in_memory = [name.partition("/")[2] for name in list(self._in_memory) if name.startswith(f"{group}/")]
        return on_disk.union(in_memory) if in_memory else on_disk

    def contents(self) -> Iterator[tuple[str, bytes]]:
        """The name and data of each entry that `read` finds on disk. Raises OSError rather than leave one out."""
        for name, path in sorted(self._paths(through_links=True)):
            if self._entry_name.fullmatch(name) and path.is_file():
                with contextlib.suppress(FileNotFoundError):  # another process may have just removed it
                    if (data := self._read_file(path)) is not None:
                        yield name, data

    def on_disk(self) -> dict[Path, os.stat_result]:
        """The files of the entries, without any that a user has linked in."""
        return _regular_files(path for name, path in self._paths() if self._entry_name.fullmatch(name))

    def trim(self) -> None:
        """Evict the least recently used entries until the rest fit under the cap, if there is one, with some room."""
        if not self._capped:
            return
        cap = settings.cache_limit_bytes()
        self._room[self.path, cap] = room = cap // _TRIMS_PER_CAP
        with contextlib.suppress(OSError):
            self._remove_abandoned_writes()
        with contextlib.suppress(OSError):
            files = self.on_disk()
            total = sum(status.st_size for status in files.values())
            for path, status in sorted(files.items(), key=lambda file: file[1].st_mtime_ns):
                if total > cap - room:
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
