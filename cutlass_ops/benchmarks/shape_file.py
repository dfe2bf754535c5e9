"""Reads a table of shapes, as spreadsheets and people save it. docs/command-line.md lists the columns."""

import bisect
import functools
import itertools
import operator
import re
import sys
from pathlib import Path
from typing import NamedTuple

from .csv_rows import Row, check_quotes, read_lines, rows_of
from .layer import Layer
from .shape import Shape

_SIZES = ("m", "n", "k")
_BLAS_FLAGS = ("a_t", "b_t")
_LAYOUTS = ("a_layout", "b_layout")
_LAYER_SIZES = ("n", "c", "h", "w", "k", "filter_h", "filter_w")
_LAYER_STEPS = {"stride": 1, "pad": 0, "dilation": 1}
"""A convolution's optional steps, with their defaults. Each is a column, or two that end in _h and _w."""
_STEP_COLUMNS = tuple(name + axis for name in _LAYER_STEPS for axis in ("", "_h", "_w"))
_PRODUCT_COLUMNS = (*_SIZES, "batch", *_LAYOUTS, *_BLAS_FLAGS)
_LAYER_COLUMNS = (*_LAYER_SIZES, *_STEP_COLUMNS, "groups")
_FLAG_WORDS = {
    **dict.fromkeys(("1", "1.0", "1,0", "t", "true", "yes"), "column"),
    **dict.fromkeys(("0", "0.0", "0,0", "n", "false", "no"), "row"),
}
_LAYOUT_WORDS = {"row": "row", "column": "column", "col": "column"}
_TOTALS = ("total", "totals", "subtotal", "grand_total", "sum", "average")
_WHOLE_NUMBER = re.compile(r"\+?(\d+|\d{1,3}(?:[\s'\u2019_]\d{3})+)(?:[.,]0{1,2})?")
_LONGEST_QUOTATION, _MOST_NAMED_COLUMNS = 60, 20
_SURELY_WITHIN_LIMITS = 1 << 30
"""A product of smaller sizes is not lowered while it is read, which would take longer than all the rest."""
_HEADER_WITHIN = 1 << 16
"""How many characters may lie above the header. Each delimiter is tried on all of them."""


class _Sums(NamedTuple):
    """The number of some rows, and the sum of each of their required sizes."""

    rows: int = 0
    sizes: tuple[int, ...] = ()

    def plus(self, sizes: list[int]) -> "_Sums":
        return _Sums(self.rows + 1, tuple(map(operator.add, self.sizes, sizes) if self.rows else sizes))


class _Header:
    """The columns of a table. Its rows are read in a time that does not depend on its width."""

    def __init__(self, row: Row) -> None:
        self.row, self.names = row, [_column_name(cell) for cell in row.cells]
        self.is_of_layers = set(_LAYER_SIZES) <= set(self.names)
        self.is_complete = self.is_of_layers or set(_SIZES) <= set(self.names)
        known = {*_PRODUCT_COLUMNS, *_LAYER_COLUMNS}
        self._places = {name: place for place, name in enumerate(self.names) if name in known}

    def cells(self, row: list[str]) -> dict[str, str]:
        """A row's cells in the columns that we know, by name."""
        if any(row[len(self.names) :]):
            raise ValueError(f"it has {len(row)} cells, and the header has {len(self.names)}")
        return {name: row[place] if place < len(row) else "" for name, place in self._places.items()}


def _quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTATION else f"{text[:_LONGEST_QUOTATION]}...")


@functools.lru_cache(1024)
def _column_name(cell: str) -> str:
    return re.sub(r"^padding", "pad", re.sub(r"[\s-]+", "_", cell.lower().lstrip("# ")))


def _find_header(lines: list[str]) -> tuple[str, _Header]:
    """The delimiter and the header. The delimiter is whichever yields a header."""
    count = bisect.bisect(list(itertools.accumulate(map(len, lines))), _HEADER_WITHIN) + 1
    for delimiter in ",;\t| ":
        for row in rows_of(lines, delimiter):
            if row.number > count:
                break
            if len(row.cells) <= _HEADER_WITHIN and (header := _Header(row)).is_complete:
                return delimiter, header
    searched = "no line" if count >= len(lines) else f"none of the first {count:,} lines"
    raise ValueError(
        f"{searched} is a header with the columns m, n and k, or for convolutions {', '.join(_LAYER_SIZES)}"
    )


def _size(name: str, cell: str, least: int = 1) -> int:
    if len(cell) > _LONGEST_QUOTATION:
        raise ValueError(f"{name} is {_quoted(cell)}, which is too long to be a size")
    if re.fullmatch(r"\d{1,3}([.,]\d{3})+", cell):
        raise ValueError(f"{name} is {cell!r}, which is ambiguous; write it without a separator")
    if scientific := re.fullmatch(r"(\d)(?:[.,](\d*))?[eE]\+?(\d{1,3})", cell):
        units, decimals, exponent = scientific[1], scientific[2] or "", int(scientific[3])
        if len(decimals) < exponent:
            raise ValueError(f"{name} is {cell!r}, which may have been rounded; save the column with all its digits")
        if not decimals[exponent:].strip("0"):
            cell = units + decimals[:exponent]
    match = _WHOLE_NUMBER.fullmatch(cell)
    if not match or (size := int(re.sub(r"\D", "", match[1]))) < least:
        raise ValueError(
            f"{name} is {_quoted(cell) if cell else 'empty'}, and must be a {'positive ' * least}whole number"
        )
    return size


def _layout(name: str, cells: dict[str, str], words: dict[str, str], expected: str) -> str:
    if name not in cells:
        return "row"
    if cells[name].lower() not in words:
        raise ValueError(f"{name} is {_quoted(cells[name]) if cells[name] else 'empty'}, and must be {expected}")
    return words[cells[name].lower()]


def _layer(cells: dict[str, str]) -> Layer:
    def pair(name: str, default: int) -> tuple[int, int]:
        columns = (name + axis if name + axis in cells else name for axis in ("_h", "_w"))
        height, width = (_size(column, cells.get(column, str(default)), default) for column in columns)
        return height, width

    n, c, h, w, k, filter_h, filter_w = (_size(name, cells[name]) for name in _LAYER_SIZES)
    stride, padding, dilation = itertools.starmap(pair, _LAYER_STEPS.items())
    return Layer(
        n, (h, w), c, k, (filter_h, filter_w), stride, padding, dilation, _size("groups", cells.get("groups", "1"))
    )


def _shape(header: _Header, row: list[str]) -> Shape | Layer:
    cells = header.cells(row)
    if header.is_of_layers:
        layer = _layer(cells)
        _ = layer.shapes  # refuses impossible geometry
        return layer
    m, n, k = (_size(name, cells[name]) for name in _SIZES)
    batch = _size("batch", cells.get("batch", "1"))
    if cells.keys() & _BLAS_FLAGS:
        # BLAS is column-major: its product is our transposed one, with the operands exchanged.
        a_t, b_t = (_layout(name, cells, _FLAG_WORDS, "0 or 1") for name in _BLAS_FLAGS)
        return Shape(n, m, k, b_t, a_t, batch)
    a_layout, b_layout = (_layout(name, cells, _LAYOUT_WORDS, "row or column") for name in _LAYOUTS)
    return Shape(m, n, k, a_layout, b_layout, batch)


def _sizes(shape: Shape | Layer) -> list[int]:
    """The sizes of a shape that have a required column."""
    if isinstance(shape, Layer):
        return [shape.batch, shape.inputs, *shape.sides, shape.outputs, *shape.taps]
    return [shape.m, shape.n, shape.k]


def _adds_up(sizes: list[int], above: _Sums, label: str) -> bool:
    """Whether `sizes` are the sums, or for an average the rounded means, of the rows `above`."""
    if above.rows < (2 if label in ("sum", "average") else 1):
        return False  # a layer of that name may well repeat the sizes of the one before it
    count = above.rows if label == "average" else 1
    return all(abs(size * count - total) < count for size, total in zip(sizes, above.sizes, strict=True))


def _is_total(header: _Header, row: list[str], whole: _Sums, section: _Sums) -> bool:
    """Whether a row is a spreadsheet's total of all rows above or of its section, and not a layer so named."""
    labels = [label for cell in row if (label := _column_name(cell).rstrip(":")) in _TOTALS]
    if not labels:
        return False
    try:
        sizes = _sizes(_shape(header, row))
    except ValueError:
        return True
    return any(_adds_up(sizes, above, labels[0]) for above in (whole, section))


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not re.match(r"#[A-Z/0]+[!?]|#N/A", row[0])  # not a spreadsheet error


def _check_header(names: list[str]) -> None:
    if repeated := [name for name in (*_PRODUCT_COLUMNS, *_LAYER_COLUMNS) if names.count(name) > 1]:
        raise ValueError(f"the column {repeated[0]} appears twice")
    if set(names) & set(_BLAS_FLAGS) and set(names) & set(_LAYOUTS):
        raise ValueError("use either a_t and b_t, or a_layout and b_layout")


def _ignored_columns(header: _Header, rows: list[Row]) -> list[str]:
    """A note that names the columns which no shape depends on, if there are any."""
    names = header.names
    kind, known = ("convolutions", _LAYER_COLUMNS) if header.is_of_layers else ("products", _PRODUCT_COLUMNS)
    used = set(known) - {name for name in _LAYER_STEPS if {f"{name}_h", f"{name}_w"} <= set(names)}
    filled = {index for row in rows for index, cell in enumerate(row.cells) if cell}
    ignored = [
        _quoted(heading) if heading else f"number {index + 1}"
        for index, (heading, name) in enumerate(zip(header.row.cells, names, strict=True))
        if name not in used and (heading or index in filled)
    ]
    if len(ignored) > _MOST_NAMED_COLUMNS:
        ignored[_MOST_NAMED_COLUMNS:] = [f"and {len(ignored) - _MOST_NAMED_COLUMNS} more"]
    columns = f"column{'s' * (len(ignored) > 1)} {', '.join(ignored)}"
    return [f"ignored the {columns} ({kind} have {', '.join(known)})"] if ignored else []


@functools.lru_cache(1024)
def _check_limits(shape: Shape | Layer) -> None:
    """Raise ValueError if the op would refuse a shape in any dtype, so that no work starts on the rows above it."""
    if isinstance(shape, Layer) or max(shape.batch, *_sizes(shape)) > _SURELY_WITHIN_LIMITS:
        shape.lowered("bfloat16")


def shapes_by_line(path: Path) -> dict[int, Shape | Layer]:
    """The shapes of a file, by line. Each row that is skipped, and each column that is ignored, is named on stderr."""
    lines, line = read_lines(path), None
    shapes: dict[int, Shape | Layer] = {}
    notes: list[tuple[int, str]] = []
    whole = section = _Sums()
    try:
        delimiter, header = _find_header(lines)
        rows = list(rows_of(lines, delimiter))
        for place, row in enumerate(rows):
            line, skipped_as = row.number, None
            check_quotes(row, delimiter)
            if line < header.row.number:
                skipped_as = "a row above the header"
            elif line == header.row.number:
                _check_header(header.names)
                notes += [(line, note) for note in _ignored_columns(header, rows[place:])]
            elif [_column_name(cell) for cell in row.cells] == header.names:
                skipped_as = "a repeated header"
            elif _is_comment(row.cells):
                skipped_as = "a comment"
            elif _is_total(header, row.cells, whole, section):
                skipped_as, section = "a total", _Sums()
            else:
                shape = shapes[line] = _shape(header, row.cells)
                _check_limits(shape)
                whole, section = whole.plus(_sizes(shape)), section.plus(_sizes(shape))
            if skipped_as:
                notes.append((line, f"skipped {skipped_as}: {_quoted(''.join(row.lines).strip())}"))
        if not shapes:
            raise ValueError("there are no shapes under the header")
    except ValueError as error:
        raise ValueError(f"{path}{f', line {line}' if line else ''}: {error}") from None
    for line, note in notes:
        print(f"{path}, line {line}: {note}", file=sys.stderr)
    return shapes


def read_shapes(path: Path) -> list[Shape | Layer]:
    """The shapes of a file, in its order."""
    return list(shapes_by_line(path).values())
