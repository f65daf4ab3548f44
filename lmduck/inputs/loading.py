"""The columns in use of one source, after its `where`, each with what it holds."""

from lmduck.engines.base import Engine
from lmduck.engines.macros import literal, quoted
from lmduck.findings import Finding, InputError
from lmduck.inputs.columns import Column, Role
from lmduck.inputs.kinds import FLOATS, MOMENTS, NUMBERS, kind_of
from lmduck.inputs.names import mentioned
from lmduck.inputs.queries import with_plain_names
from lmduck.inputs.query_text import one_statement
from lmduck.inputs.sources import Source
from lmduck.inputs.spelling import Speller
from lmduck.protocol import Input

# Beyond these, neighbouring whole numbers are one floating-point value.
_EXACT_UP_TO = {"float": 2**53, "float32": 2**24}
_EARLIEST_HL7 = 1800_01_01_0000


class Loaded:
    """percentages: the columns of risks on a scale of 0 to 100, whose values may or may not carry the sign."""

    def __init__(
        self, engine: Engine, source: Source, given: Input, label: str, roles: dict[str, Role], percentages: list[str]
    ) -> None:
        self._engine, self._given, self._label = engine, given, label
        where = given.where and one_statement(given.where, f"{label}.where")
        removed_at_source = source.filter_at_source(where) if where else None
        where = where if removed_at_source is None else None
        filtered_on = mentioned(source.names, where or "")
        # A row that `where` removes may hold anything, so the strict reading comes after it.
        first_reading: dict[str, Role] = {
            name: "any" if roles.get(name) == "any" else "quantity"
            for name in [*filtered_on, *roles]
            if where and roles.get(name) not in ("key", "label")
        }
        first_reading |= {name: "label" for name in percentages if name not in filtered_on}
        self.relation = source.load(roles | first_reading)
        self.findings = list(source.findings)
        if source.kinds is not None:
            # The tables are not at hand, so there is nothing to look at.
            if where:
                self._filter(where, source.names)
            self.columns = {name: Column(quoted(name), source.kinds.get(name, "unseen")) for name in roles}
            self.n_filtered_out = 0
            return
        schema = source.schema or engine.schema(self.relation)
        self.n_filtered_out = self._filter(where, schema.names) if where else removed_at_source or 0
        if given.where and engine.has_data:
            problem = "has rows that `where` leaves out"
            self.findings.append(Finding("note", "where", problem, "", label, None, self.n_filtered_out))
        self.columns = {
            name: Column(
                quoted(name), "mixed" if name in source.partly_dates else kind_of(schema.field(name).type, role)
            )
            for name, role in roles.items()
        }
        self.read_text({name: role for name, role in roles.items() if self._is_unread(name, role)}, percentages)
        for name, role in roles.items():
            kind = self.columns[name].kind
            if role in ("number", "time") and kind not in (*NUMBERS, "duration", *(MOMENTS if role == "time" else ())):
                hint = "Predictions at timestamps are `scores`." if kind in MOMENTS else ""
                raise InputError(f"{label}.{name} must hold numbers, not {schema.field(name).type}. {hint}".strip())
            if role == "key" and kind in FLOATS:
                problem, remedy = "holds long ids as floating-point numbers, which rounds them", "Save them as text."
                self._refuse(name, f"abs({{0}}) > {_EXACT_UP_TO[kind]} and {{0}} - {{0}} = 0", problem, remedy)
            if kind == "duration":
                problem, remedy = "holds durations in months or years, which have no fixed length", "Give days."
                self._refuse(name, "extract(year from {0}) <> 0 or extract(month from {0}) <> 0", problem, remedy)

    def _filter(self, predicate: str, names: list[str]) -> int:
        engine = self._engine
        everything = with_plain_names(engine, self.relation, names)
        # With no alias, Spark would read `where (flag)` as one.
        kept = f"select * from {everything} as given where (\n{predicate}\n)"
        self.relation = engine.define(self._label, kept, native=True)
        if not engine.has_data:
            return 0
        removed = engine.value(f"select (select count(*) from {everything}) - (select count(*) from {self.relation})")
        return int(removed)

    def _is_unread(self, name: str, role: Role) -> bool:
        if role == "time" and self.columns[name].kind == "integer" and (self._given.where or self._given.query):
            # A file's digits become a whole number before the user's SQL sees them, yet may be an HL7 time.
            first = self._engine.rows(
                f"select {quoted(name)} as t from {self.relation} where {quoted(name)} is not null limit 1"
            )
            return bool(first) and first[0]["t"] >= _EARLIEST_HL7
        return role in ("number", "time") and self.columns[name].kind == "text"

    def read_text(self, unread: dict[str, Role], percentages: list[str]) -> None:
        """Numbers and times that are still text."""
        engine = self._engine
        if not unread:
            return
        if not engine.is_local:
            raise InputError(
                f"{self._label}.{next(iter(unread))} is text. "
                f"On {engine.name}, cast it to a number or time in a `query`."
            )
        trimmed = ", ".join(
            f"nullif(trim(cast({quoted(name)} as varchar), {literal(' ' + '%' * (name in percentages))}), '') "
            f"as {quoted(name)}"
            for name in unread
        )
        self.relation = engine.define(self._label, f"select * replace ({trimmed}) from {self.relation}")
        speller = Speller(engine, self.relation, self._given, self._label)
        self.columns |= speller.read(unread)
        self.findings += speller.findings

    def _refuse(self, name: str, condition: str, problem: str, remedy: str) -> None:
        sql = self.columns[name].sql
        (found,) = self._engine.rows(
            f"select count(*) as n, min(cast({sql} as varchar)) as example from {self.relation} "
            f"where {condition.format(sql)}"
        )
        if found["n"]:
            self.findings.append(
                Finding("error", "unreadable", problem, remedy, self._label, name, found["n"], found["example"])
            )
