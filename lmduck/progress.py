"""A progress line on a terminal, and silence anywhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Progress:
    def __init__(self, bar: Any = None) -> None:
        self._bar = bar
        self._task = bar.add_task("Reading", total=None) if bar else None

    def stage(self, description: str, total: float | None = None) -> None:
        if self._bar:
            self._bar.remove_task(self._task)
            self._task = self._bar.add_task(description, total=total)

    def advance(self, amount: float) -> None:
        if self._bar:
            self._bar.advance(self._task, amount)


@contextmanager
def progress_on_terminal() -> Iterator[Progress]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield Progress()
        return
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns(), progress.TimeElapsedColumn())
    with progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        yield Progress(bar)
