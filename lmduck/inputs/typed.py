"""One relation for each input, under lmduck's column names and in its types."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from lmduck.engines.base import Engine
from lmduck.engines.macros import literal, quoted
from lmduck.engines.pulling import PullingEngine
from lmduck.findings import Finding, InputError, refuse_errors
from lmduck.inputs import owners, shapes
from lmduck.inputs.columns import Column, Kind, Role
from lmduck.inputs.folders import DataFile
from lmduck.inputs.kinds import FLOATS, MOMENTS, as_covariate, as_moment, as_number, as_text, constant
from lmduck.inputs.loading import Loaded
from lmduck.inputs.names import mentioned
from lmduck.inputs.pulled import open_pulled
from lmduck.inputs.queries import open_query
from lmduck.inputs.sources import Source, open_source
from lmduck.protocol import Protocol

# Their checks refuse a time of NaN. Elsewhere it becomes null, or it would pass for the latest of all times.
_CHECKED_AS_GIVEN = ("followup", "stays")
# The chain picks covariates by these: see sql/70_chain.sql.
COVARIATE_PREFIXES = dict.fromkeys(("followup", "stays", "events"), "of_history_row_") | {
    "subjects": "of_history_subject_",
    "predictions": "of_risk_",
    "scores": "of_risk_",
    "measurements": "of_log_",
}
_OUTCOME_COLUMNS = ("event", "to_state", "status")


@dataclass(frozen=True)
class Covariate:
    name: str
    input: str
    column: str  # Its name in SQL, which no column of lmduck's can have.
    kind: Kind
    header: str = ""
    sql: str = ""  # How to read that column, if not as it is.

    @property
    def value(self) -> str:
        return self.sql or self.column


@dataclass(frozen=True)
class Typed:
    relation: str
    kinds: dict[str, Kind]  # Of lmduck's own columns, as they were given. Absent ones are not listed.
    headers: dict[str, str]  # What the user calls them.
    covariates: list[Covariate]  # Those in use.
    other_columns: list[str]  # All that could be.
    files: list[DataFile]
    data: pa.Table | None
    source_names: list[str]  # Every column of the source.
    source_kinds: dict[str, Kind]  # Of those in use.
    checksum: int | None = None  # Of rows that were pulled.


def in_own_type(label: str, name: str, column: Column, zone: str | None = None) -> str:
    """SQL for one of lmduck's own columns."""
    role = (shapes.REQUIRED[label] | shapes.OPTIONAL[label]).get(name, "time")  # The others are exits.
    if role in ("key", "label"):
        return as_text(column)
    if column.kind in MOMENTS and name != "value":
        return as_moment(column, zone)
    if role in ("any", "quantity") or (role == "time" and column.kind in FLOATS and label not in _CHECKED_AS_GIVEN):
        return as_covariate(column)
    return f"cast({column.sql} as double)" if name == "risk" else as_number(column)


class _Input:
    def __init__(self, engine: Engine, protocol: Protocol, label: str, clues: list[str], source: Source | None) -> None:
        self._engine, self._protocol, self.label = engine, protocol, label
        self._given = given = protocol.inputs[label]
        clues = [*shapes.REQUIRED[label], *shapes.OPTIONAL[label], *given.columns.values(), *clues]
        clues += [*getattr(given, "exits", {}).values(), *getattr(given, "wide", {})]
        has_tables = protocol.database or protocol.connection is not None or not engine.is_local
        if isinstance(engine, PullingEngine):
            source = source or open_pulled(engine, given, label)
        self.source = source or (
            open_query(engine, given, label)
            if given.query
            else open_source(engine, given, label, " ".join(clues), bool(has_tables))
        )
        self.shape = shapes.resolve(label, given, self.source.names)
        self.findings: list[Finding] = []

    def load(self, covariate_roles: dict[str, Role]) -> None:
        shape, given = self.shape, self._given
        roles: dict[str, Role] = {**covariate_roles, **dict.fromkeys(shape.wide, "number")}
        roles |= {theirs: shape.roles[ours] for ours, theirs in shape.columns.items()}
        if (status := shape.columns.get("status")) in covariate_roles:
            roles[status] = covariate_roles[status]
        risks = list(shape.wide) or [shape.columns.get("risk", "")]
        in_source = {name: role for name, role in roles.items() if name not in shape.constants}
        percentages = risks if getattr(given, "percent", False) else []
        loaded = Loaded(self._engine, self.source, given, self.label, in_source, percentages)
        kinds = {ours: loaded.columns[theirs].kind for ours, theirs in shape.columns.items() if theirs in in_source}
        if (
            kinds.pop("origin", "date") not in MOMENTS
            and set(kinds.values()) & set(MOMENTS)
            and not self._protocol.subjects
        ):
            # Beside dates it is the time zero. Otherwise it may be a covariate of that name.
            loaded.read_text({shape.columns["origin"]: "time"}, [])
        self.relation, self.findings = loaded.relation, loaded.findings
        self.source_kinds = {name: column.kind for name, column in loaded.columns.items()}
        self.columns = loaded.columns | {
            name: constant(value, roles[name], f"{self.label}.constants.{name}")
            for name, value in shape.constants.items()
            if name in roles
        }
        self.columns = {name: self._without_durations(name, column) for name, column in self.columns.items()}
        if loaded.n_filtered_out and self.label in ("followup", "stays"):
            self._report_selection_on_outcome()

    def _without_durations(self, header: str, column: Column) -> Column:
        if column.kind != "duration":
            return column
        if not (unit := self._protocol.time_unit):
            raise InputError(f"{self.label}.{header} holds durations, so the protocol needs a `time_unit`.")
        return Column(f"lm_duration({column.sql}, {literal(unit)})", "float")

    def _report_selection_on_outcome(self) -> None:
        outcomes = {self.shape.columns[name]: name for name in _OUTCOME_COLUMNS if name in self.shape.columns}
        for header in mentioned(outcomes, self._given.where or ""):
            severity, remedy = "warning", "Leaving subjects out by what happened to them biases every estimate."
            if outcomes[header] == "status":
                others = f"select count(*) from {self.relation} where {as_text(self.columns[header])} <> '1'"
                if self._engine.value(others):
                    continue
                severity, remedy = "error", "That drops the censored stays. mstate's long format needs no `where`."
            problem = "is an outcome, yet `where` selects on it"
            self.findings.append(Finding(severity, "selects_on_outcome", problem, remedy, self.label, header))

    def _series(self) -> list[dict[str, Column]]:
        """Our columns: once, or for each column of risks in a wide table."""
        shape = self.shape
        own = {ours: self.columns[theirs] for ours, theirs in shape.columns.items()}
        if self.label in ("followup", "stays") and "origin" in own and own["origin"].kind == "text":
            del own["origin"]  # An ordinary covariate of that name.
        return [
            own
            | {name: constant(value, shape.roles[name], f"{self.label}.wide.{name}") for name, value in values.items()}
            | {"risk": self.columns[header]}
            for header, values in shape.wide.items()
        ] or [own]

    def _risk(self, series: dict[str, Column]) -> str:
        points = getattr(self._given, "points", False)
        as_given = in_own_type(self.label, "risk", series["risk"])
        if not getattr(self._given, "percent", False) or points is True:
            return as_given
        model = as_text(series["model"]) if "model" in series else "'model'"
        share = f"lm_from_percent({as_number(series['risk'])})"
        return (
            f"case when list_contains({literal(points)}, {model}) then {as_given} else {share} end" if points else share
        )

    def typed(self, covariates: list[Covariate], ids_are_integers: bool, other_columns: list[str]) -> Typed:
        zone, every = self._given.timezone, self._series()
        selects = []
        for series in every:
            ids = series["subject_id"]
            selected = {name: in_own_type(self.label, name, series[name], zone) for name in every[0]}
            selected["subject_id"] = ids.sql if ids_are_integers else as_text(ids, is_id=True)
            selected |= {"risk": self._risk(series)} if "risk" in series else {}
            calendar_zone = self._protocol.timezone or zone
            selected |= {each.column: as_covariate(self.columns[each.header], calendar_zone) for each in covariates}
            listed = ", ".join(f"{sql} as {quoted(name)}" for name, sql in selected.items())
            selects.append(f"select {listed} from {self.relation}")
        # Each time column of `subjects` is read on its own, which on a cluster would be a scan of its own.
        is_cached = self.label == "subjects" and self._engine.has_executors
        relation = self._engine.define(self.label, " union all ".join(selects), keep=is_cached)
        relation = self._distinct(relation) if self._given.distinct else relation
        kinds = {name: column.kind for name, column in every[0].items()}
        if "risk" in kinds and (getattr(self._given, "percent", False) or len({s["risk"].kind for s in every}) > 1):
            kinds["risk"] = "float"
        headers = {name: name for name in kinds} | self.shape.columns
        return Typed(
            relation,
            kinds,
            headers,
            covariates,
            other_columns,
            self.source.files,
            self.source.data,
            self.source.names,
            self.source_kinds,
            self.source.checksum,
        )

    def _distinct(self, relation: str) -> str:
        once = self._engine.define(
            self.label, f"select distinct * from {relation}", keep=True, purpose="Its distinct rows."
        )
        if not self._engine.has_data:
            return once
        n_repeats = self._engine.value(f"select (select count(*) from {relation}) - (select count(*) from {once})")
        problem = "has repeated rows, which `distinct` counts once"
        self.findings.append(Finding("note", "distinct", problem, "", self.label, None, n_repeats))
        return once


def load_inputs(
    engine: Engine,
    protocol: Protocol,
    wanted: list[str] | None,
    findings: list[Finding],
    sources: Mapping[str, Source] | None = None,
) -> dict[str, Typed]:
    """wanted: the covariates in use, or None for all. Those that no input has are left to the caller."""
    inputs = {
        label: _Input(engine, protocol, label, wanted or [], (sources or {}).get(label)) for label in protocol.inputs
    }
    resolved = {label: each.shape for label, each in inputs.items()}
    findings += [finding for shape in resolved.values() for finding in shape.findings]
    refuse_errors(findings)
    offered = owners.on_offer(protocol, resolved)
    holders = owners.holders(protocol, resolved, offered, wanted)
    quantities = {*protocol.bands, *protocol.censoring.covariates, protocol.censoring.column}
    for label, each in inputs.items():
        each.load(
            {
                headers[label]: "quantity" if name in quantities else "any"
                for name, headers in holders.items()
                if label in headers
            }
        )
    if isinstance(engine, PullingEngine):
        engine.connections.close()
    ids_are_integers = all(each.columns[each.shape.columns["subject_id"]].kind == "integer" for each in inputs.values())

    typed = {}
    for label, each in inputs.items():
        covariates = [
            Covariate(
                name, label, f"{COVARIATE_PREFIXES[label]}{number}", each.columns[headers[label]].kind, headers[label]
            )
            for number, (name, headers) in enumerate(holders.items())
            if next(iter(headers)) == label
        ]
        typed[label] = each.typed(covariates, ids_are_integers, list(offered[label]))
        findings += each.findings
    for name, headers in holders.items() if engine.has_data else ():
        first, *others = (_values(inputs[label], header) for label, header in headers.items())
        for label, other in zip(list(headers)[1:], others, strict=True):
            findings += _disagreement(engine, name, {next(iter(headers)): first, label: other})
    refuse_errors(findings)
    if protocol.target.eligible and not engine.is_local and engine.name != "duckdb":
        from lmduck.inputs.portable import refuse_unportable

        kinds = {covariate.name: covariate.kind for each in typed.values() for covariate in each.covariates}
        refuse_unportable(protocol.target.eligible, kinds, engine.name)
    return typed


def _values(given: _Input, header: str) -> str:
    ids, column = given.columns[given.shape.columns["subject_id"]], given.columns[header]
    value = as_text(Column(as_covariate(column), "float" if column.kind in FLOATS else column.kind))
    return f"(select distinct {as_text(ids, is_id=True)} as id, {value} as value from {given.relation})"


def _disagreement(engine: Engine, name: str, values: dict[str, str]) -> list[Finding]:
    """A subject's covariate may be repeated in other inputs, as long as it is the same there."""
    first, other = values.values()
    (found,) = engine.rows(
        "select count(*) as n, min('subject ' || one.id || ': ' || lm_show(one.value) || ' and ' || other.value) "
        f"as example from {first} as one inner join {other} as other on other.id = one.id "
        "where other.value is not null and other.value is distinct from one.value"
    )
    problem = f"is supplied by both {' and '.join(values)}, which disagree"
    remedy = "Give the one that you mean a name of its own with `columns`."
    return (
        [Finding("error", "two_sources", problem, remedy, "covariate", name, found["n"], found["example"])]
        if found["n"]
        else []
    )
