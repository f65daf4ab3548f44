"""What every step of building a cohort shares."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from lmduck.engines.base import Engine
from lmduck.engines.calculator import calculate_rows
from lmduck.engines.macros import call
from lmduck.findings import Finding, refuse_errors
from lmduck.inputs.names import normalised
from lmduck.inputs.times import Timeline
from lmduck.inputs.typed import Covariate, Typed
from lmduck.protocol import Protocol


@cache
def _rules() -> dict[str, dict[str, str]]:
    return {row["rule"]: row for row in calculate_rows("lm_rules")}


@dataclass
class Context:
    engine: Engine
    protocol: Protocol
    inputs: dict[str, Typed]
    timeline: Timeline
    findings: list[Finding]
    covariates: dict[str, Covariate]  # By normalised name.
    measured: dict[str, list[str]] = field(default_factory=dict)  # The spellings of each measurement in use.
    end_of_day: bool = False
    needs_sojourn: bool = False

    def covariate(self, name: str) -> Covariate:
        return self.covariates[normalised(name)]

    def columns_from(self, *inputs: str) -> list[str]:
        return [covariate.column for covariate in self.covariates.values() if covariate.input in inputs]

    def elapsed(self, label: str) -> str:
        return self.timeline.elapsed(label, self.end_of_day)

    def with_defaults(self, label: str, relation: str, **defaults: str) -> str:
        """Add the optional columns that an input lacks."""
        absent = "".join(
            f', {sql} as "{name}"' for name, sql in defaults.items() if name not in self.inputs[label].kinds
        )
        return self.engine.define(label, f"select *{absent} from {relation}") if absent else relation

    def check(self, macro: str, *arguments: Any) -> None:
        """Run one of the lm_check_* macros."""
        self.record(self.engine.rows(call(macro, *arguments)))

    def record(self, faults: list[dict[str, Any]]) -> None:
        unreadable = {(found.input, found.column) for found in self.findings if found.rule == "unreadable"}
        for fault in sorted(faults, key=lambda fault: (fault["rule"], fault["column_name"])):
            rule, label, column = _rules()[fault["rule"]], fault["input"], fault["column_name"]
            header = self.inputs[label].headers.get(column, column) if label in self.inputs else column
            finding = Finding(
                rule["severity"],
                fault["rule"],
                rule["problem"] + (f" (your column `{header}`)" if normalised(header) != normalised(column) else ""),
                rule["remedy"],
                label,
                column,
                fault["n"],
                fault["example"],
            )
            if finding not in self.findings and not (fault["rule"] == "empty" and (label, header) in unreadable):
                self.findings.append(finding)

    def stop_on_errors(self) -> None:
        refuse_errors(self.findings)

    def refuse_rows(self, relation: str, example: str, finding: Finding) -> None:
        """Record an error if a relation has any rows. For rules about columns that the protocol picks."""
        (found,) = self.engine.rows(f"select count(*) as n, min({example}) as example from {relation}")
        if found["n"]:
            self.findings.append(replace(finding, count=found["n"], example=found["example"]))


NO_TIME = "cast(null as double)"
NO_TEXT = "cast(null as varchar)"
SUBJECT = "'subject ' || lm_show(subject_id)"
