"""Picks the engine on which a protocol's inputs live."""

import re
from typing import Any
from urllib.parse import unquote

import duckdb

from lmduck.engines.base import Engine
from lmduck.engines.duck import DuckEngine
from lmduck.findings import InputError
from lmduck.protocol import Protocol

_WAREHOUSES = ("postgres", "pyspark")


def ibis_backend(source: Any) -> Any:
    """The backend of an Ibis table; None for anything else. Asking must not import Ibis."""
    return source.get_backend() if type(source).__module__.startswith("ibis.expr") else None


def open_engine(protocol: Protocol) -> Engine:
    connection = protocol.connection
    if connection is None:
        backends = [ibis_backend(given.source) for given in protocol.inputs.values()]
        connection = next((backend for backend in backends if backend and backend.name in _WAREHOUSES), None)
    if connection is None:
        return DuckEngine(protocol)
    if protocol.memory_limit or protocol.temp_directory:
        raise InputError(
            "`memory_limit` and `temp_directory` cannot apply to a connection. Set them on the connection."
        )

    is_url = isinstance(connection, str)
    backend = _connect(connection) if is_url else connection
    if isinstance(backend, duckdb.DuckDBPyConnection):
        return DuckEngine(protocol, backend)
    kind = getattr(backend, "name", type(backend).__name__)
    if kind == "duckdb":
        return DuckEngine(protocol, backend.con)
    if kind not in _WAREHOUSES:
        raise InputError(
            f"`connection` must be DuckDB, or Ibis on DuckDB, PostgreSQL or Spark, not {kind}. "
            "Pass Ibis tables from other backends as inputs, and they are fetched."
        )
    from lmduck.engines.warehouse import PostgresEngine, SparkEngine

    if kind == "pyspark":
        return SparkEngine(backend)
    engine = PostgresEngine(backend)
    if is_url:
        transaction = engine.cleanup.pop_all()
        engine.cleanup.callback(backend.disconnect)
        engine.cleanup.push(transaction)
    return engine


def _connect(url: str) -> Any:
    import ibis

    if not url.startswith(("postgres://", "postgresql://", "pyspark://")):
        raise InputError("A `connection` URL must start with duckdb://, postgres:// or pyspark://.")
    try:
        return ibis.connect(url)
    except ImportError:
        reason = "Install lmduck with its `postgres` or `spark` extra."
    except Exception as error:
        # Drivers echo pieces of the URL, and any piece of a malformed one may be the password.
        reason = str(error)
        pieces = {piece for text in (url, unquote(url)) for piece in re.findall(r"[^\W_]+", text.partition("//")[2])}
        reason = re.sub(r"[^\W_]+", lambda word: "***" if word[0] in pieces else word[0], reason)
    # Raised outside the handler, so that the driver's error is not chained to it.
    raise InputError(f"Cannot open `connection`. {reason}")
