"""Saves a result to a folder, all or nothing."""

import json
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lmduck.findings import InputError

_OPTIONAL = ("rows.csv", "replicates.csv", "report.html")


def _inert(table: pa.Table) -> pa.Table:
    """A spreadsheet runs text that starts with = + - or @ as a formula, unless an apostrophe leads."""

    def guarded(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if not pa.types.is_string(column.type):
            return column
        is_number = pc.match_substring_regex(column, r"^-[0-9.]+$")
        is_formula = pc.and_not(pc.match_substring_regex(column, r"^[\t\r]|^\s*[-=+@]"), is_number)
        return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)

    return pa.table([guarded(column) for column in table.columns], table.schema)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _earlier_files(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return [name for name in json.loads((folder / "provenance.json").read_text())["files"] if name in _OPTIONAL]
    return []


def write(
    folder: Path, tables: dict[str, pa.Table], provenance: dict[str, Any], report: str | None, sources: list[Path]
) -> None:
    names = [*(f"{name}.csv" for name in tables), *(["report.html"] if report else []), "provenance.json"]
    outdated = [name for name in _earlier_files(folder) if name not in names]
    protected = {path.resolve() for path in sources}
    for name in names + outdated:
        if (folder / name).resolve() in protected or (folder / name).is_dir():
            raise InputError(
                f"Saving to {folder} would replace {name}, which is an input or a folder. Choose another folder."
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Everything is written aside first, so that a failure leaves earlier results whole.
        with tempfile.TemporaryDirectory(prefix=".lmduck-", dir=folder) as staging:
            for name, table in tables.items():
                pyarrow.csv.write_csv(_inert(table), Path(staging, f"{name}.csv"))
            if "rows" in tables:
                Path(staging, "rows.csv").chmod(0o600)
            if report:
                Path(staging, "report.html").write_text(report, encoding="utf-8")
            Path(staging, "provenance.json").write_text(json.dumps(provenance | {"files": names}, indent=2) + "\n")
            with _uninterrupted():
                for name in outdated:
                    (folder / name).unlink(missing_ok=True)
                for name in names:
                    os.replace(Path(staging, name), folder / name)
    except OSError as error:
        raise InputError(f"Cannot save to {folder}: {error}. Free some space, or choose another folder.") from None
