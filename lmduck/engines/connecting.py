"""Opens a `connection` URL, and tells which connection an Ibis table is on."""

import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lmduck.findings import InputError

# Whatever the role's own settings, values then arrive with every digit and in one spelling.
_TEXT_SETTINGS = ("extra_float_digits = 3", "datestyle = 'ISO'", "intervalstyle = 'postgres'", "timezone = 'UTC'")


def ibis_backend(source: Any) -> Any:
    """The backend of an Ibis table; None for anything else. Asking must not import Ibis."""
    return source.get_backend() if type(source).__module__.startswith("ibis.expr") else None


def connect(url: str) -> Any:
    import ibis

    scheme, _, rest = url.partition("://")
    try:
        if scheme in ("postgres", "postgresql"):
            return _connect_postgres(url)
        if scheme == "sqlite":
            import sqlite3

            # Ibis would open the file for writing, and create it if it is missing.
            return ibis.sqlite.from_connection(sqlite3.connect(f"{Path(rest).as_uri()}?mode=ro", uri=True))
        return ibis.connect(url)
    except ImportError:
        reason = "Install lmduck with its `postgres` or `spark` extra, or Ibis with that of your backend."
    except Exception as error:
        # Drivers echo pieces of the URL, and any piece of a malformed one may be the password.
        pieces = {piece for text in (rest, unquote(rest)) for piece in re.findall(r"[^\W_]+", text)}
        reason = re.sub(r"[^\W_]+", lambda word: "***" if word[0] in pieces else word[0], str(error))
    # Raised outside the handler, so that the driver's error is not chained to it.
    raise InputError(f"Cannot open `connection`. {reason}")


def _connect_postgres(url: str) -> Any:
    """libpq reads the URL, as it does for psql. Ibis adds only the schema after the database's name."""
    import ibis
    from psycopg.conninfo import conninfo_to_dict

    options = {"port": None, "fallback_application_name": "lmduck"} | conninfo_to_dict(url)
    database, _, schema = options.pop("dbname", "").partition("/")
    return ibis.postgres.connect(database=database or None, schema=schema or None, **options)


def read_one_snapshot(connection: Any, cleanup: ExitStack, *settings: str) -> None:
    """Open a PostgreSQL transaction that cannot write, in which every query sees the same data."""
    in_transaction = connection.info.transaction_status != 0
    cleanup.enter_context(connection.transaction(force_rollback=True))
    if not in_transaction:
        connection.execute("set transaction isolation level repeatable read")
    for setting in ("transaction_read_only = on", *_TEXT_SETTINGS, *settings):
        connection.execute(f"set local {setting}")


def cancel_if_client_dies(connection: Any) -> None:
    """For PostgreSQL's open transaction. psycopg cancels on Ctrl-C, but a killed process can send nothing."""
    import psycopg

    # A server on Windows, or before version 14, lacks the setting.
    with suppress(psycopg.errors.UndefinedObject, psycopg.errors.InvalidParameterValue), connection.transaction():
        connection.execute("set local client_connection_check_interval = '1s'")


def cancel_running_query(connection: Any) -> None:
    """Ctrl-C can leave PostgreSQL in the middle of a `copy`, and the connection of no use until that is read."""
    from psycopg import OperationalError, pq

    if connection.info.transaction_status != pq.TransactionStatus.ACTIVE:
        return
    with suppress(OperationalError):
        connection.cancel_safe()
        while result := connection.pgconn.get_result():
            while result.status == pq.ExecStatus.COPY_OUT and connection.pgconn.get_copy_data(0)[0] > 0:
                pass


def sees_same_tables(one: Any, other: Any) -> bool:
    """Whether a name means one table on both Ibis backends. Ibis takes any two borrowed connections for equal."""
    if one is other or one.name != other.name:
        return one is other
    if one.name == "pyspark":
        return one.raw_sql("select 1").sparkSession is other.raw_sql("select 1").sparkSession
    # Inside a transaction, `one` may see rows that no other connection does.
    return one.con is other.con or (not one.con.info.transaction_status and _place(one.con) == _place(other.con))


def _place(connection: Any) -> tuple[Any, ...]:
    with connection.transaction():
        found = connection.execute("select current_database(), current_user, current_schemas(true)").fetchone()
    return connection.info.host, connection.info.port, *found
