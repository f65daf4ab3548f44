"""CSV files, and others with a mark between columns."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from lmduck.findings import InputError
from lmduck.inputs.folders import DataFile
from lmduck.inputs.tabular import HEADER_WITHIN, TextFile, count_filled, find_header
from lmduck.protocol import Input

_BLOCK = 1 << 22


def open_csv(file: DataFile, given: Input, clues: str) -> TextFile:
    path, encoding = file.path, given.encoding or "utf-8"
    try:
        with _as_text(path, encoding) as stream:
            lines = [line.lstrip("\ufeff") for line in islice(stream, HEADER_WITHIN)]
        if lines and re.search("[\x00-\x08\x0e-\x19]", lines[0][:64]):
            raise InputError(f"{_not_in(encoding, path)} If it is not text at all, give it its format's suffix.")
        layouts = {
            mark: [next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for line in lines]
            for mark in ",;\t|"
        }
    except (OSError, LookupError, UnicodeError, csv.Error) as error:
        raise InputError(f"Cannot read {path.name}: {error}") from None
    delimiter = max(layouts, key=lambda mark: find_header(layouts[mark], clues)[0])
    (_, width), index = find_header(layouts[delimiter], clues)
    if not width:
        raise InputError(f"{path.name} is empty.")
    names = [name.strip() for name in layouts[delimiter][index]]
    if "\N{REPLACEMENT CHARACTER}" in lines[index]:
        raise InputError(_not_in(encoding, path))
    positions = [str(position) for position in range(len(names))]

    def read() -> Iterator[list[pa.Array]]:
        if len(lines) < HEADER_WITHIN and not "".join(lines[index + 1 :]).strip():
            return
        spans_lines, failure = False, None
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
                for batch in reader:
                    spans_lines = spans_lines or any(map(_has_line_break, batch.columns))
                    yield batch.columns
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            failure = error
        # A quote can hide a row only inside a value that spans lines, so most files are spared this second reading.
        if spans_lines or (isinstance(failure, pa.ArrowInvalid) and "UTF8" not in str(failure)):
            _refuse_stray_quotes(path, encoding, delimiter, names, index + 1)
        if isinstance(failure, UnicodeError) or "UTF8" in str(failure):
            raise InputError(_not_in(encoding, path))
        if failure:
            raise InputError(
                f"Cannot read {path.name} with {delimiter!r} between columns: {failure}. Correct the file."
            )

    return TextFile(file, names, delimiter, count_filled(layouts[delimiter][:index]), read)


def _as_text(path: Path, encoding: str) -> io.TextIOWrapper:
    """For finding the layout only: Arrow reads the values, and refuses bytes that do not fit the encoding."""
    return io.TextIOWrapper(pa.input_stream(path), encoding, errors="replace")


def _not_in(encoding: str, path: Path) -> str:
    return (
        f"{path.name} is not {encoding} text throughout. Save it as UTF-8, or state its `encoding`, "
        'such as "cp1252" (Windows, in western languages) or "utf-16".'
    )


def _has_line_break(text: pa.Array) -> bool:
    characters = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    return characters.min(initial=255) <= ord("\r") and bool(np.isin(characters, list(b"\r\n")).any())


def _refuse_stray_quotes(path: Path, encoding: str, delimiter: str, names: list[str], n_skipped: int) -> None:
    with _as_text(path, encoding) as stream:
        reader = csv.reader(islice(stream, n_skipped, None), delimiter=delimiter, strict=True)
        while True:
            first_line, problem = reader.line_num + 1, ""
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error:
                problem = "is not closed at the end of a value"
            if reader.line_num == first_line:
                continue
            if not problem and len(row) != len(names):
                problem = f"runs on to line {n_skipped + reader.line_num}, where the columns no longer match"
            for position in range(0 if problem else len(row)):
                if _holds_rows(row, position, delimiter):
                    problem = f"takes the rows up to line {n_skipped + reader.line_num} into `{names[position]}`"
            if problem:
                raise InputError(
                    f"{path.name} has a quote on line {n_skipped + first_line} that {problem}. "
                    'Remove it, or put the whole value in quotes and write "" for a quote inside.'
                )


def _holds_rows(row: list[str], position: int, delimiter: str) -> bool:
    """Without its quotes, would this value end one whole row of data and begin another? A note would not."""
    first, *others = (line.split(delimiter) for line in row[position].split("\n"))
    if not others or len(first) != len(row) - position or len(others[-1]) != position + 1:
        return False
    return any(re.search(r"\d", cell) for cell in first[1:] + others[-1][:-1])
