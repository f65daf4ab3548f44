"""One relation for each input, under lmduck's column names and in its types."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from lmduck.engines.base import Engine
from lmduck.engines.duck import DuckEngine
from lmduck.engines.macros import literal, quoted
from lmduck.findings import Finding, InputError, refuse_errors, suggest
from lmduck.inputs import shapes
from lmduck.inputs.names import find, mentioned, normalised
from lmduck.inputs.queries import one_statement, open_query, with_plain_names
from lmduck.inputs.sources import Source, open_source
from lmduck.inputs.spelling import Column, Kind, Role, Speller
from lmduck.protocol import Input, Protocol

MOMENTS = ("date", "timestamp", "mixed", "zoned")
_FLOATS = ("float", "float32")
NUMBERS = ("integer", *_FLOATS)
# Their checks refuse a time of NaN. Elsewhere it becomes null, or it would pass for the latest of all times.
_CHECKED_AS_GIVEN = ("followup", "stays")


@dataclass(frozen=True)
class Covariate:
    name: str
    input: str
    column: str  # Its name in SQL, which no column of lmduck's can have.
    kind: Kind
    header: str = ""


@dataclass(frozen=True)
class Typed:
    relation: str
    kinds: dict[str, Kind]  # Of lmduck's own columns, as they were given. Absent ones are not listed.
    headers: dict[str, str]  # What the user calls them.
    covariates: list[Covariate]  # Those in use.
    other_columns: list[str]  # All that could be.
    files: list[Path]
    data: pa.Table | None


def kind_of(arrow: pa.DataType) -> Kind:
    if pa.types.is_integer(arrow):
        return "text" if arrow == pa.uint64() else "integer"
    if pa.types.is_timestamp(arrow):
        return "zoned" if arrow.tz else "timestamp"
    if pa.types.is_float64(arrow) or pa.types.is_decimal(arrow) or pa.types.is_null(arrow):
        return "float"
    kinds: dict[pa.DataType, Kind] = {pa.float32(): "float32", pa.bool_(): "boolean", pa.date32(): "date"}
    return kinds.get(arrow, "text")


def as_text(column: Column, is_id: bool = False) -> str:
    """SQL for an id or a code as text, the same whichever type held it."""
    if column.kind == "boolean":
        return f"cast(cast({column.sql} as integer) as varchar)"
    if column.kind == "integer":
        return f"cast({column.sql} as varchar)"
    if column.kind in NUMBERS:
        return f"lm_number_text({column.sql})"
    return f"{'lm_id' if is_id else 'lm_text'}(cast({column.sql} as varchar))"


def _as_value(engine: Engine, column: Column, is_risk: bool = False) -> str:
    if column.kind == "zoned":
        return engine.utc(column.sql)
    if column.kind in MOMENTS:
        return f"cast({column.sql} as timestamp)"
    if column.kind == "float32" and not is_risk:
        # As a float32, 0.1 lies after the landmark 0.1. Its shortest spelling is what was meant.
        return f"cast(cast({column.sql} as varchar) as double)"
    return f"cast({column.sql} as double)"


def _as_covariate(engine: Engine, column: Column) -> str:
    if column.kind in ("integer", "boolean"):
        return column.sql
    if column.kind == "text":
        return f"nullif(cast({column.sql} as varchar), '')"
    value = _as_value(engine, column)
    return value if column.kind in MOMENTS else f"case when lm_is_finite({value}) then {value} end"


def in_own_type(engine: Engine, label: str, name: str, column: Column) -> str:
    """SQL for one of lmduck's own columns."""
    role = (shapes.REQUIRED[label] | shapes.OPTIONAL[label]).get(name, "time")  # The others are exits.
    if role in ("key", "label"):
        return as_text(column)
    if role == "any" or (role == "time" and column.kind in _FLOATS and label not in _CHECKED_AS_GIVEN):
        return _as_covariate(engine, column)
    return _as_value(engine, column, is_risk=name == "risk")


def load_inputs(
    engine: Engine, protocol: Protocol, wanted: list[str] | None, findings: list[Finding]
) -> dict[str, Typed]:
    """wanted: the covariates in use, or None for all. Those that no input has are left to the caller."""
    has_tables = protocol.database is not None or protocol.connection is not None or not isinstance(engine, DuckEngine)
    sources, resolved = {}, {}
    for label, given in protocol.inputs.items():
        clues = [*shapes.REQUIRED[label], *shapes.OPTIONAL[label], *given.columns.values(), *(wanted or [])]
        clues += getattr(given, "exits", {}).values()
        sources[label] = (
            open_query(engine, given, label)
            if given.query
            else open_source(engine, given, label, " ".join(clues), has_tables)
        )
        resolved[label] = shapes.resolve(label, given, sources[label].names)
        findings += resolved[label].findings
    refuse_errors(findings)
    owners = _owners(resolved, wanted, protocol)

    loaded = {}
    for label, shape in resolved.items():
        covariates = {name: header for name, (owner, header) in owners.items() if owner == label}
        roles: dict[str, Role] = dict.fromkeys(covariates.values(), "any")
        roles |= {theirs: shape.roles[ours] for ours, theirs in shape.columns.items()}
        loaded[label] = _load(engine, sources[label], protocol.inputs[label], label, roles, findings)
    ids = {label: columns[resolved[label].columns["subject_id"]] for label, (_, columns) in loaded.items()}
    ids_are_integers = all(column.kind == "integer" for column in ids.values())

    inputs = {}
    for label, (relation, columns) in loaded.items():
        shape = resolved[label]
        own = {ours: columns[theirs] for ours, theirs in shape.columns.items()}
        if label in ("followup", "stays") and "origin" in own and own["origin"].kind == "text":
            del own["origin"]  # An ordinary covariate of that name.
        selected = {"subject_id": ids[label].sql if ids_are_integers else as_text(ids[label], is_id=True)}
        for name, column in own.items():
            if name != "subject_id":
                selected[name] = in_own_type(engine, label, name, column)
        covariates_here = []
        for number, (name, (owner, header)) in enumerate(owners.items()):
            if owner == label:
                covariates_here.append(Covariate(name, label, f"covariate_{number}", columns[header].kind, header))
                selected[f"covariate_{number}"] = _as_covariate(engine, columns[header])
        listed = ", ".join(f"{sql} as {quoted(name)}" for name, sql in selected.items())
        inputs[label] = Typed(
            engine.define(label, f"select {listed} from {relation}"),
            {name: column.kind for name, column in own.items()},
            shape.columns,
            covariates_here,
            list(shape.covariates),
            sources[label].files,
            sources[label].data,
        )
    return inputs


def _owners(
    resolved: dict[str, shapes.Shape], wanted: list[str] | None, protocol: Protocol
) -> dict[str, tuple[str, str]]:
    """The input and header of each covariate in use."""
    everything = [name for shape in resolved.values() for name in shape.covariates]
    owners = {}
    for name in dict.fromkeys(everything if wanted is None else wanted):
        holders = {
            label: shape.covariates[key] for label, shape in resolved.items() if (key := find(name, shape.covariates))
        }
        if len(holders) > 1:
            raise InputError(
                f"The covariate `{name}` is supplied by both {' and '.join(holders)}. "
                "Give the one that you mean a name of its own with `columns`."
            )
        if holders:
            (owners[name],) = holders.items()
        elif not protocol.measurements and normalised(name) not in ("sojourn", "landmark", "subject_id"):
            raise no_such_covariate(name, everything)
    return owners


def no_such_covariate(name: str, known: list[str]) -> InputError:
    return InputError(
        f"No input has a covariate `{name}`; a history's own times and outcomes do not count. {suggest(name, known)}"
    )


def _load(
    engine: Engine, source: Source, given: Input, label: str, roles: dict[str, Role], findings: list[Finding]
) -> tuple[str, dict[str, Column]]:
    filtered_on = mentioned(source.names, given.where or "")
    # A row that `where` removes may hold anything, so the strict reading comes after it.
    lenient: dict[str, Role] = {
        name: "any" for name in [*filtered_on, *roles] if roles.get(name) not in ("key", "label")
    }
    relation = source.load(roles | lenient if given.where else roles)
    findings += source.findings
    schema = engine.schema(relation)
    if given.where:
        predicate = one_statement(given.where, f"{label}.where")
        everything = with_plain_names(engine, relation, schema.names)
        # With no alias, Spark would read `where (flag)` as one.
        relation = engine.define(label, f"select * from {everything} as given where (\n{predicate}\n)", native=True)
        removed = engine.value(f"select (select count(*) from {everything}) - (select count(*) from {relation})")
        findings.append(Finding("note", "where", "has rows that `where` leaves out", "", label, None, removed))

    columns = {}
    unread: dict[str, Role] = {}
    for name, role in roles.items():
        arrow = schema.field(name).type
        column = columns[name] = Column(quoted(name), "mixed" if name in source.partly_dates else kind_of(arrow))
        if role == "key" and pa.types.is_decimal(arrow):
            columns[name] = Column(column.sql, "text")  # A double would round a long id.
        elif role in ("number", "time") and column.kind == "text":
            unread[name] = role
        elif role in ("number", "time") and column.kind not in NUMBERS + (MOMENTS if role == "time" else ()):
            raise InputError(f"{label}.{name} must hold numbers, not {arrow}. Predictions at timestamps are `scores`.")
    if unread and not isinstance(engine, DuckEngine):
        raise InputError(
            f"{label}.{next(iter(unread))} is text. On {engine.name}, cast it to a number or time in a `query`."
        )
    if unread:
        trimmed = ", ".join(
            f"nullif(trim(cast({quoted(name)} as varchar)), {literal('')}) as {quoted(name)}" for name in unread
        )
        relation = engine.define(label, f"select * replace ({trimmed}) from {relation}")
        speller = Speller(engine, relation, given, label)
        columns |= speller.read(unread)
        findings += speller.findings
    return relation, columns
