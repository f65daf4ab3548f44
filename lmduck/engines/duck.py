"""The local engine: a private DuckDB, or the user's own connection."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import duckdb
import numpy as np
import pyarrow as pa

from lmduck.engines import macros
from lmduck.engines.base import Engine
from lmduck.engines.calculator import as_rows
from lmduck.engines.private import private_database
from lmduck.findings import InputError
from lmduck.protocol import Protocol

T = TypeVar("T")

OUT_OF_MEMORY = (
    "The run ran out of memory. Raise `memory_limit`, lower `threads`, or validate fewer landmarks or models at a time."
)
_OUT_OF_DISK = (
    "The run ran out of disk space for spilled data. Set `temp_directory` to a larger disk, or raise `memory_limit`."
)
_FLAGGED = 2**64 - 1
_HASHES_AT_ONCE = 64_000_000


class DuckEngine(Engine):
    name = "DuckDB"
    _lazy_keyword = "not materialized "

    def __init__(self, protocol: Protocol, borrowed: duckdb.DuckDBPyConnection | None = None) -> None:
        super().__init__()
        self._hashes_at_once = min(_HASHES_AT_ONCE, (protocol.memory_limit or 2**60) // 48)
        self._n_threads = protocol.workers
        with ExitStack() as stack:
            self._cleanup = stack
            self._connection, self._loaded = (
                (borrowed, set()) if borrowed else stack.enter_context(private_database(protocol))
            )
            self._worker = stack.enter_context(ThreadPoolExecutor(1, "lmduck-sql"))
            if protocol.database:
                self.execute(f"attach {macros.literal(protocol.database)} as source (read_only); use source")
            if not borrowed and any(given.query or given.where for given in protocol.inputs.values()):
                self.execute("set timezone = 'UTC'")
            self._cleanup = stack.pop_all()

    def execute(self, sql: str) -> None:
        self._run(lambda: self._connection.execute(sql).fetchall())

    def register(self, label: str, data: Any) -> str:
        """Name Arrow data, without copying it."""
        name = self.new_name(label)
        self._run(lambda: self._connection.register(name, data))
        self._undo(self._connection.unregister, name)
        return name

    def release(self, name: str) -> None:
        self.execute(f"drop table {name}")

    def limit_memory(self, n_bytes: int) -> None:
        self.execute(f"set memory_limit = '{n_bytes}B'")

    def translate(self, sql: str) -> str:
        return sql

    def utc(self, zoned: str) -> str:
        return f"make_timestamp(epoch_us({zoned}))"

    def rows(self, sql: str) -> list[dict[str, Any]]:
        sql = self._with_macros(self.standalone(sql))
        return self._run(lambda: as_rows(self._connection.execute(sql)))

    def may_repeat(self, relation: str, key: str, n_rows: int | None = None, or_any: str = "false") -> bool:
        # Sorting hashes takes a fifth of the time of grouping by the key.
        n_parts = -(-(n_rows or self.value(f"select count(*) from {relation}")) // self._hashes_at_once)
        for part in range(n_parts):
            share = f"where digest % {n_parts} = {part}" if n_parts > 1 else ""
            column = self.fetch(
                f"select case when {or_any} then {_FLAGGED}::ubigint else hash({key}) end as digest from "
                f"{relation} {share}"
            ).column(0)
            digests = np.concatenate([np.zeros(0, np.uint64), *(chunk.to_numpy() for chunk in column.chunks)])
            del column
            if len(digests) and (_has_repeats(digests, self._n_threads) or digests[-1] == _FLAGGED):
                return True
        return False

    def _keep(self, name: str, sql: str) -> None:
        self._undo(self._connection.execute, f"drop table if exists {name}")
        self.execute(f"create temp table {name} as {self._with_macros(self.standalone(sql))}")

    def _fetch(self, sql: str) -> pa.Table:
        self._with_macros(sql)
        return self._run(lambda: self._connection.sql(sql).to_arrow_table())

    def _with_macros(self, sql: str) -> str:
        if names := macros.needed_by(sql, self._loaded):
            self.execute("\n".join(macros.definitions()[name] for name in names))
            self._loaded.update(names)
        return sql

    def _run(self, work: Callable[[], T]) -> T:
        # DuckDB hears Ctrl-C reliably only when the query is on another thread.
        running = self._worker.submit(work)
        try:
            return running.result()
        except duckdb.Error as error:
            raise self._explained(error) from None
        finally:
            while not running.done():
                self._connection.interrupt()
                wait([running], 0.05)

    def _explained(self, error: duckdb.Error) -> InputError:
        text = re.sub(rf"{self._prefix}_\d+_", "", re.split(r"\n+LINE \d|\n+At:|\n+Stack Trace", str(error))[0])
        if "max_temp_directory_size" in text or "No space left" in text or "Could not write file" in text:
            return InputError(_OUT_OF_DISK)
        if isinstance(error, duckdb.OutOfMemoryException):
            return InputError(OUT_OF_MEMORY)
        return InputError(f"DuckDB could not run a step. Check each source, `query`, `where` and `eligible`. {text}")

    def _undo(self, action: Callable[[str], object], argument: str) -> None:
        def undo() -> None:
            # This fails if an error has aborted the user's transaction, whose rollback then does the job.
            with suppress(duckdb.Error):
                action(argument)

        self._cleanup.callback(undo)

    def close(self) -> None:
        self._cleanup.close()


def _has_repeats(digests: np.ndarray, n_threads: int) -> bool:
    """Sorts in place."""
    if n_threads > 1 and len(digests) > 500_000:
        digests.partition(len(digests) // 2)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(np.ndarray.sort, np.split(digests, [len(digests) // 2])))
    else:
        digests.sort()
    return bool((digests[1:] == digests[:-1]).any())
