"""Splits a CSV file into rows, whatever its encoding, and finds quotes that would swallow rows."""

import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..runtime.files import read_at_most

_LARGEST_FILE, _MOST_LINES, _LONGEST_LINE = 8 << 20, 100_000, 1 << 16


class Row(NamedTuple):
    """One record of a CSV file."""

    number: int
    """The number of the row's first line, from 1."""
    cells: list[str]
    lines: list[str]
    """The row's lines, as in the file. There are several if a quoted cell holds a line break."""


def read_lines(path: Path) -> list[str]:
    """The lines of a text file. Raises ValueError if it is past a limit, or plainly no table."""
    from bs4 import UnicodeDammit  # slow to import, and most commands read no file

    with path.open("rb") as file:
        if file.peek(4).startswith(b"PK\x03\x04"):
            raise ValueError(f"{path} is a workbook or an archive; save it as CSV")
        data = read_at_most(file, _LARGEST_FILE)
    if data is None:
        raise ValueError(f"{path} is larger than {_LARGEST_FILE >> 20} MiB, which is the limit for a shape file")
    if not data:
        raise ValueError(f"{path} is empty")
    # Latin-1 takes any bytes, so the result never depends on which statistical detector is installed.
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""
    lines = list(itertools.islice(io.StringIO(text, newline=None), _MOST_LINES + 1))
    if len(lines) > _MOST_LINES:
        raise ValueError(f"{path} has more than {_MOST_LINES:,} lines, which is the limit for a shape file")
    for number, line in enumerate(lines, 1):
        if len(line) > _LONGEST_LINE:
            raise ValueError(f"{path}, line {number}: it has {len(line):,} characters; the limit is {_LONGEST_LINE:,}")
    return lines


def rows_of(lines: list[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, with their cells stripped."""
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(start + 1, cells, lines[start : reader.line_num])
            start = reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {start + 1} starts a cell that is too long ({error}); close its quote") from None


def check_quotes(row: Row, delimiter: str) -> None:
    """Raise ValueError if a row runs over several lines because a quote was left open."""
    if len(row.lines) == 1:
        return
    try:
        list(csv.reader(row.lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise ValueError("a quote is not closed, and would swallow the lines below; close or remove it") from None
    # Two stray quotes, such as ditto marks, are valid CSV. Only the sizes between them give them away.
    sizes_per_line = (sum(cell.strip()[:1].isdecimal() for cell in line.split(delimiter)) for line in row.lines)
    if sum(sizes >= 3 for sizes in sizes_per_line) > 1:
        last = row.number + len(row.lines) - 1
        raise ValueError(f"a quote is not closed until line {last}, and would swallow rows; close or remove it")
