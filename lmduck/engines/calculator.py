"""Evaluates the metric formulas of sql/ on a cell's weighted sums, in this process or on a Spark executor."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from lmduck.engines import macros
from lmduck.numeric.arrays import Floats

_loading = threading.Lock()


@cache
def _database(process: int) -> tuple[duckdb.DuckDBPyConnection, set[str]]:
    # Cells are already estimated in parallel, and one thread makes sums repeatable. Nothing may spill to disk.
    settings: dict[str, Any] = {"threads": 1, "temp_directory": "", "autoinstall_known_extensions": False}
    return duckdb.connect(config=settings), set()


@contextmanager
def _prepared(macro: str, arguments: tuple[Any, ...]) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
    tables = {f"argument_{i}": given for i, given in enumerate(arguments) if isinstance(given, pa.Table)}
    names = iter(tables)
    sql = macros.call(macro, *(next(names) if isinstance(given, pa.Table) else given for given in arguments))
    with _loading:
        database, loaded = _database(os.getpid())
        for name in () if macro in loaded else macros.needed_by(sql, loaded):
            database.execute(macros.definition(name, is_temporary=False))
            loaded.add(name)
        cursor = database.cursor()
    with cursor:
        for name, table in tables.items():
            cursor.register(name, table)
        yield cursor, sql


def calculate_rows(macro: str, *arguments: Any) -> list[dict[str, Any]]:
    """Call a table macro. Arguments that are Arrow tables are passed by name."""
    with _prepared(macro, arguments) as (cursor, sql):
        return as_rows(cursor.execute(sql))


def calculate_table(macro: str, *arguments: Any) -> pa.Table:
    with _prepared(macro, arguments) as (cursor, sql):
        return cursor.sql(sql).to_arrow_table()


def calculate_numbers(columns: Iterable[str], macro: str, *arguments: Any) -> dict[str, Floats]:
    """Only some columns, with NaN for null."""
    with _prepared(macro, arguments) as (cursor, sql):
        found = cursor.execute(sql.replace("*", ", ".join(columns), 1)).fetchnumpy()
    return {name: np.ma.filled(values.astype(float, copy=False), np.nan) for name, values in found.items()}


def as_rows(result: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
    """For small results. Fetching them as Arrow would make DuckDB plan the query twice."""
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]
