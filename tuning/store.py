"""Where measurements are kept: the user's store, and the tables that ship with the library."""

import collections
import functools
import hashlib
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..problems.jobs import Sizes
from ..runtime.files import CacheFolder
from . import records
from .hints import Hint, bucket
from .records import Record

_TABLES = Path(__file__).with_name("tables")
_GROUP_NAME = re.compile(r"[0-9a-f]{16}")
_ENTRY_NAME = re.compile(rf"{_GROUP_NAME.pattern}/([1-9]\d*)x([1-9]\d*)x([1-9]\d*)x([1-9]\d*)\.json", re.ASCII)

# A kernel can be compiled again to the same bits. A measurement cannot be repeated, and its split decides the
# bits of a result, so none is ever evicted.
folder = CacheFolder(f"tuning/v{records.VERSION}", _ENTRY_NAME, _GROUP_NAME, capped=False)


def _group(gpu: str, kind: str) -> str:
    return hashlib.sha256(ascii((gpu, kind)).encode()).hexdigest()[:16]


def entry_name(record: Record) -> str:
    return f"{_group(record.gpu, record.kind)}/{'x'.join(map(str, record.sizes))}.json"


def _record_in(name: str, entry: bytes | None) -> Record | None:
    """The record of an entry. None if the entry is gone or damaged; measuring again then replaces it."""
    try:
        (record,) = records.load(entry or b"")
    except ValueError:
        return None
    return record if entry_name(record) == name else None


def save(record: Record) -> None:
    folder.write(entry_name(record), records.dump([record]))


def everything() -> list[Record]:
    """All of the user's records. Raises OSError if any cannot be read."""
    return [record for name, entry in folder.contents() if (record := _record_in(name, entry))]


def _nearest_first(measured: Iterable[Sizes], sizes: Sizes, hint: Hint | None) -> list[Sizes]:
    def distance(other: Sizes) -> tuple[float, Sizes]:
        return sum(abs(math.log(x / y)) for x, y in zip(other, sizes, strict=True)), other

    wanted = bucket(sizes, hint)
    return sorted((other for other in measured if bucket(other, hint) == wanted), key=distance)


def stored(gpu: str, kind: str, sizes: Sizes, hint: Hint | None) -> Iterator[Record]:
    """The user's tuning records in a problem's bucket, nearest first."""
    matches = filter(None, map(_ENTRY_NAME.fullmatch, folder.names(_group(gpu, kind))))
    names = {Sizes(*map(int, match.groups())): match.string for match in matches}
    nearest = (names[other] for other in _nearest_first(names, sizes, hint))
    return filter(None, (_record_in(name, folder.read(name)) for name in nearest))


@functools.cache
def _tables() -> dict[tuple[str, str], dict[Sizes, Record]]:
    tables: dict[tuple[str, str], dict[Sizes, Record]] = collections.defaultdict(dict)
    for path in _TABLES.glob("*.json"):
        for record in records.load(path.read_bytes()):
            tables[record.gpu, record.kind][record.sizes] = record
    return tables


def shipped(gpu: str, kind: str, sizes: Sizes, hint: Hint | None) -> Iterator[Record]:
    """The shipped tuning records in a problem's bucket, nearest first."""
    table = _tables().get((gpu, kind), {})
    return (table[other] for other in _nearest_first(table, sizes, hint))
