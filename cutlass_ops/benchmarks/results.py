"""The results of benchmarked shapes as a table, JSON or a plot, and the JSON format that all suites share."""

import dataclasses
import io
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..diagnostics.tables import table_as_text
from .layer import PASSES, Layer
from .shape import Shape

FORMAT, VERSION = "cutlass-ops-bench", 1
SLOW_SPEEDUP = 0.95
"""The speed-up below which a row is shown in red."""

Summary = dict[str, dict[str, float]]
"""The count, geometric mean and worst of the speed-ups, by the name of their group."""


@dataclass(frozen=True)
class ShapeResult:
    """The GPU time of one shape beside its peer's. The fields are keys of the released JSON."""

    shape: Shape | Layer
    aligned: bool
    microseconds: float
    peer_microseconds: float
    is_right: bool
    tile: str
    split_k: int
    chosen_by: str

    @property
    def speedup(self) -> float:
        return self.peer_microseconds / self.microseconds


def summary_of(speedups: dict[str, list[float]]) -> Summary:
    return {
        name: {"shapes": len(ratios), "geometric_mean": statistics.geometric_mean(ratios), "worst": min(ratios)}
        for name, ratios in speedups.items()
        if ratios
    }


def summary_lines(summary: Summary) -> list[str]:
    return [
        f"{name}: geometric mean {group['geometric_mean']:.3f}x, worst {group['worst']:.2f}x, of {group['shapes']}"
        for name, group in summary.items()
    ]


def json_document(context: dict[str, Any], summary: Summary, rows: list[dict[str, Any]]) -> bytes:
    document = {"format": FORMAT, "version": VERSION, **context, "summary": summary, "results": rows}
    return json.dumps(document, indent=1).encode() + b"\n"


def _summary(results: Sequence[ShapeResult]) -> Summary:
    groups = {
        "all": [result.speedup for result in results],
        "aligned": [result.speedup for result in results if result.aligned],
        "misaligned": [result.speedup for result in results if not result.aligned],
    }
    if isinstance(results[0].shape, Layer):
        groups = {name: [r.speedup for r in results if getattr(r.shape, "which_pass", None) == name] for name in PASSES}
    return summary_of(groups)


def as_text(results: Sequence[ShapeResult]) -> str:
    shape = results[0].shape
    headings = (
        shape.heading,
        "us",
        f"{shape.peer}, us",
        "speed-up",
        "TFLOP/s",
        "tile",
        "split_k",
        "chosen by",
        "result",
    )
    rows = [
        (
            str(r.shape),
            f"{r.microseconds:.1f}",
            f"{r.peer_microseconds:.1f}",
            f"{r.speedup:.2f}x",
            f"{r.shape.flops / r.microseconds / 1e6:.0f}",
            *(r.tile, str(r.split_k), r.chosen_by),
            "right" if r.is_right else "WRONG",
        )
        for r in results
    ]
    red = {index for index, r in enumerate(results) if r.speedup < SLOW_SPEEDUP or not r.is_right}
    return "\n".join([table_as_text(headings, rows, red), "", *summary_lines(_summary(results))])


def as_json(results: Sequence[ShapeResult], context: dict[str, Any]) -> bytes:
    rows = [{**dataclasses.asdict(result), "speedup": result.speedup} for result in results]
    for row, result in zip(rows, results, strict=True):
        row[f"{result.shape.peer.lower()}_microseconds"] = row.pop("peer_microseconds")
    return json_document(context, _summary(results), rows)


def as_plot(results: Sequence[ShapeResult], title: str, file_format: str) -> bytes:
    """A bar chart of each shape's speed-up, from the worst to the best."""
    from matplotlib.figure import Figure  # an optional dependency

    ordered = sorted(results, key=lambda result: result.speedup)
    named = len(ordered) <= 40
    figure = Figure(figsize=(9, 5 if named else 3.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    for label, aligned, colour in (("aligned", True, "#2a6fb0"), ("misaligned", False, "#e08a1e")):
        if bars := [(i, result.speedup - 1) for i, result in enumerate(ordered) if result.aligned == aligned]:
            places, heights = zip(*bars, strict=True)
            axes.bar(places, heights, bottom=1, color=colour, label=label)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log")
    ticks = (0.1, 0.25, 0.5, 0.67, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 3, 4, 6, 10, 20)
    axes.set_yticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_ylim(min(0.9, ordered[0].speedup) / 1.05, max(1.1, ordered[-1].speedup) * 1.05)
    axes.set_xticks(range(len(ordered)) if named else [], [str(r.shape) for r in ordered] if named else [], rotation=90)
    axes.set(
        title=title,
        ylabel=f"speed-up over {results[0].shape.peer}",
        xlabel=f"{len(ordered)} shapes, sorted by speed-up",
    )
    axes.grid(axis="y", alpha=0.3)
    axes.legend(loc="upper left")
    picture = io.BytesIO()
    figure.savefig(picture, format=file_format)
    return picture.getvalue()
