"""What calamine does not tell of a sheet, from the XML inside an xlsx or ods file."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

_DATE_AND_CLOCK = "22"  # The one built-in number format that shows both.
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
_SHOWN_ERROR = re.compile(r"#N/A|#[^#\s]+[!?]|Err:\d+")

Cell = tuple[int, int]  # Its row and column, counted from 0.


@dataclass
class Markup:
    uncomputed: set[Cell] = field(default_factory=set)  # Formulas with no stored result.
    merged: set[Cell] = field(default_factory=set)  # The last row of each block that spans several.
    errors: dict[Cell, str] = field(default_factory=dict)
    with_clock: set[Cell] | None = None  # Cells whose format shows the hour. None if the formats are not read.


def of_ods(path: Path, sheet: str) -> Markup:
    markup = Markup()
    for rows, columns, cell in _ods_cells(path, sheet):
        if (n_rows := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
            width = int(cell.get(f"{_TABLE}number-columns-spanned", 1))
            markup.merged.update(product([rows[0] + n_rows - 1], range(columns[0], columns[-1] + width)))
        shown = "".join(text for line in cell.iterfind("{*}p") for text in line.itertext())
        has_formula = f"{_TABLE}formula" in cell.attrib
        # An error is stored as empty text or as 0, and only LibreOffice and Excel mark it as one.
        is_marked = any(key.endswith("}value-type") and value == "error" for key, value in cell.items())
        if is_marked or (has_formula and _SHOWN_ERROR.fullmatch(shown)):
            markup.errors |= dict.fromkeys(product(rows, columns), shown)
        elif has_formula and _VALUE_TYPE not in cell.attrib and cell.find("{*}p") is None:
            markup.uncomputed.update(product(rows, columns))
    return markup


def _ods_cells(path: Path, sheet: str) -> Iterator[tuple[range, range, ElementTree.Element]]:
    """One element stands for a run of equal rows, or of equal cells."""
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as stream:
        is_wanted, rows = False, range(0)
        for event, element in ElementTree.iterparse(stream, ("start", "end")):
            if (event, element.tag) == ("start", f"{_TABLE}table"):
                is_wanted = element.get(f"{_TABLE}name") == sheet
            if (event, element.tag) != ("end", f"{_TABLE}table-row"):
                continue
            if is_wanted:
                rows = range(rows.stop, rows.stop + int(element.get(f"{_TABLE}number-rows-repeated", 1)))
                columns = range(0)
                for cell in element:
                    columns = range(columns.stop, columns.stop + int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
                    yield rows, columns, cell
            element.clear()


def of_xlsx(path: Path, sheet: str) -> Markup:
    with_clock, uncomputed, zeros, columns_with_results = set(), set(), set(), set()
    with zipfile.ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        clock_styles = _clock_styles(archive)
        for (row, column), cell in _xlsx_cells(archive, _sheet_member(archive, book, sheet)):
            if int(cell.get("s", 0)) in clock_styles:
                with_clock.add((row, column))
            if not any(child.tag.endswith("}f") for child in cell):
                continue
            result = cell.findtext("{*}v")
            if result == "0":
                zeros.add((row, column))
            elif result or (result == "" and cell.get("t") == "str"):
                columns_with_results.add(column)
            else:
                uncomputed.add((row, column))
    # Some libraries store 0 for every formula, and ask for a recalculation on opening.
    if any(settings.get("fullCalcOnLoad") in ("1", "true") for settings in book.iterfind("{*}calcPr")):
        uncomputed |= {(row, column) for row, column in zeros if column not in columns_with_results}
    return Markup(uncomputed=uncomputed, with_clock=with_clock)


def _xlsx_cells(archive: zipfile.ZipFile, member: str) -> Iterator[tuple[Cell, ElementTree.Element]]:
    """A row or a cell that does not state its place follows the one before."""
    with archive.open(member) as stream:
        row = -1
        for _, element in ElementTree.iterparse(stream):
            if element.tag.endswith("}row"):
                row, column = int(element.get("r", row + 2)) - 1, -1
                for cell in element:
                    column = _position(cell.attrib["r"]) if "r" in cell.attrib else column + 1
                    yield (row, column), cell
                element.clear()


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
