"""Reads a table of shapes, as spreadsheets and people save it. docs/command-line.md lists the columns."""

import itertools
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from .csv_rows import Row, check_quotes, read_text, rows_of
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
_LONGEST_QUOTATION = 60


def _column_name(cell: str) -> str:
    return re.sub(r"^padding", "pad", re.sub(r"[\s-]+", "_", cell.lower().lstrip("# ")))


def _is_of_layers(names: list[str]) -> bool:
    return set(_LAYER_SIZES) <= set(names)


def _find_header(text: str) -> tuple[str, Row]:
    """The delimiter and the header row. The delimiter is whichever yields a header."""
    for delimiter in ",;\t| ":
        for row in rows_of(text, delimiter):
            names = [_column_name(cell) for cell in row.cells]
            if set(_SIZES) <= set(names) or _is_of_layers(names):
                return delimiter, row
    raise ValueError(f"no line is a header with the columns m, n and k, or for convolutions {', '.join(_LAYER_SIZES)}")


def _size(name: str, cell: str, least: int = 1) -> int:
    if re.fullmatch(r"\d{1,3}([.,]\d{3})+", cell):
        raise ValueError(f"{name} is {cell!r}, which is ambiguous; write it without a separator")
    if scientific := re.fullmatch(r"(\d)[.,](\d+)[eE]\+?(\d{1,2})", cell):
        units, decimals, exponent = scientific[1], scientific[2], int(scientific[3])
        if len(decimals) < exponent:
            raise ValueError(f"{name} is {cell!r}, which may have been rounded; save the column with all its digits")
        if not decimals[exponent:].strip("0"):
            cell = units + decimals[:exponent]
    match = _WHOLE_NUMBER.fullmatch(cell)
    if not match or (size := int(re.sub(r"\D", "", match[1]))) < least:
        raise ValueError(
            f"{name} is {repr(cell) if cell else 'empty'}, and must be a {'positive ' * least}whole number"
        )
    return size


def _layout(name: str, cells: dict[str, str], words: dict[str, str], expected: str) -> str:
    if name not in cells:
        return "row"
    if cells[name].lower() not in words:
        raise ValueError(f"{name} is {repr(cells[name]) if cells[name] else 'empty'}, and must be {expected}")
    return words[cells[name].lower()]


def _layer(cells: dict[str, str]) -> Layer:
    def pair(name: str, default: int) -> tuple[int, int]:
        columns = (name + axis if name + axis in cells else name for axis in ("_h", "_w"))
        height, width = (_size(column, cells.get(column, str(default)), default) for column in columns)
        return height, width

    n, c, h, w, k, filter_h, filter_w = (_size(name, cells[name]) for name in _LAYER_SIZES)
    stride, padding, dilation = itertools.starmap(pair, _LAYER_STEPS.items())
    layer = Layer(
        n, (h, w), c, k, (filter_h, filter_w), stride, padding, dilation, _size("groups", cells.get("groups", "1"))
    )
    _ = layer.shapes  # refuses impossible geometry while the line is known
    return layer


def _shape(names: list[str], row: list[str]) -> Shape | Layer:
    if any(row[len(names) :]):
        raise ValueError(f"it has {len(row)} cells, and the header has {len(names)}")
    cells = dict(zip(names, row + [""] * len(names), strict=False))
    if _is_of_layers(names):
        return _layer(cells)
    m, n, k = (_size(name, cells[name]) for name in _SIZES)
    batch = _size("batch", cells.get("batch", "1"))
    if cells.keys() & _BLAS_FLAGS:
        # BLAS is column-major: its product is our transposed one, with the operands exchanged.
        a_t, b_t = (_layout(name, cells, _FLAG_WORDS, "0 or 1") for name in _BLAS_FLAGS)
        return Shape(n, m, k, b_t, a_t, batch)
    a_layout, b_layout = (_layout(name, cells, _LAYOUT_WORDS, "row or column") for name in _LAYOUTS)
    return Shape(m, n, k, a_layout, b_layout, batch)


def _sizes(names: list[str], row: list[str]) -> list[int]:
    """The required sizes of a row that is a shape."""
    return [_size(name, row[names.index(name)]) for name in (_LAYER_SIZES if _is_of_layers(names) else _SIZES)]


def _adds_up(sizes: list[int], above: Sequence[list[int]], label: str) -> bool:
    """Whether `sizes` are the sums, or for an average the rounded means, of the rows `above`."""
    if len(above) < (2 if label in ("sum", "average") else 1):
        return False  # a layer of that name may well repeat the sizes of the one before it
    count = len(above) if label == "average" else 1
    return all(abs(size * count - sum(column)) < count for size, *column in zip(sizes, *above, strict=True))


def _is_total(names: list[str], row: list[str], above: list[list[int]], section: int) -> bool:
    """Whether a row is a spreadsheet's total of all rows above or of those from `section` on, not a layer so named."""
    labels = [label for cell in row if (label := _column_name(cell).rstrip(":")) in _TOTALS]
    if not labels:
        return False
    try:
        _shape(names, row)
    except ValueError:
        return True
    return any(_adds_up(_sizes(names, row), rows, labels[0]) for rows in (above, above[section:]))


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not re.match(r"#[A-Z/0]+[!?]|#N/A", row[0])  # not a spreadsheet error


def _check_header(names: list[str]) -> None:
    if repeated := [name for name in (*_PRODUCT_COLUMNS, *_LAYER_COLUMNS) if names.count(name) > 1]:
        raise ValueError(f"the column {repeated[0]} appears twice")
    if set(names) & set(_BLAS_FLAGS) and set(names) & set(_LAYOUTS):
        raise ValueError("use either a_t and b_t, or a_layout and b_layout")


def _quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTATION else f"{text[:_LONGEST_QUOTATION]}...")


def _ignored_columns(header: Row, names: list[str], rows: list[Row]) -> list[str]:
    """A note that names the columns which no shape depends on, if there are any."""
    kind, known = ("convolutions", _LAYER_COLUMNS) if _is_of_layers(names) else ("products", _PRODUCT_COLUMNS)
    used = set(known) - {name for name in _LAYER_STEPS if {f"{name}_h", f"{name}_w"} <= set(names)}
    filled = {index for row in rows for index, cell in enumerate(row.cells) if cell}
    ignored = [
        _quoted(heading) if heading else f"number {index + 1}"
        for index, (heading, name) in enumerate(zip(header.cells, names, strict=True))
        if name not in used and (heading or index in filled)
    ]
    columns = f"column{'s' * (len(ignored) > 1)} {', '.join(ignored)}"
    return [f"ignored the {columns} ({kind} have {', '.join(known)})"] if ignored else []


def read_shapes(path: Path) -> list[Shape | Layer]:
    """The shapes of a file. Each row that is skipped, and each column that is ignored, is named on stderr."""
    text, line = read_text(path), None
    shapes: list[Shape | Layer] = []
    sizes: list[list[int]] = []
    notes: list[tuple[int, str]] = []
    try:
        delimiter, header = _find_header(text)
        names, rows, section = [_column_name(cell) for cell in header.cells], list(rows_of(text, delimiter)), 0
        for row in rows:
            line, skipped_as = row.number, None
            check_quotes(row, delimiter)
            if line < header.number:
                skipped_as = "a row above the header"
            elif line == header.number:
                _check_header(names)
                notes += [(line, note) for note in _ignored_columns(header, names, rows[rows.index(header) :])]
            elif [_column_name(cell) for cell in row.cells] == names:
                skipped_as = "a repeated header"
            elif _is_comment(row.cells):
                skipped_as = "a comment"
            elif _is_total(names, row.cells, sizes, section):
                skipped_as, section = "a total", len(sizes)
            else:
                shapes.append(_shape(names, row.cells))
                sizes.append(_sizes(names, row.cells))
            if skipped_as:
                notes.append((line, f"skipped {skipped_as}: {_quoted(''.join(row.lines).strip())}"))
        if not shapes:
            raise ValueError("there are no shapes under the header")
    except ValueError as error:
        raise ValueError(f"{path}{f', line {line}' if line else ''}: {error}") from None
    for line, note in notes:
        print(f"{path}, line {line}: {note}", file=sys.stderr)
    return shapes
