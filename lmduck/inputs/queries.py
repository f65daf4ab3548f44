"""The user's own SQL, in `query` and `where`."""

import glob
import re
from pathlib import Path

import pyarrow as pa

from lmduck.engines import macros
from lmduck.engines.base import Engine
from lmduck.engines.macros import literal, quoted
from lmduck.engines.pulling import PullingEngine
from lmduck.engines.table_names import with_tables_replaced
from lmduck.findings import refuse_errors
from lmduck.inputs.folders import DataFile, stamp_of
from lmduck.inputs.names import mentioned, normalised, plain_aliases
from lmduck.inputs.pulled import Pulled, pulled_table
from lmduck.inputs.query_text import NamedFile, one_statement, with_files_replaced
from lmduck.inputs.sources import Relation, Source, names_a_table, open_files, table_on
from lmduck.protocol import Input


def with_plain_names(engine: Engine, relation: str, names: list[str]) -> str:
    if not (aliases := plain_aliases(names)):
        return relation
    listed = ", ".join(f"{quoted(name)} as {quoted(alias)}" for alias, name in aliases.items())
    return engine.define("aliased", f"select *, {listed} from {relation}")


def open_query(engine: Engine, given: Input, label: str) -> Source:
    query = one_statement(given.query or "", f"{label}.query")
    if not engine.is_local:
        if macros.needed_by(query):
            dialect = getattr(engine, "dialect", "duckdb")
            query = with_tables_replaced(query, dialect, lambda name, _: table_on(engine, name, label))
            return Relation(engine, engine.define(label, query), keep=True)
        return Relation(engine, engine.define(label, query, native=True), keep=True)

    if isinstance(engine, PullingEngine) and engine.backend is not None and not macros.needed_by(query):
        return Pulled(engine, engine.backend, query, given, label)
    return _local_query(engine, query, given, label)


def _local_query(engine: Engine, query: str, given: Input, label: str) -> Source:
    """Files named in the query get the same careful reading as any other, in place of DuckDB's guesses."""
    full_text = "\n".join([query, *(macros.definitions()[name] for name in macros.needed_by(query))])
    reads_all = re.search(r"(select|,|\.)\s*(distinct\s*)?\*|(^|\()\s*from\b(?!\s+lm_)|columns\s*\(|pivot", query, re.I)
    opened: dict[str, tuple[str, Source]] = {}
    clauses: list[str] = []
    left_to_duckdb: list[DataFile] = []

    def loaded(source: Source, is_whole: bool) -> str:
        names = source.names if is_whole else mentioned(source.names, full_text) or source.names[:1]
        relation = source.load(dict.fromkeys(names, "any"))
        refuse_errors(source.findings)
        return with_plain_names(engine, relation, names)

    def replaced(named: NamedFile) -> str:
        name = named.name
        if named.has_reader or ".json" in name.lower():
            paths = [given.folder / each for each in sorted(glob.glob(name, root_dir=given.folder, recursive=True))]
            left_to_duckdb.extend(DataFile(path.absolute(), stamp_of(path)) for path in paths)
            return literal(given.folder / name)
        if name not in opened:
            file = open_files(engine.local(), [name], given, label, full_text)
            relation = loaded(file, bool(reads_all))
            # DuckDB would call the table by its file's name, and so may the query.
            alias = Path(name).name.split(".")[0]
            alias = (
                alias
                if alias.isidentifier() and alias not in (used for used, _ in opened.values())
                else relation + "_file"
            )
            clauses.append(f"{quoted(alias)} as not materialized (from {relation})")
            opened[name] = alias, file
        return literal(opened[name][0])

    def pulled(name: str, is_for_macro: bool) -> str:
        assert isinstance(engine, PullingEngine)
        if not names_a_table(name):
            return name
        # The macros name every column that they read.
        is_whole = bool(reads_all) and not is_for_macro
        if (key := f"{name} {is_whole}") not in opened:
            table = pulled_table(engine, name, given, label)
            opened[key] = loaded(table, is_whole), table
        return opened[key][0]

    if isinstance(engine, PullingEngine) and engine.backend is not None:
        query = with_tables_replaced(query, engine.backend.name, pulled)
    query = with_files_replaced(query, f"{label}.query", given.folder, replaced)
    query = f"with {', '.join(clauses)} select * from (\n{query}\n)" if clauses else query
    answer = engine.define(label, query, native=True)
    source = Relation(engine, answer, keep=True)
    for _, file in opened.values():
        source.files += file.files
        source.findings += file.findings
    source.files += left_to_duckdb
    source.checksum = sum(each.checksum or 0 for _, each in opened.values()) or None
    # A column that passes through under its own name is still partly dates.
    partly_dates = {normalised(name) for _, file in opened.values() for name in file.partly_dates}
    source.partly_dates = {
        column.name
        for column in engine.schema(answer)
        if normalised(column.name) in partly_dates and column.type == pa.timestamp("us")
    }
    return source
