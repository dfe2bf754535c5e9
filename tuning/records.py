"""One problem's measurements, and their JSON form. docs/tuning.md describes the format."""

import itertools
import json
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..problems.gpu import Gpu
from ..problems.jobs import Sizes
from .choice import Choice

FORMAT, VERSION = "cutlass-ops-tuning", 1
LARGEST_DOCUMENT = 128 << 20
"""In bytes. That is about 100,000 records, which take a gigabyte to parse."""
_LONGEST_TEXT = 1000


def gpu_key(gpu: Gpu) -> str:
    major, minor = gpu.capability
    return f"{gpu.name}, sm_{major}{minor}, {gpu.sm_count} SMs"


@dataclass(frozen=True)
class Record:
    gpu: str
    kind: str
    sizes: Sizes
    timings: tuple[tuple[Choice, float], ...]
    """Each measured choice with its microseconds, the winner first."""


def _to_json(record: Record) -> dict[str, Any]:
    # A time that was rounded to 0 could not be read again.
    timings = [[tile, split_k, round(time, 3) or time] for (tile, split_k), time in record.timings]
    return {"gpu": record.gpu, "kind": record.kind, **record.sizes._asdict(), "timings": timings}


def _shown(value: Any) -> str:
    """A value from a file as a short line of text."""
    shortener = reprlib.Repr()
    shortener.maxlevel = 1
    return shortener.repr(value)


def _field(fields: dict[str, Any], name: str) -> Any:
    if name not in fields:
        raise ValueError(f"the field {name!r} is missing")
    return fields[name]


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name}: {_shown(value)} is not text")
    if len(value) > _LONGEST_TEXT:
        raise ValueError(f"{name}: {_shown(value)} has {len(value):,} characters, and the limit is {_LONGEST_TEXT}")
    return value


def _positive(name: str, value: Any, *types: type) -> Any:
    if type(value) not in types or not 0 < value < 2**63:
        raise ValueError(f"{name}: {_shown(value)} is not a positive {types[-1].__name__} below 2^63")
    return value


def _timing(number: int, timing: Any) -> tuple[Choice, float]:
    if not isinstance(timing, list) or len(timing) != 3:
        raise ValueError(f"timing {number}: {_shown(timing)} is not a list of a tile, a split_k and microseconds")
    tile, split_k, microseconds = timing
    try:
        choice = Choice(_text("tile", tile), _positive("split_k", split_k, int))
        return choice, _positive("microseconds", microseconds, int, float)
    except ValueError as error:
        raise ValueError(f"timing {number}, {error}") from None


def _from_json(fields: Any) -> Record:
    if not isinstance(fields, dict):
        raise ValueError(f"{_shown(fields)} is not an object")
    gpu, kind = (_text(name, _field(fields, name)) for name in ("gpu", "kind"))
    sizes = Sizes(*(_positive(name, _field(fields, name), int) for name in Sizes._fields))
    if not isinstance(timings := _field(fields, "timings"), list) or not timings:
        raise ValueError(f"timings: {_shown(timings)} is not a list of one or more timings")
    return Record(gpu, kind, sizes, tuple(itertools.starmap(_timing, enumerate(timings, 1))))


def dump(records: Iterable[Record]) -> bytes:
    lines = ",\n".join(json.dumps(_to_json(record)) for record in records)
    return f'{{"format": "{FORMAT}", "version": {VERSION}, "records": [\n{lines}\n]}}\n'.encode()


def _listed_records(data: bytes) -> list[Any]:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is damaged, or is not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'it does not say "format": "{FORMAT}"')
    version = _field(document, "version")
    if type(version) is int and version > VERSION:
        raise ValueError(f"its format version is {_shown(version)} and this release reads {VERSION}: upgrade")
    if version != VERSION:
        raise ValueError(f"its format version is {_shown(version)}, and must be the number {VERSION}")
    if not isinstance(listed := _field(document, "records"), list):
        raise ValueError(f"records: {_shown(listed)} is not a list")
    return listed


def load(data: bytes) -> list[Record]:
    """Parses stored tuning records. Raises ValueError, with the place and the cause, unless all are well formed."""
    listed, found = _listed_records(data), list[Record]()
    try:
        for fields in listed:
            found.append(_from_json(fields))
    except ValueError as error:
        raise ValueError(f"record {len(found) + 1} of {len(listed)}, {error}") from None
    return found
