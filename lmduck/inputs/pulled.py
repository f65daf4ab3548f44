"""Inputs that `pull` copies from another database: only the columns in use, and only the rows that `where` keeps."""

from contextlib import closing
from typing import Any

import pyarrow as pa

from lmduck.engines.connecting import ibis_backend
from lmduck.engines.macros import literal, missing_markers, quoted
from lmduck.engines.pulling import PullingEngine
from lmduck.engines.servers import AS_INTERVAL, AS_TEXT
from lmduck.engines.table_names import name_parts
from lmduck.findings import InputError
from lmduck.inputs import columnar
from lmduck.inputs.columns import Role
from lmduck.inputs.names import plain_aliases
from lmduck.inputs.sources import Source, names_a_table
from lmduck.inputs.spelling import Speller
from lmduck.protocol import Input


class Pulled(Source):
    """sql: a query in the backend's own dialect."""

    def __init__(self, engine: PullingEngine, backend: Any, sql: str, given: Input, label: str) -> None:
        super().__init__()
        self._engine, self._given, self._label = engine, given, label
        self._server, self._sql = engine.server(backend), f"\n{sql}\n"
        with self._server.explaining(label):
            self._schema = self._server.schema(self._sql)
        self.names = self._schema.names

    def filter_at_source(self, predicate: str) -> int:
        server, everything = self._server, self._sql
        aliases = "".join(
            f", given.{server.quoted(name)} as {server.quoted(alias)}"
            for alias, name in plain_aliases(self.names).items()
        )
        self._sql = f"select * from (select given.*{aliases} from ({everything}) given) given where (\n{predicate}\n)"
        with server.explaining(self._label):
            return server.count(everything) - server.count(self._sql)

    def load(self, roles: dict[str, Role]) -> str:
        engine, server = self._engine, self._server
        if repeated := [name for name in roles if self.names.count(name) > 1]:
            raise InputError(f"`{self._label}` has several columns `{repeated[0]}`. Give them different names.")
        schema = pa.schema(map(self._schema.field, roles))
        sql = f"select {', '.join(map(server.quoted, roles))} from ({self._sql}) given"
        with server.explaining(self._label), closing(server.batches(sql, schema)) as batches:
            table = engine.store(schema, batches)
        self.checksum = engine.value(f"select sum(hash(*columns(*))) from {table}")

        def listed(columns: dict[str, str]) -> str:
            return ", ".join(f"{columns.get(name, quoted(name))} as {quoted(name)}" for name in roles)

        relation = engine.define(self._label, f"select {listed(self._as_stored(schema, roles))} from {table}")
        if not (unread := {field.name: roles[field.name] for field in schema if field.metadata == AS_TEXT}):
            return relation
        # A database writes its numbers with a point.
        given = self._given.model_copy(update={"decimal": self._given.decimal or "."})
        speller = Speller(engine, relation, given, self._label)
        columns = speller.read(unread)
        self.findings += speller.findings
        self.partly_dates = {name for name, column in columns.items() if column.kind == "mixed"}
        typed = listed({name: column.sql for name, column in columns.items()})
        relation = engine.define("typed", f"select {typed} from {relation}", keep=True)
        engine.release(table)
        return relation

    def _as_stored(self, schema: pa.Schema, roles: dict[str, Role]) -> dict[str, str]:
        columns = {}
        for field in schema:
            sql, role = quoted(field.name), roles[field.name]
            if field.metadata == AS_INTERVAL:
                sql = f"cast({sql} as interval)"
            elif field.metadata == AS_TEXT:
                # The name of a measurement may well be NA, for sodium.
                missing = [""] if self._label == "measurements" and role == "label" else ["", *missing_markers()]
                sql = f"case when not list_contains({literal(missing)}, trim({sql})) then trim({sql}) end"
            columns[field.name] = columnar.in_plain_type(sql, field.type, role)
        return columns


def pulled_table(engine: PullingEngine, name: str, given: Input, label: str) -> Pulled:
    backend = engine.backend
    table = ".".join(map(engine.server(backend).quoted, name_parts(name, backend.name)))
    return Pulled(engine, backend, f"select * from {table}", given, label)


def open_pulled(engine: PullingEngine, given: Input, label: str) -> Pulled | None:
    """None for a source that is on this machine already."""
    if engine.backend is not None and names_a_table(given.source):
        return pulled_table(engine, given.source, given, label)
    backend = ibis_backend(given.source)
    if hasattr(backend, "compiler") and backend.name != "duckdb":
        return Pulled(engine, backend, backend.compile(given.source), given, label)
    return None
