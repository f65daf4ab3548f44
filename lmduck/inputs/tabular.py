"""What CSV files and spreadsheets share: a header to find, and columns of text. spelling.py types them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from lmduck.engines.macros import missing_markers
from lmduck.findings import InputError
from lmduck.inputs.folders import DataFile
from lmduck.inputs.names import normalised

HEADER_WITHIN = 50
_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_NO_BREAK_SPACES = str.maketrans("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{FIGURE SPACE}", "   ")
_PADDING = " \t\r\n\0"


@dataclass(frozen=True)
class TextFile:
    file: DataFile
    names: list[str]
    delimiter: str | None  # None for a spreadsheet.
    n_title_rows: int
    read: Callable[[], Iterator[list[pa.Array]]]
    # Only a spreadsheet's cells have types. These go by header.
    is_number: dict[str, pa.Array] = field(default_factory=dict)
    durations: set[str] = field(default_factory=set)  # Their cells are spelt as "5 microseconds".
    damage: dict[str, str] = field(default_factory=dict)  # Why the column cannot be used.
    rounded: dict[str, str] = field(default_factory=dict)  # Why it cannot be used as an id or a code.

    def batches(
        self, headers: dict[str, str], verbatim: Collection[str], flags: dict[str, str]
    ) -> Iterator[pa.RecordBatch]:
        """Columns, trimmed and without empty rows.

        headers: the header or partition key of each. verbatim: those that may hold 'NA'.
        flags: for some of them, the name of a further column that marks cells stored as numbers.
        """
        last_label = ""  # The first cell of the last row that is not empty.
        for arrays in self.read():
            labels = arrays[0]
            kept, n_rows = {}, len(arrays[0])
            for name, header in headers.items():
                if header not in self.names:
                    kept[name] = pa.repeat(pa.scalar(self.file.partitions[header], pa.string()), n_rows)
                    continue
                text = _tidied(arrays[self.names.index(header)])
                missing = pc.is_in(text, pa.array([""] if name in verbatim else ["", *missing_markers()]))
                kept[name] = pc.if_else(missing, None, text) if missing.true_count else text
            marks = {flag: self.is_number.get(headers[name], pa.repeat(False, n_rows)) for name, flag in flags.items()}
            batch = pa.record_batch(kept | marks)
            if all(kept[name].null_count for name, header in headers.items() if header in self.names):
                is_filled = reduce(pc.or_, (pc.not_equal(pc.utf8_trim_whitespace(array), "") for array in arrays))
                batch, labels = batch.filter(is_filled), labels.filter(is_filled)
            last_label = labels[-1].as_py() if len(labels) else last_label
            yield batch
        if _TOTAL.fullmatch(last_label):
            raise InputError(f"{self.file.path.name} ends with a row of totals. Remove that row.")


def _tidied(text: pa.Array) -> pa.Array:
    """Without padding, and with each accent and space spelt one way."""
    text = pc.utf8_trim(text, _PADDING)
    if pc.string_is_ascii(text).false_count:
        spellings = text.dictionary_encode()
        composed = [
            unicodedata.normalize("NFC", spelling).translate(_NO_BREAK_SPACES).strip(_PADDING)
            for spelling in spellings.dictionary.to_pylist()
        ]
        return pa.array(composed).take(spellings.indices)
    return text


def find_header(rows: Sequence[Sequence[str]], clues: str) -> tuple[tuple[bool, int], int]:
    """The likeliest header's score, and its index. A score is whether it names known columns, and how many cells.

    clues: text in which the expected column names occur.
    """
    scores, clues = [], normalised(clues)
    for row in rows:
        cells = [normalised(cell) for cell in row if cell.strip()]
        n_known = sum(len(cell) > 1 and not cell[0].isdigit() and cell in clues for cell in cells)
        # Split at the wrong mark, the header `id,time` is one cell, which `select id,time` would seem to name.
        is_lone_name = n_known == len(cells) == 1 and "," not in cells[0]
        scores.append((n_known > 1 or is_lone_name, len(cells)))
    best = max(scores, default=(False, 0))
    # A header may leave a column unnamed, so the first row of known names wins over a fuller one.
    index = next((i for i, score in enumerate(scores) if score == best or (score[0] and score[1] > 1)), 0)
    return (scores[index] if scores else best), index


def count_filled(rows: Sequence[Sequence[str]]) -> int:
    return sum(any(cell.strip() for cell in row) for row in rows)
