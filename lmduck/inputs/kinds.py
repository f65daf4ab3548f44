"""What a column holds, and SQL that turns it into one of lmduck's types."""

from datetime import UTC, date, datetime
from typing import Any

import pyarrow as pa

from lmduck.engines.macros import literal
from lmduck.findings import InputError
from lmduck.inputs.columns import Column, Kind, Role

MOMENTS = ("date", "timestamp", "mixed", "zoned")
FLOATS = ("float", "float32")
NUMBERS = ("integer", *FLOATS)
_BIGINT_DIGITS = 18


def kind_of(arrow: pa.DataType, role: Role = "quantity") -> Kind:
    if pa.types.is_decimal(arrow):
        # A double would round a long id or code.
        is_long_code = role in ("label", "any") and arrow.scale == 0 and arrow.precision > _BIGINT_DIGITS
        return "text" if role == "key" or is_long_code else "float"
    if pa.types.is_integer(arrow):
        return "text" if arrow == pa.uint64() and role in ("key", "label", "any") else "integer"
    if pa.types.is_timestamp(arrow):
        return "zoned" if arrow.tz else "timestamp"
    if pa.types.is_interval(arrow) or pa.types.is_duration(arrow):
        return "duration"
    if pa.types.is_float64(arrow) or pa.types.is_null(arrow):
        return "float"
    kinds: dict[pa.DataType, Kind] = {pa.float32(): "float32", pa.bool_(): "boolean", pa.date32(): "date"}
    return kinds.get(arrow, "text")


def constant(value: Any, role: Role, key: str) -> Column:
    """A value from the protocol, as a column."""
    if isinstance(value, str) and role in ("number", "time"):
        try:
            value = (date if len(value) == len("2026-01-31") else datetime).fromisoformat(value)
        except ValueError:
            raise InputError(f"`{key}` must be a number, or a date such as 2026-01-31, not {value!r}.") from None
    if isinstance(value, datetime) and value.tzinfo:
        return Column(f"cast('{value.astimezone(UTC)}' as timestamptz)", "zoned")
    kinds: dict[type, Kind] = {bool: "boolean", int: "integer", float: "float", datetime: "timestamp", date: "date"}
    return Column(literal(value), next((kind for type_, kind in kinds.items() if isinstance(value, type_)), "text"))


def as_text(column: Column, is_id: bool = False) -> str:
    """An id or a code as text, the same whichever type held it."""
    if column.kind == "boolean":
        return f"cast(cast({column.sql} as integer) as varchar)"
    if column.kind == "integer":
        return f"cast({column.sql} as varchar)"
    if column.kind in NUMBERS:
        return f"lm_number_text({as_number(column)})"
    return f"{'lm_id' if is_id else 'lm_text'}(cast({column.sql} as varchar))"


def as_number(column: Column) -> str:
    if column.kind in ("float32", "unseen"):
        return f"lm_from_float32({column.sql})"
    return f"cast({column.sql} as double)"


def as_moment(column: Column, zone: str | None = None) -> str:
    """A timestamp without a zone: in UTC if the column has a zone or is in `zone`, and else as written."""
    if column.kind == "zoned":
        return f"lm_utc({column.sql})"
    written = f"cast({column.sql} as timestamp)"
    return f"lm_local_to_utc({written}, {literal(zone)})" if zone else written


def as_covariate(column: Column, zone: str | None = None) -> str:
    """NaN and empty text are missing. A moment is as the clocks in `zone` showed it."""
    if column.kind in ("integer", "boolean"):
        return column.sql
    if column.kind == "unseen":
        return f"lm_covariate({column.sql})"
    if column.kind == "text":
        return f"nullif(cast({column.sql} as varchar), '')"
    if column.kind == "zoned" and zone:
        return f"lm_utc_to_local({as_moment(column)}, {literal(zone)})"
    return as_moment(column) if column.kind in MOMENTS else f"lm_nan_as_null({as_number(column)})"
