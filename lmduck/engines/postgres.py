"""PostgreSQL as an engine, under a role that can only read."""

from typing import Any

import pyarrow as pa
import pyarrow.csv

from lmduck.engines import dialect
from lmduck.engines.connecting import read_one_snapshot
from lmduck.engines.macros import quoted
from lmduck.engines.warehouse import Warehouse


class PostgresEngine(Warehouse):
    """Creates nothing on the server, so a role that can only read will do."""

    name = "PostgreSQL"
    dialect = "postgres"
    _lazy_keyword = "not materialized "
    can_store = False

    def __init__(self, backend: Any) -> None:
        super().__init__(backend)
        read_one_snapshot(backend.con, self.cleanup, *_LITERAL_SETTINGS, *dialect.POSTGRES_SETTINGS)

    def _pin(self, name: str, rows: pa.Table) -> None:
        """Arrays are quick to parse, and tell the planner the number of rows. A single row becomes constants."""
        from psycopg.sql import Literal

        def typed(text: str | None, kind: str) -> str:
            return f"cast({Literal(text).as_string(self.backend.con)} as {kind})"

        columns = [(_texts(column), _POSTGRES_NAMES[column.type]) for column in rows.columns]
        if len(rows) == 1:
            source = f"(select {', '.join(typed(texts[0], kind) for texts, kind in columns)})"
        else:
            source = f"unnest({', '.join(typed(_array(texts), f'{kind}[]') for texts, kind in columns)})"
        names = ", ".join(map(quoted, rows.column_names))
        self._lazy[name] = f"not materialized (select * from {source} as pinned ({names}))"

    def _hashes_repeat(self, relation: str) -> bool:
        if self.backend.con.info.server_version < 140000:
            return True
        # In PostgreSQL's own words, since no other engine hashes a whole row. The offset lets workers do the hashing.
        digests = f"select hash_record_extended(keys, 0) as digest from {relation} as keys offset {dialect.NO_OFFSET}"
        query = f"select count(*) > count(distinct digest) as repeats from ({digests}) as hashed"
        return bool(self._fetch(self.standalone(query))[0][0].as_py())

    def numbering(self, kept: str) -> tuple[str, int]:
        """The numbers hold within one query."""
        return "row_number() over () - 1", self.value(f"select count(*) from {kept}")

    def _store(self, name: str, sql: str) -> None:
        """A query that reads it twice stores it. One that reads it once works out only the columns that it uses."""
        self._lazy[name] = f"(select * from ({sql}) as kept offset {dialect.NO_OFFSET})"

    def _fetch(self, sql: str) -> pa.Table:
        """`copy` spares making a Python object of every value and, unlike a cursor, allows a parallel plan."""
        import psycopg

        text = bytearray()
        try:
            schema = self._described(sql)
            with self.backend.con.cursor() as cursor, cursor.copy(f"copy ({sql}) to stdout (format csv)") as lines:
                for line in lines:
                    text += line
            return _parsed(text, schema) if text else schema.empty_table()
        except (psycopg.Error, pa.ArrowException) as error:
            raise self._failure(str(error).strip().splitlines()[0]) from None

    def _described(self, sql: str) -> pa.Schema:
        """The columns of a query, which the server only parses."""
        from psycopg.errors import error_from_result

        connection = self.backend.con
        with connection.lock:
            if (prepared := connection.pgconn.prepare(b"", sql.encode())).error_message:
                raise error_from_result(prepared)
            described = connection.pgconn.describe_prepared(b"")
        return pa.schema(
            (described.fname(i).decode(), _POSTGRES_TYPES.get(described.ftype(i), _POSTGRES_TYPES[25])[1])
            for i in range(described.nfields)
        )


def _parsed(text: bytearray, schema: pa.Schema) -> pa.Table:
    """In PostgreSQL's CSV a null is an empty field, while empty text has quotes."""
    return pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=schema.names),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types={
                field.name: pa.string() if pa.types.is_decimal(field.type) else field.type for field in schema
            },
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            true_values=["t"],
            false_values=["f"],
        ),
    ).cast(schema)


def _texts(column: pa.ChunkedArray) -> list[str | None]:
    return list(column.cast(pa.string()).to_pylist())


def _array(texts: list[str | None]) -> str:
    items = ("null" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts)
    return "{" + ",".join(items) + "}"


# So that the server reads the literals of a query as they were written.
_LITERAL_SETTINGS = ("client_encoding = 'UTF8'", "standard_conforming_strings = on")
# By type id. Anything else is fetched as text.
_POSTGRES_TYPES = {
    16: ("boolean", pa.bool_()),
    20: ("bigint", pa.int64()),
    21: ("smallint", pa.int16()),
    23: ("integer", pa.int32()),
    25: ("text", pa.string()),
    700: ("real", pa.float32()),
    701: ("double precision", pa.float64()),
    1082: ("date", pa.date32()),
    1114: ("timestamp", pa.timestamp("us")),
    1184: ("timestamptz", pa.timestamp("us", "UTC")),
    1186: ("interval", pa.duration("us")),
    1700: ("numeric", pa.decimal256(76, 30)),
}
_POSTGRES_NAMES = {kind: name for name, kind in _POSTGRES_TYPES.values()}
