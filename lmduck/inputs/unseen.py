"""The inputs of a query that is printed for someone else to run, as tables that are not at hand."""

from pathlib import Path

from lmduck.engines.base import Engine
from lmduck.engines.macros import literal, needed_by, quoted
from lmduck.engines.table_names import table_sql, with_tables_replaced, with_words_folded
from lmduck.findings import InputError
from lmduck.inputs import shapes
from lmduck.inputs.columns import Kind, Role
from lmduck.inputs.query_text import one_statement, with_files_replaced
from lmduck.inputs.sources import Source, names_a_table
from lmduck.inputs.typed import Typed
from lmduck.protocol import Input, Protocol


def is_table_name(given: Input) -> bool:
    return names_a_table(given.source)


def table_name(label: str, given: Input) -> str:
    """A file stands for the table of its name."""
    if is_table_name(given):
        return str(given.source)
    return (_table_for(given.source) if isinstance(given.source, str | Path) else None) or label


def _table_for(path: str | Path) -> str | None:
    stem = Path(path).name.split(".")[0]
    return stem if stem.isidentifier() else None


def _source_sql(engine: Engine, label: str, given: Input) -> str:
    """Names are read as a run on that engine would read them. A file's name and columns keep their case."""
    if not given.query:
        name = table_name(label, given)
        return f"select * from {table_sql(name, engine.name) if is_table_name(given) else quoted(name)}"
    query = one_statement(given.query, f"{label}.query")
    on_tables = with_files_replaced(
        query, f"{label}.query", given.folder, lambda file: literal(_table_for(file.name) or file.name)
    )
    if on_tables != query:
        return on_tables
    if not needed_by(query):
        return with_words_folded(query, engine.name)
    return with_tables_replaced(
        query, engine.name, lambda name, _: engine.define(label, f"select * from {table_sql(name, engine.name)}")
    )


class Unseen(Source):
    def __init__(self, engine: Engine, label: str, given: Input, names: list[str], kinds: dict[str, Kind]) -> None:
        super().__init__()
        self.names, self.kinds = names, kinds
        self.unread: list[str] = []  # Optional columns that the table may have, and that the query would miss.
        self.relation = engine.define(f"source_{label}", _source_sql(engine, label, given))

    def load(self, roles: dict[str, Role]) -> str:
        return self.relation


def like(engine: Engine, protocol: Protocol, seen: dict[str, Typed]) -> dict[str, Unseen]:
    """Tables with the columns and types of inputs that are at hand."""
    return {
        label: Unseen(engine, label, protocol.inputs[label], typed.source_names, typed.source_kinds)
        for label, typed in seen.items()
    }


def as_stated(engine: Engine, protocol: Protocol, covariates: list[str]) -> dict[str, Unseen]:
    """Tables with the columns that the protocol implies. Covariates that it does not map are the history's."""
    if protocol.measurements and covariates:
        raise InputError("Without a `connection`, a printed query cannot tell measurements from other covariates.")
    mapped = {name for given in protocol.inputs.values() for name in (*given.columns, *given.constants)}
    has_origin = bool(protocol.time_unit and (protocol.subjects or "origin" in mapped))
    sources = {}
    for position, (label, given) in enumerate(protocol.inputs.items()):
        wide = getattr(given, "wide", {})
        stated = {*given.columns, *given.constants, *(name for values in wide.values() for name in values)}
        usual = {
            "stays": ["to_state", *["state"] * bool(protocol.target.from_state)],
            "subjects": ["origin"] * (has_origin and "origin" not in mapped),
        }
        own = [name for name in (*shapes.REQUIRED[label], *usual.get(label, [])) if name not in stated]
        further = [name for name in covariates if name not in mapped and not position]
        names = list(
            dict.fromkeys([*own, *given.columns.values(), *getattr(given, "exits", {}).values(), *wide, *further])
        )
        shape = shapes.resolve(label, given, names)
        moments = [theirs for ours, theirs in shape.columns.items() if shape.roles[ours] == "time" or ours == "origin"]
        kinds: dict[str, Kind] = dict.fromkeys(moments if has_origin else [], "timestamp")
        sources[label] = Unseen(engine, label, given, names, kinds)
        sources[label].unread = [
            name
            for name in shapes.OPTIONAL[label]
            if name not in {*shape.columns, *stated, *given.columns.values(), "origin"}
        ]
    return sources
