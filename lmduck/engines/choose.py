"""Picks the engine on which a protocol runs."""

from contextlib import ExitStack

import duckdb

from lmduck.engines.base import Engine
from lmduck.engines.connecting import cancel_if_client_dies, cancel_running_query, connect, ibis_backend
from lmduck.engines.duck import DuckEngine
from lmduck.engines.pulling import PullingEngine
from lmduck.findings import InputError
from lmduck.protocol import Protocol

_WAREHOUSES = ("postgres", "pyspark")
_WAREHOUSE_URLS = ("postgres://", "postgresql://", "pyspark://")
_OFFER_OF_PULL = "For another Ibis backend, set `pull = true`, which copies the columns in use to this machine."


def open_engine(protocol: Protocol) -> Engine:
    if protocol.pull:
        return _pulling(protocol)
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
    if is_url and not connection.startswith(_WAREHOUSE_URLS):
        raise InputError(f"A `connection` URL must start with duckdb://, postgres:// or pyspark://. {_OFFER_OF_PULL}")
    backend = connect(connection) if is_url else connection
    if isinstance(backend, duckdb.DuckDBPyConnection):
        return DuckEngine(protocol, backend)
    kind = getattr(backend, "name", type(backend).__name__)
    if kind == "duckdb":
        return DuckEngine(protocol, backend.con)
    if kind not in _WAREHOUSES:
        raise InputError(
            f"`connection` must be DuckDB, or Ibis on DuckDB, PostgreSQL or Spark, not {kind}. {_OFFER_OF_PULL}"
        )
    from lmduck.engines.postgres import PostgresEngine
    from lmduck.engines.spark import SparkEngine

    if kind == "pyspark":
        return SparkEngine(backend)
    with ExitStack() as cleanup:
        if is_url:
            cleanup.callback(backend.disconnect)
        engine = PostgresEngine(backend)
        cleanup.push(engine.cleanup.pop_all())
        cleanup.callback(cancel_running_query, backend.con)
        cancel_if_client_dies(backend.con)
        engine.cleanup.push(cleanup.pop_all())
    return engine


def _pulling(protocol: Protocol) -> PullingEngine:
    connection = protocol.connection
    if connection is None and not any(ibis_backend(given.source) for given in protocol.inputs.values()):
        raise InputError("`pull` needs a `connection`, or Ibis tables as inputs. Files and `database` are local.")
    with ExitStack() as cleanup:
        if isinstance(connection, str) and "://" in connection:
            connection = connect(connection)
            if connection.name != "pyspark":  # Its session is shared by the whole process.
                cleanup.callback(connection.disconnect)
        if connection is not None and (not hasattr(connection, "compiler") or connection.name == "duckdb"):
            raise InputError("With `pull`, `connection` must be a URL or an Ibis SQL backend. DuckDB needs no `pull`.")
        engine = PullingEngine(protocol, connection)
        engine.connections.push(cleanup.pop_all())
    return engine
