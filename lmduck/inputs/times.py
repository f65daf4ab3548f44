"""Dates and timestamps as time elapsed since each subject's origin."""

from lmduck.engines.base import Engine
from lmduck.engines.macros import literal, quoted
from lmduck.findings import Finding, InputError
from lmduck.inputs.shapes import OPTIONAL, REQUIRED
from lmduck.inputs.typed import MOMENTS, Typed
from lmduck.protocol import Protocol

# Extracts often store a date as a timestamp at midnight. These columns are tested for that.
_OUTCOME_TIMES = (("followup", "time"), ("stays", "stop"), ("events", "time"))
# A spreadsheet's number for a day in 1982.
_EARLIEST_SERIAL = 30_000


class Timeline:
    def __init__(self, engine: Engine, protocol: Protocol, inputs: dict[str, Typed]) -> None:
        self._engine, self._unit, self._inputs = engine, protocol.time_unit, inputs
        self._times = {
            (label, name): kind
            for label, typed in inputs.items()
            for name, kind in typed.kinds.items()
            if (REQUIRED[label] | OPTIONAL[label]).get(name, "time") == "time"
        }
        self._moments = {key: kind for key, kind in self._times.items() if kind in MOMENTS}
        self._origin_input = next((label for label, typed in inputs.items() if "origin" in typed.kinds), None)
        if self._origin_input and inputs[self._origin_input].kinds["origin"] not in MOMENTS:
            raise InputError(
                f"{self._origin_input}.origin must be a date or timestamp, since times given as numbers already count "
                "from the origin. State `date_format` if it is one, or map the column to another name."
            )
        self._refuse_serial_dates()
        if not self._moments.keys() - {("subjects", "origin")}:
            self._moments = {}
            return

        example = self._header(next(key for key in self._moments if key[1] != "origin"))
        if not self._origin_input:
            raise InputError(
                f"{example} holds dates or timestamps, so `subjects` needs an `origin` to count them from."
            )
        if not self._unit:
            raise InputError(f"{example} holds dates or timestamps, so the protocol needs a `time_unit`.")
        self._moments[self._origin_input, "origin"] = inputs[self._origin_input].kinds["origin"]
        # An empty column's type means nothing.
        filled = {key: kind for key, kind in self._moments.items() if self._has_values(*key)}
        zoned = [key for key, kind in filled.items() if kind == "zoned"]
        if zoned and (naive := [key for key in filled if key not in zoned]):
            raise InputError(
                f"Naive and zoned times are mixed: {self._header(zoned[0])} has a time zone and "
                f"{self._header(naive[0])} has none. Give them all a zone, or none."
            )
        self._moments |= dict.fromkeys(
            self._moments.keys() - filled.keys(), self._moments[self._origin_input, "origin"]
        )
        for key, kind in filled.items():
            is_outcome = key in _OUTCOME_TIMES or key[1].startswith("exit_")
            if kind == "timestamp" and is_outcome and self._all_midnight(*key):
                self._moments[key] = kind if self._all_midnight(self._origin_input, "origin") else "date"

    def _header(self, key: tuple[str, str]) -> str:
        return f"{key[0]}.{self._inputs[key[0]].headers[key[1]]}"

    def _refuse_serial_dates(self) -> None:
        """Beside an origin, numbers are elapsed time. Those that only make sense as dates must not pass for that."""
        numeric = [key for key, kind in self._times.items() if kind not in MOMENTS] if self._origin_input else []
        for label, name in numeric:
            if self._has_values(label, name) and not self._any(label, f"{quoted(name)} < {_EARLIEST_SERIAL}"):
                raise InputError(
                    f"Every {self._header((label, name))} is over {_EARLIEST_SERIAL:,}, so it looks like a date saved "
                    "as a number. Save it as a date, state `date_format`, or use a larger `time_unit`."
                )

    def _any(self, label: str, condition: str) -> bool:
        return bool(
            self._engine.rows(f"select 1 as found from {self._inputs[label].relation} where {condition} limit 1")
        )

    def _has_values(self, label: str, name: str) -> bool:
        return self._any(label, f"{quoted(name)} is not null")

    def _all_midnight(self, label: str, name: str) -> bool:
        return not self._any(label, f"{quoted(name)} <> date_trunc('day', {quoted(name)})")

    @property
    def dates_among_timestamps(self) -> list[str]:
        """The columns whose time of day is unknown, if others have one."""
        if set(self._moments.values()) <= {"date"}:
            return []
        return [self._header(key) for key, kind in self._moments.items() if kind in ("date", "mixed")]

    def is_moment(self, label: str, name: str) -> bool:
        return (label, name) in self._moments

    def origins(self) -> str:
        assert self._origin_input
        distinct = "" if self._origin_input == "subjects" else "distinct"
        return self._engine.define(
            "origins", f"select {distinct} subject_id, origin from {self._inputs[self._origin_input].relation}"
        )

    def check(self) -> list[Finding]:
        """Each subject needs exactly one origin."""
        if not self._moments:
            return []
        (found,) = self._engine.rows(
            "select count(*) as n, min(cast(subject_id as varchar)) as example from "
            f"(select subject_id from {self.origins()} group by subject_id "
            "having count(origin) < count(*) or min(origin) <> max(origin)) as faulty"
        )
        problem, remedy = "is missing (null) or differs within a subject", "Give each subject one origin."
        finding = Finding(
            "error", "origin", problem, remedy, self._origin_input, "origin", found["n"], f"subject {found['example']}"
        )
        return [finding] if found["n"] else []

    def elapsed(self, label: str, end_of_day: bool) -> str:
        """The input with its times as numbers. They are null for a subject who has no origin."""
        typed = self._inputs[label]
        if not any(owner == label for owner, _ in self._moments):
            return typed.relation
        assert self._origin_input

        def moment(table: str, owner: str, name: str) -> str:
            column = f"{table}.{quoted(name)}"
            if not end_of_day or self._moments[owner, name] not in ("date", "mixed"):
                return column
            last_instant = f"{column} + interval '1' day - interval '1' microsecond"
            return f"case when {column} = date_trunc('day', {column}) then {last_instant} else {column} end"

        has_origin = label == self._origin_input
        origin = moment("given" if has_origin else "origins", self._origin_input, "origin")
        listed = [
            f"lm_elapsed({moment('given', label, name)}, {origin}, {literal(self._unit)}) as {quoted(name)}"
            if self.is_moment(label, name)
            else f"given.{quoted(name)}"
            for name in [*typed.kinds, *(covariate.column for covariate in typed.covariates)]
        ]
        join = "" if has_origin else f"left join {self.origins()} as origins on origins.subject_id = given.subject_id"
        return self._engine.define(label, f"select {', '.join(listed)} from {typed.relation} as given {join}")
