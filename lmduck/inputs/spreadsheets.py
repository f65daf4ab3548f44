"""Workbooks: xlsx, xls and ods."""

import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa

from lmduck.engines.macros import missing_markers
from lmduck.findings import InputError
from lmduck.inputs.folders import DataFile
from lmduck.inputs.tabular import HEADER_WITHIN, TextFile, count_filled, find_header
from lmduck.protocol import Input

_EXACT_BELOW = 1e15  # Excel keeps 15 digits of a number.
_DATE_AND_CLOCK = "22"  # The one built-in number format that shows both.


@dataclass
class _Markup:
    """What calamine does not tell of an xlsx sheet: some cells, as the rows of each column, counted from 0."""

    uncomputed: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    merged: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))  # Each block's last row.
    with_clock: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))


def open_sheet(file: DataFile, given: Input, clues: str) -> TextFile:
    from python_calamine import CalamineError, CellError

    path = file.path
    try:
        sheet, rows, index = _likely_sheet(path, given, clues)
        markup = _markup(path, sheet) if path.suffix.lower() in (".xlsx", ".xlsm") else None
    except (CalamineError, OSError, KeyError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise InputError(f"Cannot read {path.name}: {type(error).__name__}: {error}") from None
    names = [_text(cell).strip() for cell in rows[index]]
    columns: list[pa.Array] = []
    n_title_rows = count_filled([list(map(_text, row)) for row in rows[:index]])
    opened = TextFile(file, names, None, n_title_rows, lambda: iter([columns]))
    for position, name in enumerate(names):
        cells = {number: row[position] for number, row in enumerate(rows) if number > index}
        # calamine gives midnight as a date. Only an xlsx file's formats can be asked which was meant.
        has_timestamps = any(type(cell) is datetime for cell in cells.values())
        for number, cell in cells.items():
            if type(cell) is date and (number in markup.with_clock[position] if markup else has_timestamps):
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
        if markup and (uncomputed := [number for number in markup.uncomputed[position] if number > index]):
            opened.damage[name] = (
                f"has a formula with no stored result in row {min(uncomputed) + 1}. "
                "Open the workbook in a spreadsheet program, recalculate it and save it."
            )
        if markup and (merged := [number for number in markup.merged[position] if number > index]):
            opened.damage[name] = (
                f"has cells merged down to row {min(merged) + 1}, of which only the first holds the value. "
                "Unmerge them, and fill in each."
            )
        opened.is_number[name] = pa.array([type(cell) in (int, float) for cell in cells.values()], pa.bool_())
        columns.append(pa.array(map(_text, cells.values()), pa.string()))
    return opened


def _likely_sheet(path: Path, given: Input, clues: str) -> tuple[str, list[Any], int]:
    """Its name, its rows from cell A1 on, and the index of its header."""
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as book:
        if given.sheet and given.sheet not in book.sheet_names:
            raise InputError(f"{path.name} has no sheet `{given.sheet}`, only {book.sheet_names}.")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False, preserve_errors=True)
            for name in ([given.sheet] if given.sheet else book.sheet_names)
        }
    headers = {
        name: find_header([list(map(_text, row)) for row in rows[:HEADER_WITHIN]], clues)
        for name, rows in sheets.items()
        if rows
    }
    likely = [name for name, ((is_known, _), _) in headers.items() if is_known] or list(headers)
    if not likely:
        raise InputError(f"{path.name} is empty.")
    if len(likely) > 1:
        raise InputError(
            f"{path.name} has {len(likely)} sheets that may hold the data. Name one with `sheet`: {likely}."
        )
    return likely[0], sheets[likely[0]], headers[likely[0]][1]


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _EXACT_BELOW:
        return str(int(cell))
    if isinstance(cell, timedelta):
        return f"{cell // timedelta(microseconds=1)} microseconds"
    return str(getattr(cell, "value", cell))  # An error has a value, such as #N/A.


def _markup(path: Path, sheet: str) -> _Markup:
    markup, with_results = _Markup(), set()
    zeros: dict[int, set[int]] = defaultdict(set)
    with zipfile.ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        clock_styles = _clock_styles(archive)
        with archive.open(_sheet_member(archive, book, sheet)) as stream:
            number = -1
            for _, element in ElementTree.iterparse(stream):
                if element.tag.endswith("}mergeCell"):
                    first, _, last = element.attrib["ref"].partition(":")
                    if last and _row(last) > _row(first):
                        for position in range(_position(first), _position(last) + 1):
                            markup.merged[position].add(_row(last))
                if not element.tag.endswith("}row"):
                    continue
                number, position = int(element.get("r", number + 2)) - 1, -1
                for cell in element:
                    position = _position(cell.get("r", "")) if "r" in cell.attrib else position + 1
                    if int(cell.get("s", 0)) in clock_styles:
                        markup.with_clock[position].add(number)
                    if not any(child.tag.endswith("}f") for child in cell):
                        continue
                    result = cell.findtext("{*}v")
                    if result == "0":
                        zeros[position].add(number)
                    elif result or (result == "" and cell.get("t") == "str"):
                        with_results.add(position)
                    else:
                        markup.uncomputed[position].add(number)
                element.clear()
    # Some libraries store 0 for every formula, and ask for a recalculation on opening.
    if any(settings.get("fullCalcOnLoad") in ("1", "true") for settings in book.iterfind("{*}calcPr")):
        for position in zeros.keys() - with_results:
            markup.uncomputed[position] |= zeros[position]
    return markup


def _row(reference: str) -> int:
    return int(re.sub(r"\D", "", reference)) - 1


def _position(reference: str) -> int:
    position = 0
    for letter in reference.rstrip("0123456789"):
        position = position * 26 + ord(letter) - ord("A") + 1
    return position - 1


def _sheet_member(archive: zipfile.ZipFile, book: ElementTree.Element, sheet: str) -> str:
    entry = {each.get("name"): each for each in book.iterfind("{*}sheets/{*}sheet")}[sheet]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    target = {each.get("Id"): each.attrib["Target"] for each in links}[link]
    return "xl/" + target.removeprefix("/").removeprefix("xl/")


def _clock_styles(archive: zipfile.ZipFile) -> set[int]:
    """The cell styles whose number format shows the hour."""
    if "xl/styles.xml" not in archive.namelist():
        return set()
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    formats = {_DATE_AND_CLOCK} | {
        each.get("numFmtId")
        for each in styles.iterfind("{*}numFmts/{*}numFmt")
        if "h" in re.sub(r'".*?"|\[.*?\]|\\.', "", each.get("formatCode", "")).lower()
    }
    return {i for i, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")) if style.get("numFmtId") in formats}
