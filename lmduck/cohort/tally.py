"""Codes a cohort's scored rows once and keeps them, checks what only they can show, and counts the flow."""

import pyarrow as pa

from lmduck import limits
from lmduck.cohort.coding import ELIGIBLE_FROM, EVALUABLE, Cohort
from lmduck.cohort.context import SUBJECT, Context
from lmduck.cohort.covariates import TOO_MANY_LEVELS, Grouping, level_sql
from lmduck.cohort.history import HISTORY_INPUTS
from lmduck.cohort.units import number_units, unit_key
from lmduck.engines.macros import call
from lmduck.findings import Finding, InputError
from lmduck.inputs.typed import NUMBERS
from lmduck.numeric.units import Units

# The most rows that one subgroup's flow can have in one cell.
_FLOW_LINES = 13


def _censoring_columns(context: Context) -> dict[str, str]:
    """SQL for what the censoring model reads: numbers as they are, and anything else as text."""
    stated, columns = context.protocol.censoring, {}
    for i, name in enumerate([*stated.strata, *stated.covariates]):
        covariate = context.covariate(name)
        if stated.covariates and covariate.kind not in (*NUMBERS, "text", "boolean"):
            raise InputError(f"The Cox covariate `{name}` is a date or time. Turn it into a number in a `query`.")
        is_number = stated.covariates and covariate.kind in NUMBERS
        columns[f"term_{i}"] = f"cast({covariate.column} as double)" if is_number else level_sql(covariate)
    if stated.column:
        if (supplied := context.covariate(stated.column)).kind not in NUMBERS:
            raise InputError(f"censoring.column `{stated.column}` must hold numbers.")
        columns["supplied"] = f"cast({supplied.column} as double)"
    return columns


class Tally:
    def __init__(self, cohort: Cohort) -> None:
        if not cohort.placed:
            raise InputError("The protocol needs `predictions` or `scores`.")
        self.cohort, self.context, self._placed = cohort, cohort.context, cohort.placed
        self._engine, protocol = cohort.context.engine, cohort.context.protocol
        # SQL, by name, for the columns that weighing a cell takes.
        self.weighing = {
            name: name for name in ("outcome", "elapsed", *(f"risk_{i}" for i in range(len(cohort.models))))
        }
        self.weighing |= _censoring_columns(self.context)
        self.units: Units | None = None
        scored = self._with_units(cohort.scored())
        others = [*(f"level_{i}" for i in range(1, len(cohort.groupings))), *(["unit"] if self.units else [])]
        self.fetched_columns = ["cell", *self.weighing, *others]

        required = [*protocol.censoring.covariates, *filter(None, [protocol.uncertainty.cluster])]
        listed = [
            "status, cast(cell as smallint) as cell",
            *(f"{sql} as {name}" for name, sql in self.weighing.items()),
            *others,
            *(["subject_id"] if required or protocol.censoring.column else []),
            *(f"{self.context.covariate(name).column} is null as lacks_{i}" for i, name in enumerate(required)),
        ]
        self.kept = self._engine.define("scored", f"select {', '.join(listed)} from {scored}", keep=True)
        self._check(required)
        self._report_unused()

        census = cohort.census_for_counting()
        self.flows = [self._flow(i, grouping, census) for i, grouping in enumerate(cohort.groupings)]
        self.levels = {"all": ["all"]} | {
            grouping.name: grouping.sorted_levels(
                set(flow.filter(flow["status"].to_numpy() >= ELIGIBLE_FROM)["level"].to_pylist())
            )
            for grouping, flow in zip(cohort.groupings[1:], self.flows[1:], strict=True)
        }
        n_cells = len(cohort.cells) * sum(map(len, self.levels.values()))
        limits.require_at_most(limits.CELLS, n_cells, "cells", "Use fewer landmarks, horizons or subgroups in one run.")

    def _with_units(self, scored: str) -> str:
        context, stated = self.context, self.context.protocol.uncertainty
        if not (stated.cluster or stated.strata or stated.across_landmarks or stated.method == "bootstrap"):
            return scored
        read = [context.covariate(name) for name in [stated.cluster, *stated.strata] if name]
        is_fixed = all(covariate.input in HISTORY_INPUTS for covariate in read)
        numbered, self.units = number_units(context, self.cohort.fates.relation if is_fixed else self.cohort.census())
        return f"{scored} left join {numbered} on unit_key = {unit_key(context)}"

    def _flow(self, position: int, grouping: Grouping, census: str) -> pa.Table:
        def tallied(rows: str, n_alike: str) -> str:
            level = f"level_{position}" if position else grouping.sql
            listed = f"cell, status, outcome, {level} as level, {n_alike} as n_alike"
            return self._engine.step("lm_tally", self._engine.define("levels", f"select {listed} from {rows}"))

        most = len(self.cohort.cells) * _FLOW_LINES * (limits.LEVELS + 1)
        flow = self._engine.fetch(
            f"{call('lm_flow', tallied(census, 'n_alike'), tallied(self.kept, '1'))} limit {most}"
        )
        limits.require_at_most(
            limits.LEVELS, len(flow["level"].unique()), f"levels of `{grouping.name}`", TOO_MANY_LEVELS
        )
        return flow

    def _check(self, required: list[str]) -> None:
        context = self.context
        problem = "is missing for evaluable subjects"
        remedy = "Fill it in, code missing as a level of its own, or leave those subjects out with `eligible`."
        for i, name in enumerate(required):
            finding = Finding("error", "missing_covariate", problem, remedy, context.covariate(name).input, name)
            context.refuse_rows(f"{self.kept} where status = {EVALUABLE} and lacks_{i}", SUBJECT, finding)
        if column := context.protocol.censoring.column:
            context.check("lm_check_supplied", self.kept, column)
        if "predictions" in context.inputs and "sojourn" in context.inputs["predictions"].kinds:
            listed = "subject_id, landmark, horizon, stated_sojourn"
            stated = self._engine.define("stated", f"select {listed} from {self._placed.long}")
            context.check("lm_check_sojourn", self.cohort.standing(self.cohort.with_stays(stated)))

    def _report_unused(self) -> None:
        context, label, stays = self.context, self._placed.label, self.cohort.fates.relation
        (found,) = self._engine.rows(f"select count(*) as n, count(outcome) as n_eligible from {self.kept}")
        if not found["n"]:
            context.check("lm_check_match", self._placed.long, stays, label)
        elif label == "predictions" and found["n"] < self._placed.n_rows:
            context.check("lm_check_known", self._placed.long, stays, label)
        if n_unused := found["n"] - found["n_eligible"]:
            problem, target = "has risks for subjects who are not eligible at that landmark", self.cohort.target.label
            context.findings.append(
                Finding("note", "ineligible", problem, "They are not used.", label, None, n_unused, target=target)
            )
