"""A progress bar on a terminal or in a notebook. Nothing is written into a pipe or a file."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

Report = Callable[[str, int, int], None]
"""Is told what is being done, and how many of how many parts of that are finished."""


@contextlib.contextmanager
def progress_bar(title: str, quiet_seconds: float = 0) -> Iterator[Report]:
    """Yields a Report that shows a bar once `quiet_seconds` have passed. The bar goes when the block ends."""
    shown_from = time.monotonic() + quiet_seconds

    @functools.cache
    def started() -> tuple[Any, Any]:
        from rich.console import Console  # slow to import
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

        console = Console(stderr=True)
        columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
        if console.is_jupyter or (console.is_terminal and console.file.isatty()):
            stack.enter_context(bar)
        return bar, bar.add_task(title, total=None)

    def report(stage: str, done: int, total: int) -> None:
        if time.monotonic() >= shown_from:
            bar, task = started()
            bar.update(task, description=f"{title}: {stage}", completed=done, total=total)

    with contextlib.ExitStack() as stack:
        yield report
