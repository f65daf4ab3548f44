"""Runs the macros that finish a cell on Arrow tables, wherever that cell is: here, or on a Spark executor."""

import os
import threading
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from lmduck.engines import macros

_loading = threading.Lock()


@cache
def _database(process: int) -> tuple[duckdb.DuckDBPyConnection, set[str]]:
    # Cells already run side by side, and one thread makes sums repeatable. Nothing may spill to disk.
    settings: dict[str, Any] = {"threads": 1, "temp_directory": "", "autoinstall_known_extensions": False}
    return duckdb.connect(config=settings), set()


def calculate(macro: str, *arguments: Any) -> pa.Table:
    """Call a table macro. Arguments that are Arrow tables are passed by name."""
    tables = {f"argument_{i}": given for i, given in enumerate(arguments) if isinstance(given, pa.Table)}
    names = iter(tables)
    sql = macros.call(macro, *(next(names) if isinstance(given, pa.Table) else given for given in arguments))
    with _loading:
        database, loaded = _database(os.getpid())
        for name in () if macro in loaded else macros.needed_by(sql, loaded):
            # A cursor cannot see temporary macros.
            database.execute(macros.definitions()[name].replace(" temp macro ", " macro ", 1))
            loaded.add(name)
        cursor = database.cursor()
    with cursor:
        for name, table in tables.items():
            cursor.register(name, table)
        return cursor.sql(sql).to_arrow_table()
