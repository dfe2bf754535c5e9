"""What `accelerate` took, and why it left the rest alone."""

import collections
from typing import NamedTuple


class Row(NamedTuple):
    operator: str
    arguments: str
    calls: int
    reason: str | None
    """Why the library's own kernel ran, or None if ours did."""


class Report:
    """Print it for a table, or read `taken`, `left` and `unhooked`."""

    def __init__(self) -> None:
        self.counts = collections.Counter[tuple[str, str, str | None]]()
        self.unhooked: dict[str, str] = {}
        """For each operator whose hook is off, the reason. Its calls are then not counted."""

    def _rows(self) -> list[Row]:
        rows = (Row(name, arguments, calls, reason) for (name, arguments, reason), calls in self.counts.copy().items())
        return sorted(rows, key=lambda row: (row.reason is not None, -row.calls))

    @property
    def taken(self) -> list[Row]:
        return [row for row in self._rows() if row.reason is None]

    @property
    def left(self) -> list[Row]:
        return [row for row in self._rows() if row.reason is not None]

    def __str__(self) -> str:
        taken, left = (sum(row.calls for row in rows) for rows in (self.taken, self.left))
        lines = [f"cutlass_ops took {taken} calls, and left {left} alone."]
        for row in self._rows():
            outcome = "taken" if row.reason is None else f"left, as {row.reason}"
            lines.append(f"{row.calls:8}  {row.operator}({row.arguments}): {outcome}")
        lines += [f"{name} is not watched, as {reason}." for name, reason in self.unhooked.items()]
        return "\n".join(lines)
