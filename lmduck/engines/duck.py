"""The local engine: a private DuckDB, or the user's own connection."""

import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar

import duckdb
import numpy as np
import pyarrow as pa

from lmduck.engines import macros
from lmduck.engines.base import Engine
from lmduck.engines.calculator import as_rows
from lmduck.engines.failures import in_plain_words
from lmduck.engines.lanes import Connection, Lanes
from lmduck.engines.private import is_plain, is_thrifty, private_database
from lmduck.findings import DataWarning, InputError
from lmduck.protocol import Protocol

T = TypeVar("T")

OUT_OF_MEMORY = (
    "The run ran out of memory. Raise `memory_limit`, lower `threads`, or validate fewer landmarks or models at a time."
)
_ABORTED = (
    "DuckDB has aborted the open transaction on your connection, so its uncommitted changes are lost, even if you "
    "commit. Roll back and make them again; commit before calling lmduck to keep them safe."
)
# Larger batches are built in fresh memory, which is slow.
_ROWS_A_BATCH = 1 << 17
_HASHES_AT_ONCE = 64_000_000


class DuckEngine(Engine):
    name = "DuckDB"
    is_local = True
    _lazy_keyword = "not materialized "

    def __init__(self, protocol: Protocol, borrowed: Connection | None = None) -> None:
        super().__init__()
        self._hashes_at_once = min(_HASHES_AT_ONCE, (protocol.memory_limit or 2**60) // 48)
        self._protocol = protocol
        self._is_private = borrowed is None
        self._is_thrifty = self._is_private and is_thrifty(protocol)
        self._n_kept: dict[str, int] = {}
        self._tables: list[str] = []
        self._loading = threading.Lock()
        # Planning a query, or reading a file of one row group, uses one core. A second connection uses the others.
        # It cannot see temporary objects, so it needs a database in which nothing else lives.
        has_side = self._is_private and is_plain(protocol) and protocol.workers > 1
        self._temp = "" if has_side else "temp "
        with ExitStack() as stack:
            self._cleanup = stack
            main, self._loaded = (borrowed, set()) if borrowed else stack.enter_context(private_database(protocol))
            self._lanes = Lanes(main, stack.enter_context(main.cursor()) if has_side else None)
            if protocol.database:
                self.execute(f"attach {macros.literal(protocol.database)} as source (read_only); use source")
            if self._is_private:
                self._configure(protocol)
            else:
                # This closes a result that the user left half fetched, which DuckDB 2 lets only `execute` do.
                self.execute("select 1")
            self._fix_time_zone(protocol)
            self._cleanup = stack.pop_all()

    def _configure(self, protocol: Protocol) -> None:
        has_own_sql = any(given.query or given.where for given in protocol.inputs.values())
        # DuckDB can filter a table by the keys of the one it joins. That pays only if some rows have no match.
        self.execute("set global disabled_optimizers = 'join_filter_pushdown'")
        if has_own_sql or protocol.database:
            self.execute("reset global disabled_optimizers")
        if self._lanes.side:
            self._lanes.side.execute("set enable_progress_bar = false")

    def _fix_time_zone(self, protocol: Protocol) -> None:
        """Only the user's own SQL and named zones can depend on these settings, and loading them takes time."""
        inputs = protocol.inputs.values()
        if not (
            protocol.target.eligible
            or protocol.dates
            or any(each.query or each.where or each.timezone for each in inputs)
        ):
            return
        for name, value in (("timezone", "UTC"), ("calendar", "gregorian")):
            if (before := self.execute(f"select current_setting('{name}')")[0][0]) != value:
                self.execute(f"set {'global' if self._is_private else 'session'} {name} = '{value}'")
                if not self._is_private:
                    self._undo(self._lanes.main.execute, f"set session {name} = {macros.literal(before)}")

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        return self._run(lambda connection: connection.execute(sql).fetchall())

    def later(self, work: Callable[[], T]) -> Callable[[], T]:
        return self._lanes.start(work).result if self._lanes.side else super().later(work)

    def register(self, label: str, data: Any) -> str:
        """Name Arrow data, without copying it."""
        name = self.new_name(label)
        self._run(lambda connection: connection.register(name, data))
        self._undo(self._lanes.main.unregister, name)
        if self._lanes.side and isinstance(data, pa.Table):
            self.later(partial(self._lanes.side.register, name, data))
        return name

    def fetch_from(self, rows: pa.Table, sql: str) -> pa.Table:
        """A query of some rows, which stand in it as {} and are let go of afterwards."""
        name = self.new_name("rows")
        self._run(lambda connection: connection.register(name, rows))
        try:
            return self.fetch(sql.format(name))
        finally:
            with suppress(duckdb.Error):
                self._lanes.run(lambda connection: connection.unregister(name))

    def stream(self, sql: str, consume: Callable[[pa.RecordBatchReader], T], rows_a_batch: int) -> T:
        sql = self._with_macros(self.standalone(sql))

        def work(connection: Connection) -> T:
            try:
                with connection.sql(sql).to_arrow_reader(rows_a_batch) as batches:
                    return consume(batches)
            except OSError as error:  # So Arrow passes on DuckDB's errors.
                raise (duckdb.OutOfMemoryException if "Out of Memory" in str(error) else duckdb.Error)(error) from None

        return self._run(work)

    def release(self, name: str) -> None:
        self.execute(f"drop table {name}")

    def limit_memory(self, n_bytes: int) -> None:
        self.execute(f"set memory_limit = '{n_bytes}B'")

    def translate(self, sql: str, covariates: Sequence[str] = ()) -> str:
        return sql

    def local(self) -> "DuckEngine":
        return self

    def brought(self, relation: str) -> str:
        return relation

    def rows(self, sql: str, covariates: Sequence[str] = ()) -> list[dict[str, Any]]:
        sql = self._with_macros(self.standalone(sql))
        return self._run(lambda connection: as_rows(connection.execute(sql)))

    def _hashes_repeat(self, relation: str) -> bool:
        digests, room = f"select hash(*columns(*)) as digest from {relation}", self._hashes_at_once
        n_rows = self.value(f"select count(*) from {relation}")
        if n_rows <= room:
            return self.stream(digests, partial(_has_repeat, room=n_rows), _ROWS_A_BATCH)
        n_shares = -(-n_rows * 21 // (20 * room))
        shares = (f"{digests} where digest % {n_shares} = {share}" for share in range(n_shares))
        return any(self.stream(share, partial(_has_repeat, room=room), _ROWS_A_BATCH) for share in shares)

    def numbering(self, kept: str) -> tuple[str, int]:
        # Inside a transaction, rowid does not start at 0.
        n_rows = max(self._n_kept[kept], 1)
        return f"cast(rowid % {n_rows} as integer)", n_rows

    def _keep(self, name: str, sql: str, is_small: bool, purpose: str) -> None:
        self._tables.append(name)
        created = self.execute(f"create {self._temp}table {name} as {self._with_macros(self.standalone(sql))}")
        self._n_kept[name] = created[0][0]

    def _fetch(self, sql: str) -> pa.Table:
        self._with_macros(sql)
        return self._run(lambda connection: connection.sql(sql).to_arrow_table(_ROWS_A_BATCH))

    def _with_macros(self, sql: str) -> str:
        with self._loading:
            if names := macros.needed_by(sql, self._loaded):
                self.execute("\n".join(macros.definition(name, is_temporary=bool(self._temp)) for name in names))
                self._loaded.update(names)
        return sql

    def _run(self, work: Callable[[Connection], T]) -> T:
        try:
            if self._is_thrifty:
                with suppress(duckdb.OutOfMemoryException):
                    return self._lanes.run(work)
                self._lanes.run(lambda connection: connection.execute("reset global memory_limit"))
            return self._lanes.run(work)
        except duckdb.Error as error:
            raise self._explained(error) from None

    def _explained(self, error: duckdb.Error) -> InputError:
        is_memory = isinstance(error, duckdb.OutOfMemoryException) and "max_temp_directory_size" not in str(error)
        cause = OUT_OF_MEMORY if is_memory else in_plain_words(str(error), self._protocol)
        if not self._has_aborted_transaction():
            return InputError(cause)
        return InputError(_ABORTED if isinstance(error, duckdb.TransactionException) else f"{cause} {_ABORTED}")

    def _has_aborted_transaction(self) -> bool:
        """DuckDB has no savepoints: a query that fails or is interrupted takes the user's transaction with it."""
        if self._is_private:
            return False
        try:
            self._lanes.main.execute("select 1").fetchall()
        except duckdb.Error as error:
            return isinstance(error, duckdb.TransactionException)
        return False

    def _undo(self, action: Callable[[str], object], argument: str) -> None:
        def undo() -> None:
            # This fails if an error has aborted the user's transaction, whose rollback then does the job.
            with suppress(duckdb.Error):
                action(argument)

        self._cleanup.callback(undo)

    def close(self) -> None:
        with self._cleanup:
            self._lanes.close()
            self._undo(
                self._lanes.main.execute,
                "".join(f"drop table if exists {name};" for name in self._tables) or "select 1",
            )
        # The error may never be seen: `check` returns it in a table, and Ctrl-C has none.
        if self._has_aborted_transaction():
            warnings.warn(_ABORTED, DataWarning, stacklevel=2)


def _has_repeat(hashes: pa.RecordBatchReader, room: int) -> bool:
    """True also if there are more than there is room for, as when many are equal."""
    digests, n = np.empty(room, np.uint64), 0
    for batch in hashes:
        if n + len(batch) > room:
            return True
        digests[n : (n := n + len(batch))] = batch[0].to_numpy()
    (digests := digests[:n]).sort()
    return bool((digests[1:] == digests[:-1]).any())
