"""A DuckDB of lmduck's own, whose spill files nobody else can read and which never outlive a run."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import duckdb

from lmduck.engines.macros import literal
from lmduck.findings import InputError
from lmduck.protocol import Protocol
from lmduck.scratch import scratch_folder

# A connection, and the macros that it has loaded.
Database = tuple[duckdb.DuckDBPyConnection, set[str]]

# Without a `memory_limit`, DuckDB spills to disk beyond this.
_THRIFTY_BYTES = 1_750_000_000

# Starting DuckDB takes a quarter of a small run, so an emptied one is reused. Keyed by process id and thread count.
_idle: dict[tuple[int, int], Database] = {}


def is_thrifty(protocol: Protocol) -> bool:
    """Whether DuckDB starts with little memory, and a query that needs more runs again. A pulled stream could not."""
    return not (protocol.memory_limit or protocol.pull)


def is_plain(protocol: Protocol) -> bool:
    """Whether nothing of this protocol stays in the DuckDB's settings, so that another run can reuse it."""
    return not (protocol.database or protocol.memory_limit or protocol.pull)


@contextmanager
def private_database(protocol: Protocol) -> Iterator[Database]:
    key = os.getpid(), protocol.workers
    with ExitStack() as cleanup:
        try:
            spill = str(cleanup.enter_context(scratch_folder(protocol.temp_directory, "lmduck-")))
        except OSError as error:
            raise InputError(f"Cannot use `temp_directory`: {error}") from None
        database = _idle.pop(key, None) if is_plain(protocol) else None
        if not (database and _spills_to(database[0], spill)):
            database = _connect(protocol, spill), set()
        if is_thrifty(protocol):
            _be_thrifty(database[0])
        try:
            yield database
        finally:
            if is_plain(protocol) and _spills_to(database[0], ""):
                _idle[key] = database
            else:
                database[0].close()


def _spills_to(connection: duckdb.DuckDBPyConnection, directory: str) -> bool:
    """Set the folder for data that do not fit in memory. False if DuckDB has already used another."""
    with suppress(duckdb.Error):
        connection.execute(f"set temp_directory = {literal(directory)}")
        return True
    return False


def _connect(protocol: Protocol, spill: str) -> duckdb.DuckDBPyConnection:
    settings: dict[str, Any] = {
        "temp_directory": spill,
        "threads": protocol.workers,
        "autoinstall_known_extensions": False,
        "preserve_insertion_order": False,
        "python_enable_replacements": False,
        # It would keep patient data between runs, and could miss a file that was just replaced.
        "enable_external_file_cache": False,
    }
    if protocol.memory_limit:
        # The other half is for the cell that Python holds.
        settings["memory_limit"] = f"{protocol.memory_limit // 2}B"
    connection = duckdb.connect(config=settings)
    connection.execute("set enable_progress_bar = false")
    return connection


def _be_thrifty(connection: duckdb.DuckDBPyConnection) -> None:
    """For each run, since the last may have needed more."""
    ((allowed,),) = connection.execute("select parse_formatted_bytes(current_setting('memory_limit'))").fetchall()
    if allowed > _THRIFTY_BYTES:
        connection.execute(f"set memory_limit = '{_THRIFTY_BYTES}B'")
