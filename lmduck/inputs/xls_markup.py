"""What calamine does not tell of a sheet, from the records of an xls file. [MS-XLS] specifies them."""

import struct
from collections.abc import Iterator
from pathlib import Path

from lmduck.inputs.sheet_markup import Markup

_FORMULA, _END, _BOUND_SHEET, _RECALC_ID = 0x06, 0x0A, 0x85, 0x1C1
# What libraries store in place of a result: 0, or empty text.
_PLACEHOLDERS = (bytes(8), b"\x03\0\0\0\0\0\xff\xff")


def of_xls(path: Path, sheet: str) -> Markup:
    from olefile import OleFileIO

    with OleFileIO(str(path)) as archive:
        stream = archive.openstream("Workbook").read() if archive.exists("Workbook") else b""
    book = list(_records(stream, 0))
    # Excel and LibreOffice record which engine last calculated the workbook.
    if not book or any(kind == _RECALC_ID and any(body[4:]) for kind, body in book):
        return Markup()
    starts = {
        body[8:].decode("utf-16-le" if body[7] & 1 else "latin-1"): int.from_bytes(body[:4], "little")
        for kind, body in book
        if kind == _BOUND_SHEET
    }
    results = {
        struct.unpack_from("<HH", body): body[6:14]
        for kind, body in _records(stream, starts[sheet])
        if kind == _FORMULA
    }
    columns_with_results = {column for (_, column), result in results.items() if result not in _PLACEHOLDERS}
    return Markup(uncomputed={(row, column) for row, column in results if column not in columns_with_results})


def _records(stream: bytes, position: int) -> Iterator[tuple[int, bytes]]:
    """Those of the workbook as a whole, or of the sheet that starts there."""
    while position + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, position)
        if kind == _END:
            return
        position += 4 + size
        yield kind, stream[position - size : position]
