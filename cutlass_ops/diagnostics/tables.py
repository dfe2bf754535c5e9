"""Tables for people: marked rows are red on a terminal, and everything is plain in a pipe."""

from collections.abc import Container, Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_NEVER_WRAPS = 1000


def table_as_text(headings: Sequence[str], rows: Iterable[Sequence[str]], red_rows: Container[int] = ()) -> str:
    """Styled for standard output. Columns of numbers are aligned right."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False)
    for column, heading in enumerate(headings):
        is_numeric = all(row[column].rstrip("x%").replace(".", "").isdecimal() for row in rows if row[column])
        table.add_column(heading, justify="right" if is_numeric else "left")
    for index, row in enumerate(rows):
        table.add_row(*map(Text, row), style="red" if index in red_rows else None)
    console = Console(width=_NEVER_WRAPS, force_jupyter=False)
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
