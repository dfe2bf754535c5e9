"""One problem's measurements, and their JSON form. docs/tuning.md describes the format."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..problems.gpu import Gpu
from ..problems.jobs import Sizes
from .choice import Choice

FORMAT, VERSION = "cutlass-ops-tuning", 1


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
    timings = [[tile, split_k, round(microseconds, 3)] for (tile, split_k), microseconds in record.timings]
    return {"gpu": record.gpu, "kind": record.kind, **record.sizes._asdict(), "timings": timings}


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is not text")
    return value


def _positive(value: Any, *types: type) -> Any:
    if type(value) not in types or not 0 < value < 2**63 or math.isnan(value):
        raise ValueError(f"{value!r} is not a positive {types[-1].__name__}")
    return value


def _from_json(fields: dict[str, Any]) -> Record:
    timings = tuple(
        (Choice(_text(tile), _positive(split_k, int)), _positive(microseconds, int, float))
        for tile, split_k, microseconds in fields["timings"]
    )
    if not timings:
        raise ValueError("a record has no timings")
    sizes = Sizes(*(_positive(fields[name], int) for name in Sizes._fields))
    return Record(_text(fields["gpu"]), _text(fields["kind"]), sizes, timings)


def dump(records: Iterable[Record]) -> bytes:
    lines = ",\n".join(json.dumps(_to_json(record)) for record in records)
    return f'{{"format": "{FORMAT}", "version": {VERSION}, "records": [\n{lines}\n]}}\n'.encode()


def load(data: bytes) -> list[Record]:
    """Parses stored tuning records. Raises ValueError, with the cause, unless all are well formed."""
    try:
        document = json.loads(data)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f'it does not say "format": "{FORMAT}"')
        if document["version"] != VERSION:
            raise ValueError(f"its format version is {document['version']!r} and this release reads {VERSION}: upgrade")
        return [_from_json(fields) for fields in document["records"]]
    except KeyError as error:
        raise ValueError(f"the field {error} is missing") from None
    except (json.JSONDecodeError, UnicodeDecodeError, TypeError, RecursionError) as error:
        raise ValueError(f"it is damaged ({error})") from None
