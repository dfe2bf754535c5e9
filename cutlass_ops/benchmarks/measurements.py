"""The rows that every workload suite yields, and their table and JSON."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..diagnostics.tables import table_as_text
from .results import SLOW_SPEEDUP, ShapeResult, Summary, json_document, summary_lines, summary_of

OURS = "cutlass_ops"
_FORMATS = {"s": ".2f", "ms": ".2f", "relative error": ".1e"}


@dataclass(frozen=True)
class Measurement:
    """One quantity, measured for this library and for its peers.

    Attributes:
        figures: the values by package, with this library's under `OURS`. Where there are peers, less is better.
        is_right: whether our result passed its check, or None if the work has no result.
        group: rows with the same group are also summarised together.
        note: further facts for the reader, such as the tile.
        details: further facts for the JSON alone.
    """

    title: str
    unit: str
    figures: dict[str, float]
    is_right: bool | None
    group: str = ""
    note: str = ""
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_shape(cls, result: ShapeResult, title: str, group: str = "") -> "Measurement":
        figures = {OURS: result.microseconds, result.shape.peer: result.peer_microseconds}
        speed = f"{result.shape.flops / result.microseconds / 1e6:.0f} TFLOP/s"
        note = f"{speed}, {result.tile} / {result.split_k} by {result.chosen_by}"
        return cls(title, "us", figures, result.is_right, group, note)

    @property
    def ratio(self) -> float | None:
        """The best peer's figure over ours, or None if there is no peer or ours is zero."""
        peers = [figure for name, figure in self.figures.items() if name != OURS]
        return min(peers) / self.figures[OURS] if peers and self.figures[OURS] else None

    @property
    def is_wrong(self) -> bool:
        return self.is_right is False


def _summary(rows: Sequence[Measurement]) -> Summary:
    groups: dict[str, list[float]] = {}
    for row in rows:
        if row.group and row.ratio:
            groups.setdefault(row.group, []).append(row.ratio)
    return summary_of(groups)


def as_text(rows: Sequence[Measurement], heading: str) -> str:
    packages = list(dict.fromkeys(name for row in rows for name in row.figures))
    has_notes = any(row.note for row in rows)
    cells = [
        (
            ", ".join(filter(None, (row.group, row.title, row.unit))),
            *(
                format(row.figures[name], _FORMATS.get(row.unit, ".1f")) if name in row.figures else ""
                for name in packages
            ),
            f"{row.ratio:.2f}x" if row.ratio else "",
            {True: "right", False: "WRONG", None: ""}[row.is_right],
            *[row.note] * has_notes,
        )
        for row in rows
    ]
    red = {index for index, row in enumerate(rows) if row.is_wrong or (row.ratio or 1) < SLOW_SPEEDUP}
    table = table_as_text((heading, *packages, "best peer / ours", "result", *["note"] * has_notes), cells, red)
    return "\n\n".join(filter(None, (table, "\n".join(summary_lines(_summary(rows))))))


def as_json(rows: Sequence[Measurement], context: dict[str, Any]) -> bytes:
    return json_document(context, _summary(rows), [{**dataclasses.asdict(row), "ratio": row.ratio} for row in rows])
