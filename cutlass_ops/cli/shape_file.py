"""Reads a table of shapes, as spreadsheets and people save it. docs/command-line.md lists the columns."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from .layer import Layer
from .shape import Shape

_SIZES = ("m", "n", "k")
_BLAS_FLAGS = ("a_t", "b_t")
_LAYOUTS = ("a_layout", "b_layout")
_LAYER_SIZES = ("n", "c", "h", "w", "k", "filter_h", "filter_w")
_LAYER_STEPS = {"stride": 1, "pad": 0, "dilation": 1}
"""With their defaults. Each is a column, or two that end in _h and _w."""
_STEP_COLUMNS = tuple(name + axis for name in _LAYER_STEPS for axis in ("", "_h", "_w"))
_KNOWN = (*_SIZES, *_BLAS_FLAGS, *_LAYOUTS, "batch", *_LAYER_SIZES, *_STEP_COLUMNS, "groups")
_FLAG_WORDS = {
    **dict.fromkeys(("1", "1.0", "1,0", "t", "true", "yes"), "column"),
    **dict.fromkeys(("0", "0.0", "0,0", "n", "false", "no"), "row"),
}
_LAYOUT_WORDS = {"row": "row", "column": "column", "col": "column"}
_TOTALS = ("total", "totals", "subtotal", "grand_total", "sum", "average")
_WHOLE_NUMBER = re.compile(r"\+?(\d+|\d{1,3}(?:[\s'\u2019_]\d{3})+)(?:[.,]0{1,2})?")

Row = tuple[int, list[str]]


def _text_of(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith(b"PK\x03\x04"):
        raise ValueError(f"{path} is a workbook or an archive; save it as CSV")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _column_name(cell: str) -> str:
    return re.sub(r"^padding", "pad", re.sub(r"[\s-]+", "_", cell.lower().lstrip("# ")))


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """Those that hold anything, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def _table(text: str) -> tuple[Row, Iterator[Row]]:
    """The header and the rows under it. The delimiter is whichever yields a header."""
    for delimiter in ",;\t| ":
        rows = _rows(text, delimiter)
        for line, cells in rows:
            names = [_column_name(cell) for cell in cells]
            if set(_SIZES) <= set(names) or set(_LAYER_SIZES) <= set(names):
                return (line, names), rows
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
    if cells.keys() >= set(_LAYER_SIZES):
        return _layer(cells)
    m, n, k = (_size(name, cells[name]) for name in _SIZES)
    batch = _size("batch", cells.get("batch", "1"))
    if cells.keys() & _BLAS_FLAGS:
        # BLAS is column-major: its product is our transposed one, with the factors exchanged.
        a_t, b_t = (_layout(name, cells, _FLAG_WORDS, "0 or 1") for name in _BLAS_FLAGS)
        return Shape(n, m, k, b_t, a_t, batch)
    a_layout, b_layout = (_layout(name, cells, _LAYOUT_WORDS, "row or column") for name in _LAYOUTS)
    return Shape(m, n, k, a_layout, b_layout, batch)


def _is_remark(names: list[str], row: list[str]) -> bool:
    """A comment, a repeated header, or a spreadsheet's total."""
    cells = [_column_name(cell) for cell in row]
    is_comment = row[0].startswith("#") and not re.match(r"#[A-Z/0]+[!?]|#N/A", row[0])  # not a spreadsheet error
    return is_comment or cells == names or any(cell.rstrip(":") in _TOTALS for cell in cells)


def _check_header(names: list[str]) -> None:
    if repeated := [name for name in _KNOWN if names.count(name) > 1]:
        raise ValueError(f"the column {repeated[0]} appears twice")
    if set(names) & set(_BLAS_FLAGS) and set(names) & set(_LAYOUTS):
        raise ValueError("use either a_t and b_t, or a_layout and b_layout")


def read_shapes(path: Path) -> list[Shape | Layer]:
    text, line, shapes = _text_of(path), None, []
    try:
        (line, names), rows = _table(text)
        _check_header(names)
        for line, row in rows:  # noqa: B007 (the handler below reports it)
            if not _is_remark(names, row):
                shapes.append(_shape(names, row))
        if not shapes:
            raise ValueError("there are no shapes under the header")
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}{f', line {line}' if line else ''}: {error}") from None
    return shapes
