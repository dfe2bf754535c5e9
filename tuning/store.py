"""Where measurements are kept: the user's store, and the tables that ship with the library."""

import collections
import functools
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from ..problems.jobs import Sizes
from ..runtime.files import CacheFolder
from . import records
from .bucket_index import BucketIndex
from .hints import Hint
from .records import Record

_TABLES = Path(__file__).with_name("tables")
_GROUP_NAME = re.compile(r"[0-9a-f]{16}")
_FILE_NAME = re.compile(r"([1-9]\d*)x([1-9]\d*)x([1-9]\d*)x([1-9]\d*)\.json", re.ASCII)
_ENTRY_NAME = re.compile(f"{_GROUP_NAME.pattern}/{_FILE_NAME.pattern}", re.ASCII)

# A kernel can be compiled again to the same bits. A measurement cannot be repeated, and its split decides the
# bits of a result, so none is ever evicted.
folder = CacheFolder(f"tuning/v{records.VERSION}", _ENTRY_NAME, _GROUP_NAME, capped=False, largest_entry=1 << 20)


def _group(gpu: str, kind: str) -> str:
    return hashlib.sha256(ascii((gpu, kind)).encode()).hexdigest()[:16]


def _name(group: str, sizes: Sizes) -> str:
    return f"{group}/{'x'.join(map(str, sizes))}.json"


def entry_name(record: Record) -> str:
    return _name(_group(record.gpu, record.kind), record.sizes)


def _record_in(name: str, entry: bytes) -> Record | None:
    """The record of an entry. None if the entry is damaged; measuring again then replaces it."""
    try:
        (record,) = records.load(entry)
    except ValueError:
        return None
    return record if entry_name(record) == name else None


def save(record: Record) -> None:
    folder.write(entry_name(record), records.dump([record]))


def everything() -> list[Record]:
    """All of the user's records. Raises OSError if any cannot be read."""
    return [record for name, entry in folder.contents() if (record := _record_in(name, entry))]


_indices: dict[str, tuple[frozenset[str], BucketIndex]] = {}
"""By group: the file names that were last seen, and the index of their sizes."""


def _stored_index(group: str) -> BucketIndex:
    names, known = folder.names(group), _indices.get(group)
    if known is None or (known[0] is not names and known[0] != names):  # sets are compared even if they are one
        matches = filter(None, map(_FILE_NAME.fullmatch, names))
        known = names, BucketIndex(Sizes(*map(int, match.groups())) for match in matches)
    _indices[group] = names, known[1]
    return known[1]


def record_of(gpu: str, kind: str, sizes: Sizes) -> Record | None:
    """The user's tuning record of exactly these sizes. It is found by its name, without listing a folder."""
    name = _name(_group(gpu, kind), sizes)
    return _record_in(name, entry) if (entry := folder.read(name)) else None


def measured_sizes(gpu: str, kind: str, sizes: Sizes, hint: Hint | None) -> list[Sizes]:
    """The sizes of the user's tuning records in a problem's bucket, nearest first."""
    return _stored_index(_group(gpu, kind)).nearest_first(sizes, hint)


def stored(gpu: str, kind: str, sizes: Sizes, hint: Hint | None) -> Iterator[Record]:
    """The user's tuning records in a problem's bucket, nearest first."""
    for other in measured_sizes(gpu, kind, sizes, hint):
        if record := record_of(gpu, kind, other):
            yield record


@functools.cache
def _tables() -> dict[tuple[str, str], dict[Sizes, Record]]:
    tables: dict[tuple[str, str], dict[Sizes, Record]] = collections.defaultdict(dict)
    for path in _TABLES.glob("*.json"):
        for record in records.load(path.read_bytes()):
            tables[record.gpu, record.kind][record.sizes] = record
    return tables


@functools.lru_cache(256)
def _shipped_index(gpu: str, kind: str) -> BucketIndex:
    return BucketIndex(_tables().get((gpu, kind), ()))


def shipped(gpu: str, kind: str, sizes: Sizes, hint: Hint | None) -> Iterator[Record]:
    """The shipped tuning records in a problem's bucket, nearest first."""
    return (_tables()[gpu, kind][other] for other in _shipped_index(gpu, kind).nearest_first(sizes, hint))
