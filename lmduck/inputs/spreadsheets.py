"""Workbooks: xlsx, xls and ods."""

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa

from lmduck.engines.macros import missing_markers
from lmduck.findings import InputError
from lmduck.inputs.folders import DataFile
from lmduck.inputs.sheet_markup import Cell, of_ods, of_xlsx
from lmduck.inputs.tabular import HEADER_WITHIN, TextFile, count_filled, find_header
from lmduck.inputs.xls_markup import of_xls
from lmduck.protocol import Input

_EXACT_BELOW = 1e15  # Excel keeps 15 digits of a number.
_MARKUP = {".xlsx": of_xlsx, ".xlsm": of_xlsx, ".xls": of_xls, ".ods": of_ods}


@dataclass(frozen=True)
class _Sheet:
    name: str
    rows: list[list[Any]]  # From cell A1 on.
    header: int  # The index of that row.
    merged: set[Cell]  # The last row of each block that spans several. calamine gives none for an ods file.


def open_sheet(file: DataFile, given: Input, clues: str) -> TextFile:
    from python_calamine import CalamineError, CellError, CellErrorType

    path = file.path
    try:
        sheet = _likely_sheet(path, given, clues)
        markup = _MARKUP[path.suffix.lower()](path, sheet.name)
    except (CalamineError, OSError, KeyError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise InputError(f"Cannot read {path.name}: {type(error).__name__}: {error}") from None
    names = [_text(cell).strip() for cell in sheet.rows[sheet.header]]
    columns: list[pa.Array] = []
    n_title_rows = count_filled([list(map(_text, row)) for row in sheet.rows[: sheet.header]])
    opened = TextFile(file, names, None, n_title_rows, lambda: iter([columns]))
    for position, name in enumerate(names):
        cells = {number: row[position] for number, row in enumerate(sheet.rows) if number > sheet.header}
        for number in _rows_among(markup.errors, position, sheet.header):
            if number in cells:
                cells[number] = CellError(CellErrorType.Other, markup.errors[number, position])
        # calamine gives midnight as a date. Only an xlsx file's formats can be asked which was meant.
        has_timestamps = any(type(cell) is datetime for cell in cells.values())
        for number, cell in cells.items():
            if type(cell) is date:
                if has_timestamps if markup.with_clock is None else (number, position) in markup.with_clock:
                    cells[number] = datetime(cell.year, cell.month, cell.day)
            elif isinstance(cell, CellError) and cell.value not in missing_markers():
                opened.damage.setdefault(name, f"holds the error {cell.value} in row {number + 1}. Correct that cell.")
            elif type(cell) in (int, float) and abs(cell) >= _EXACT_BELOW:
                opened.rounded.setdefault(
                    name,
                    f"holds {cell:.0f} in row {number + 1} as a number, which a spreadsheet has rounded to 15 digits. "
                    "Export the column again, as text.",
                )
            elif isinstance(cell, timedelta):
                opened.durations.add(name)
        if uncomputed := _rows_among(markup.uncomputed, position, sheet.header):
            opened.damage[name] = (
                f"has a formula with no stored result in row {min(uncomputed) + 1}. "
                "Open the workbook in a spreadsheet program, recalculate it and save it."
            )
        if merged := _rows_among(sheet.merged | markup.merged, position, sheet.header):
            opened.damage[name] = (
                f"has cells merged down to row {min(merged) + 1}, of which only the first holds the value. "
                "Unmerge them, and fill in each."
            )
        opened.is_number[name] = pa.array([type(cell) in (int, float) for cell in cells.values()], pa.bool_())
        columns.append(pa.array(map(_text, cells.values()), pa.string()))
    return opened


def _rows_among(cells: Iterable[Cell], position: int, header: int) -> list[int]:
    return [row for row, column in cells if column == position and row > header]


def _likely_sheet(path: Path, given: Input, clues: str) -> _Sheet:
    from python_calamine import CalamineWorkbook

    tells_merged = path.suffix.lower() != ".ods"
    with CalamineWorkbook.from_path(path) as book:
        if given.sheet and given.sheet not in book.sheet_names:
            raise InputError(f"{path.name} has no sheet `{given.sheet}`, only {book.sheet_names}.")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=tells_merged)
            for name in ([given.sheet] if given.sheet else book.sheet_names)
        }
    cells = {name: sheet.to_python(False, preserve_errors=True) for name, sheet in sheets.items()}
    headers = {
        name: find_header([list(map(_text, row)) for row in rows[:HEADER_WITHIN]], clues)
        for name, rows in cells.items()
        if rows
    }
    likely = [name for name, ((is_known, _), _) in headers.items() if is_known] or list(headers)
    if not likely:
        raise InputError(f"{path.name} is empty.")
    if len(likely) > 1:
        raise InputError(
            f"{path.name} has {len(likely)} sheets that may hold the data. Name one with `sheet`: {likely}."
        )
    (name,) = likely
    blocks = sheets[name].merged_cell_ranges if tells_merged else []
    merged = {
        (bottom, column) for (top, left), (bottom, right) in blocks if bottom > top for column in range(left, right + 1)
    }
    return _Sheet(name, cells[name], headers[name][1], merged)


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _EXACT_BELOW:
        return str(int(cell))
    if isinstance(cell, timedelta):
        return f"{cell // timedelta(microseconds=1)} microseconds"
    return str(getattr(cell, "value", cell))  # An error has a value, such as #N/A.
