"""What tables with typed columns share: SQL that gives each column a type in which no value is lost."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow as pa

from lmduck.findings import InputError
from lmduck.inputs.columns import Role
from lmduck.inputs.folders import DataFile

# The types that DuckDB is sure to read as Arrow does.
READ_AS_STORED = {
    *(pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64()),
    *(pa.bool_(), pa.string(), pa.large_string(), pa.date32()),
}
_MICROSECONDS = {"s": "* 1000000", "ms": "* 1000", "us": "", "ns": "// 1000"}


@dataclass(frozen=True)
class TypedFile:
    file: DataFile
    names: list[str]
    read: Callable[[list[str]], pa.Table] | None = None  # None for Parquet, which DuckDB scans in place.
    types: dict[str, pa.DataType] = field(default_factory=dict)  # Of a Parquet file.
    ranges: dict[str, range] = field(default_factory=dict)  # Columns that a Parquet file only describes.


@dataclass(frozen=True)
class Scan:
    """Files that hold the columns in use alike."""

    file: DataFile  # The first of them.
    relation: str
    columns: dict[str, str] = field(default_factory=dict)  # SQL for each.
    types: dict[str, pa.DataType] = field(default_factory=dict)
    partitions: set[str] = field(default_factory=set)  # The columns that come from the folders' names.


def from_ticks(sql: str, stored: pa.DataType) -> str:
    """Parquet holds a duration as a bare count of its unit."""
    return f"to_microseconds({sql} {_MICROSECONDS[stored.unit]})" if pa.types.is_duration(stored) else sql


def in_microseconds(table: pa.Table) -> pa.Table:
    """Converting a duration itself, DuckDB would overflow on what pandas stores under a missing one."""
    for position, column in enumerate(table.schema):
        if pa.types.is_duration(column.type):
            ticks = table[position].cast(pa.duration("us"), safe=column.type.unit != "ns")
            table = table.set_column(position, column.name, ticks)
    return table


def refuse_float16(table: pa.Table, label: str) -> None:
    for column in table.schema:
        if pa.types.is_float16(column.type):
            raise InputError(
                f"{label}.{column.name} is a float16, which keeps only about three digits. "
                'Supply the values from before that rounding, or convert it, as with astype("float32").'
            )


def in_plain_type(sql: str, stored: pa.DataType, role: Role) -> str:
    if pa.types.is_dictionary(stored):
        stored = stored.value_type
        if role in ("any", "quantity") and _family(stored) in ("integer", "number", "float32"):
            # Categories have no scale: as numbers they would be one linear term in a Cox model.
            return f"regexp_replace(cast({sql} as varchar), '\\.0$', '')"
    if pa.types.is_timestamp(stored) and stored.tz and stored.unit == "ns":
        return f"cast({sql} as timestamptz)"
    return sql


def need_respelling(types: dict[pa.DataType, DataFile], role: Role, column: str) -> bool:
    """Do a column's types differ so much between files that only text can hold all their values?"""
    families = {_family(stored): file for stored, file in types.items() if not pa.types.is_null(stored)}
    if families.keys() <= {"integer", "number"} and role in ("number", "time"):
        return False
    if len(families) < 2:
        # A double beside a decimal would round a long id.
        return "number" in families and len(types.keys() - {pa.null()}) > 1
    if "duration" in families or ("boolean" in families and families.keys() - {"integer", "number", "boolean"}):
        held = " but ".join(f"{family} in {file.path.name}" for family, file in families.items())
        raise InputError(f"{column} is {held}. Give it one type in all the files.")
    return True


def as_text(sql: str, stored: pa.DataType, decimal: str | None) -> str:
    family = _family(stored)
    if family == "boolean":
        return f"cast(cast({sql} as integer) as varchar)"
    if family in ("number", "float32"):
        return f"replace(regexp_replace(cast({sql} as varchar), '\\.0+$', ''), '.', '{decimal or '.'}')"
    if family == "zoned timestamp":
        return f"cast(make_timestamp(epoch_us({sql})) as varchar) || 'Z'"
    return f"nullif(cast({sql} as varchar), '')"


def _family(stored: pa.DataType) -> str:
    if pa.types.is_dictionary(stored):
        return _family(stored.value_type)
    if pa.types.is_timestamp(stored):
        return "zoned timestamp" if stored.tz else "timestamp"
    tests = {
        "integer": pa.types.is_integer(stored) and stored != pa.uint64(),
        "float32": pa.types.is_float32(stored),
        "number": pa.types.is_floating(stored) or pa.types.is_decimal(stored) or stored == pa.uint64(),
        "boolean": pa.types.is_boolean(stored),
        "date": pa.types.is_date(stored),
        "duration": pa.types.is_duration(stored),
    }
    return next((family for family, applies in tests.items() if applies), "text")
