"""Stata, SPSS and SAS files, through pyreadstat."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lmduck.findings import InputError
from lmduck.inputs.columnar import TypedFile
from lmduck.inputs.folders import DataFile
from lmduck.inputs.formats import suffix
from lmduck.protocol import Input

_READERS = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
# A time is a number with a display format. pyreadstat would convert only some formats, and drop a duration's days.
_DATES = re.compile(
    r"%-?t?d.*|([AEJS]?DATE|NLDATE|(DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY)[BCDNPS]?|([BE]|IS)8601DA|(WORD|WEEK)DAT[EX]"
    r"|MONYY|YYMON|JULIAN|MOYR)[\d.]*"
)
_TIMESTAMPS = re.compile(
    r"%-?t[cC].*|(DATETIME|DATEAMPM|MDYAMPM|DTDATE|DTMONYY|NLDATM|YMDHMS|([BE]|IS)8601D[NTXZ])[\d.]*"
)
_DURATIONS = re.compile(r"([DM]?TIME|TIMEAMPM|TOD|HOUR|HHMM|MMSS|([BE]|IS)8601TM)[\d.]*")
_DAY = 86_400_000_000


class _Calendar(NamedTuple):
    """Where a program starts counting, and the microseconds in a unit of its dates and of its other times."""

    start: datetime
    date_unit: int
    time_unit: int


_CALENDARS = {
    "Stata": _Calendar(datetime(1960, 1, 1), _DAY, 1_000),
    "SAS": _Calendar(datetime(1960, 1, 1), _DAY, 1_000_000),
    "SPSS": _Calendar(datetime(1582, 10, 14), 1_000_000, 1_000_000),
}


def open_statistical(file: DataFile, given: Input) -> TypedFile:
    program, reader = _READERS[suffix(file.path)]
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f"{file.path.name} is a {program} file. Install lmduck's `stats` extra (pyreadstat) to read it, "
            "or save it as CSV or Parquet."
        ) from None

    def parse(**options: Any) -> Any:
        try:
            return getattr(pyreadstat, reader)(str(file.path), output_format="dict", encoding=given.encoding, **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError, ValueError) as error:
            raise InputError(f"Cannot read {file.path.name} as a {program} file: {error}") from None

    _, about = parse(metadataonly=True)

    def read(names: list[str]) -> pa.Table:
        values, _ = parse(usecols=names, disable_datetime_conversion=True)
        columns = {}
        for name in names:
            shown = about.original_variable_types[name] or ""
            try:
                times = _times(values[name], shown, _CALENDARS[program])
            except pa.ArrowException:
                raise InputError(
                    f"The column `{name}` of {file.path.name} has the format {shown}, but holds values that are no "
                    "such times. Correct the values or the format."
                ) from None
            stored, labels = about.readstat_variable_types[name], about.variable_value_labels.get(name, {})
            columns[name] = _column(values[name], stored, labels) if times is None else times
        return pa.table(columns)

    return TypedFile(file, about.column_names, read)


def _times(values: Iterable[Any], shown: str, calendar: _Calendar) -> pa.Array | None:
    """None if the display format is not that of a date, a timestamp or a duration."""

    def elapsed(unit: int) -> pa.Array:
        # Whole units apart from the rest, since a double cannot count the microseconds since 1582.
        counts = pa.array(values, pa.float64(), from_pandas=True)
        whole = pc.floor(counts)
        rest = pc.round(pc.multiply(pc.subtract(counts, whole), unit)).cast(pa.int64())
        return pc.add_checked(pc.multiply_checked(whole.cast(pa.int64()), unit), rest).cast(pa.duration("us"))

    start = pa.scalar(calendar.start, pa.timestamp("us"))
    if _DATES.fullmatch(shown):
        return pc.add_checked(start, elapsed(calendar.date_unit)).cast(pa.date32())
    if _TIMESTAMPS.fullmatch(shown):
        return pc.add_checked(start, elapsed(calendar.time_unit))
    return elapsed(calendar.time_unit) if _DURATIONS.fullmatch(shown) else None


def _column(values: Iterable[Any], stored: str, labels: dict[Any, str]) -> pa.Array:
    column = pa.array(values, from_pandas=True)
    if pa.types.is_string(column.type):
        # These programs have no missing text but the empty one.
        return pc.if_else(pc.equal(column, ""), None, column)
    if stored == "float" and pa.types.is_floating(column.type):
        column = column.cast(pa.float32())
    is_categorical = labels and labels.keys() >= set(column.unique().drop_null().to_pylist())
    return column.dictionary_encode() if is_categorical else column
