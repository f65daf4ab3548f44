"""CSV and spreadsheet files as columns of text. Types come later, from every value: see spelling.py."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lmduck.findings import InputError
from lmduck.inputs.names import normalised
from lmduck.protocol import Input

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_MISSING = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "Null", ".", "\\N"]
_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_HEADER_WITHIN = 50
_BLOCK = 1 << 22


@dataclass(frozen=True)
class TextFile:
    path: Path
    names: list[str]
    delimiter: str | None
    read: Callable[[], Iterator[list[pa.Array]]]

    def batches(self, columns: dict[str, str], verbatim: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The given columns under new names, trimmed, without empty rows. `verbatim` ones may hold 'NA'."""
        for arrays in self.read():
            kept = {}
            for name, alias in columns.items():
                text = _tidied(arrays[self.names.index(name)])
                missing = pc.is_in(text, pa.array([""] if name in verbatim else ["", *_MISSING]))
                kept[alias] = pc.if_else(missing, None, text) if missing.true_count else text
            batch = pa.record_batch(kept)
            if all(column.null_count for column in batch.columns):
                filled = (pc.not_equal(pc.utf8_trim_whitespace(array), "") for array in arrays)
                batch = batch.filter(reduce(pc.or_, filled))
            if len(batch) and _TOTAL.fullmatch(str(arrays[0][-1])):
                raise InputError(f"{self.path.name} ends with a row of totals. Remove that row.")
            yield batch


def _tidied(text: pa.Array) -> pa.Array:
    """Without padding, and with each accent spelt one way."""
    text = pc.utf8_trim(text, " \t\r\n\0\N{NO-BREAK SPACE}")
    if pc.string_is_ascii(text).false_count:
        spellings = text.dictionary_encode()
        composed = [unicodedata.normalize("NFC", spelling) for spelling in spellings.dictionary.to_pylist()]
        return pa.array(composed).take(spellings.indices)
    return text


def open_text(path: Path, given: Input, clues: str) -> TextFile:
    """clues: text in which the expected column names occur."""
    try:
        return (_open_sheet if path.suffix.lower() in SPREADSHEETS else _open_csv)(path, given, normalised(clues))
    except (OSError, LookupError, UnicodeError, csv.Error) as error:
        raise InputError(f"Cannot read {path.name}: {error}") from None


def _header(rows: Sequence[Sequence[str]], clues: str) -> tuple[tuple[bool, int], int]:
    """How good the likeliest header is, and its index: the first of the fullest rows that name a known column."""
    scores = []
    for row in rows:
        cells = [normalised(cell) for cell in row if cell.strip()]
        n_known = sum(len(cell) > 1 and not cell[0].isdigit() and cell in clues for cell in cells)
        scores.append((n_known > 1 or n_known == len(cells) > 0, len(cells)))
    best = max(scores, default=(False, 0))
    # A header may leave a column unnamed, so the first row of known names wins over a fuller one.
    index = next((i for i, score in enumerate(scores) if score == best or (score[0] and score[1] > 1)), 0)
    return (scores[index] if scores else best), index


def _encoding(path: Path) -> str:
    from charset_normalizer import from_bytes

    with pa.input_stream(path) as stream:
        blocks = iter(lambda: stream.read(_BLOCK), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), None)
    if sample is None:
        return "utf8"
    if not sample.startswith((b"\xff\xfe", b"\xfe\xff")):
        # Whole lines, so that no character is cut in two.
        lines = sample.split(b"\n")
        sample = b"\n".join(islice((line for line in lines[1:-1] if not line.isascii()), 500)) or sample
    matches = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1, enable_fallback=True)
    found = {name for match in matches for name in match.could_be_from_charset}
    return next((name for name in ("utf_8", "utf_16", "cp1252") if name in found), "utf_8")


def _open_csv(path: Path, given: Input, clues: str) -> TextFile:
    encoding = given.encoding or _encoding(path)
    with io.TextIOWrapper(pa.input_stream(path), encoding) as stream:
        lines = [line.lstrip("\ufeff") for line in islice(stream, _HEADER_WITHIN)]
    layouts = {
        mark: [next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for line in lines]
        for mark in ",;\t|"
    }
    delimiter = max(layouts, key=lambda mark: _header(layouts[mark], clues)[0])
    (_, width), index = _header(layouts[delimiter], clues)
    if not width:
        raise InputError(f"{path.name} is empty.")
    names = [name.strip() for name in layouts[delimiter][index]]
    positions = [str(position) for position in range(len(names))]

    def read() -> Iterator[list[pa.Array]]:
        try:
            with pyarrow.csv.open_csv(
                path,
                pyarrow.csv.ReadOptions(
                    skip_rows=index + 1, column_names=positions, encoding=encoding, block_size=_BLOCK
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip(f"{delimiter} \t\x1a") else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
            ) as reader:
                yield from (batch.columns for batch in reader)
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            if any(line.strip() for line in lines[index + 1 :]):
                raise InputError(
                    f"Cannot read {path.name} as {encoding} text with {delimiter!r} between columns: {error}. "
                    "Correct that row, or state the file's `encoding`."
                ) from None

    return TextFile(path, names, delimiter, read)


def _open_sheet(path: Path, given: Input, clues: str) -> TextFile:
    from python_calamine import CalamineError, CalamineWorkbook

    def text(cell: Any) -> str:
        return str(int(cell)) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else str(cell)

    try:
        with CalamineWorkbook.from_path(path) as book:
            wanted = [given.sheet] if given.sheet else book.sheet_names
            sheets = {
                name: [
                    list(map(text, row)) for row in book.get_sheet_by_name(name, load_merged_cells=False).to_python()
                ]
                for name in wanted
            }
    except CalamineError as error:
        raise InputError(f"Cannot read {path.name}: {type(error).__name__}: {error}") from None
    headers = {name: _header(rows[:_HEADER_WITHIN], clues) for name, rows in sheets.items() if rows}
    likely = [name for name, ((is_known, _), _) in headers.items() if is_known] or list(headers)
    if len(likely) != 1:
        raise InputError(
            f"{path.name} has {len(likely)} sheets that may hold the data. Name one with `sheet`: {likely}."
        )
    names, *rows = sheets[likely[0]][headers[likely[0]][1] :]
    columns = [pa.array([row[position] for row in rows], pa.string()) for position in range(len(names))]
    return TextFile(path, [name.strip() for name in names], None, lambda: iter([columns]))
