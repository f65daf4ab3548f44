"""The databases that `pull` reads from. Each answers a query in its own dialect with a stream of Arrow batches."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import pyarrow as pa

from lmduck.engines.connecting import cancel_if_client_dies, read_one_snapshot
from lmduck.findings import InputError

_ROWS_AT_ONCE = 50_000
# In a field's metadata: its values arrive as text, and are to be read as those of a CSV file are.
AS_TEXT = {b"lmduck": b"text"}
# Likewise: its values are durations, in words that DuckDB reads.
AS_INTERVAL = {b"lmduck": b"interval"}

Batches = Generator[pa.RecordBatch, None, None]


class Server:
    """Any Ibis backend, through Ibis's own types."""

    def __init__(self, backend: Any, cleanup: ExitStack) -> None:
        self.backend = backend

    def quoted(self, name: str) -> str:
        from sqlglot import exp

        return exp.to_identifier(name, quoted=True).sql(self.backend.dialect)

    def schema(self, sql: str) -> pa.Schema:
        return self.backend.sql(sql).schema().to_pyarrow()

    def batches(self, sql: str, schema: pa.Schema) -> Batches:
        yield from self.backend.sql(sql).to_pyarrow_batches(chunk_size=_ROWS_AT_ONCE)

    def count(self, sql: str) -> int:
        counting = f"select count(*) as n from ({sql}) counted"
        (batch,) = (batch for batch in self.batches(counting, self.schema(counting)) if len(batch))
        return int(batch[0][0].as_py())

    @contextmanager
    def explaining(self, label: str) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Each driver has error classes of its own.
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError(
                f"Cannot pull `{label}` from {self.backend.name}. Check its source, `query` and `where`. {reason}"
            ) from None


class _Spark(Server):
    """Ibis has no batches for Spark."""

    def batches(self, sql: str, schema: pa.Schema) -> Batches:
        yield from self.backend.raw_sql(sql).toArrow().to_batches(_ROWS_AT_ONCE)


class _SQLite(Server):
    """A column may hold values of any type, whatever it declares, and times are text. So all are read as text."""

    def __init__(self, backend: Any, cleanup: ExitStack) -> None:
        super().__init__(backend, cleanup)
        if not backend.con.in_transaction:
            # Every query then sees the same data.
            backend.con.execute("begin")
            cleanup.callback(backend.con.rollback)

    def schema(self, sql: str) -> pa.Schema:
        with closing(self.backend.con.execute(f"select * from ({sql}) limit 0")) as cursor:
            return pa.schema(pa.field(column[0], pa.string(), metadata=AS_TEXT) for column in cursor.description)

    def batches(self, sql: str, schema: pa.Schema) -> Batches:
        with closing(self.backend.con.execute(sql)) as cursor:
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                yield pa.record_batch([list(map(_as_text, each)) for each in zip(*rows, strict=True)], schema=schema)


def _as_text(value: Any) -> str | None:
    # Python writes every digit of a float, and SQLite's own cast does not.
    return None if value is None else value.hex() if isinstance(value, bytes) else str(value)


class _Postgres(Server):
    """Ibis fails on a `numeric` with many digits and on a uuid, and takes a month for 30 days."""

    def __init__(self, backend: Any, cleanup: ExitStack) -> None:
        super().__init__(backend, cleanup)
        read_one_snapshot(backend.con, cleanup, "cursor_tuple_fraction = 1")
        cancel_if_client_dies(backend.con)

    def schema(self, sql: str) -> pa.Schema:
        described = self.backend.con.execute(f"select * from ({sql}) described limit 0").description
        return pa.schema(
            pa.field(
                column.name,
                _POSTGRES_TYPES.get(column.type_code, pa.string()),
                metadata={1186: AS_INTERVAL, 1700: AS_TEXT}.get(column.type_code),
            )
            for column in described
        )

    def batches(self, sql: str, schema: pa.Schema) -> Batches:
        listed = ", ".join(self.quoted(field.name) + "::text" * (field.type == pa.string()) for field in schema)
        with self.backend.con.cursor(name="lmduck") as cursor:
            cursor.execute(f"select {listed} from ({sql}) pulled")
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                yield pa.record_batch(list(map(list, zip(*rows, strict=True))), schema=schema)


# By type id. Anything else is text.
_POSTGRES_TYPES = {
    16: pa.bool_(),
    20: pa.int64(),
    21: pa.int16(),
    23: pa.int32(),
    700: pa.float32(),
    701: pa.float64(),
    1082: pa.date32(),
    1114: pa.timestamp("us"),
    1184: pa.timestamp("us", "UTC"),
}


def open_server(backend: Any, cleanup: ExitStack) -> Server:
    return {"postgres": _Postgres, "sqlite": _SQLite, "pyspark": _Spark}.get(backend.name, Server)(backend, cleanup)
