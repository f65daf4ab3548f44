"""One target's cohort: each subject's status and outcome in each cell."""

from functools import cached_property

import pyarrow as pa

from lmduck import limits
from lmduck.cohort import logs
from lmduck.cohort.cells import Cell, define_cells, stated_grid
from lmduck.cohort.context import SUBJECT, Context
from lmduck.cohort.covariates import TOO_MANY_LEVELS, WHOLE, grouping, level_sql, names_in_flow, names_in_use, rule_with
from lmduck.cohort.history import HISTORY_INPUTS, History
from lmduck.cohort.risks import Risks
from lmduck.cohort.targets import Target
from lmduck.cohort.units import number_units, unit_key
from lmduck.engines.calculator import calculate
from lmduck.engines.macros import call
from lmduck.findings import Finding, InputError
from lmduck.inputs.typed import NUMBERS
from lmduck.numeric.units import Units

# Status codes of sql/00_terms.sql.
ELIGIBLE_FROM, EVALUABLE = 10, 13


class Cohort:
    def __init__(self, context: Context, history: History, risks: Risks | None, target: Target) -> None:
        self.context, self.target, self._history = context, target, history
        self._engine, self._protocol = context.engine, context.protocol
        self._by_stay = history.fates(target)
        self._fates, clocks = self._by_stay.relation, self._by_stay.clocks
        self._risks_label = risks.label if risks else ""
        self._placed = risks.place(target, clocks) if risks else None
        if self._placed:
            self.cells, self.models = self._placed.cells, self._placed.models
        else:
            self.cells, self.models = [Cell(i, *pair) for i, pair in enumerate(stated_grid(self._protocol))], []
        self._grid = define_cells(self._engine, [(cell.landmark, cell.horizon) for cell in self.cells])
        last_landmark = max(cell.landmark for cell in self.cells)
        self._measured = (
            logs.measurements_at_landmarks(context, self._grid, last_landmark, clocks) if context.measured else None
        )
        self.groupings = [WHOLE, *(grouping(context, name) for name in self._protocol.by)]
        self.units: Units | None = None

    def _coded(self, pairs: str, unscored: bool = False) -> str:
        """Status, outcome and subgroups for stays paired with cells."""
        context, engine = self.context, self._engine
        cohort = engine.step("lm_cohort", pairs, self._history.one_stay)
        joins = [self._measured] if self._measured else []
        read = map(context.covariate, names_in_use(self._protocol) if unscored else [])
        if self._placed and (columns := list({each.column: None for each in read if each.input == self._risks_label})):
            joins.append(f"(select subject_id, cell, {', '.join(columns)} from {self._placed.wide}) as given")
        required = self._protocol.measurements.required if self._protocol.measurements else []
        listed = [
            f"{rule_with(self._protocol.target.eligible, lambda name: context.covariate(name).column)} as meets_rule",
            f"{' and '.join(f'{context.covariate(name).column} is not null' for name in required) or 'true'} as "
            "has_history",
            *(["false as is_scored, false as is_stale"] if unscored else []),
            *(f"{each.sql} as level_{i}" for i, each in enumerate(self.groupings)),
        ]
        joined = "".join(f" left join {relation} using (subject_id, cell)" for relation in joins)
        flagged = engine.define("flagged", f"select *, {', '.join(listed)} from {cohort}{joined}")
        eligible = engine.step("lm_eligibility", flagged, *(self._protocol.target.sojourn or (None, None)))
        return engine.step("lm_outcomes", eligible, self._fates, self.target.kind)

    @cached_property
    def _all_pairs(self) -> str:
        return self._engine.define("pairs", f"select * from {self._fates} cross join {self._grid}")

    @cached_property
    def census(self) -> str:
        """Every subject in every cell, with predictions set aside."""
        return self._coded(self._all_pairs, unscored=True)

    @cached_property
    def everyone(self) -> str:
        """Every subject in every cell, with their predictions if they have any. Slower than census and scored."""
        if not self._placed:
            return self.census
        on = "subject_id, cell, landmark, horizon"
        return self._coded(
            self._engine.define("pairs", f"select * from {self._all_pairs} left join {self._placed.wide} using ({on})")
        )

    def _with_stays(self, predictions: str) -> str:
        return self._engine.define("pairs", f"select * from {predictions} inner join {self._fates} using (subject_id)")

    @cached_property
    def scored(self) -> str:
        """Every subject in every cell for which they have a prediction."""
        assert self._placed
        return self._coded(self._with_stays(self._placed.wide))

    @cached_property
    def censoring_columns(self) -> dict[str, str]:
        """SQL for what the censoring model reads: numbers as they are, and anything else as text."""
        stated, columns = self._protocol.censoring, {}
        for i, name in enumerate([*stated.strata, *stated.covariates]):
            covariate = self.context.covariate(name)
            if stated.covariates and covariate.kind not in (*NUMBERS, "text", "boolean"):
                raise InputError(f"The Cox covariate `{name}` is a date or time. Turn it into a number in a `query`.")
            is_number = stated.covariates and covariate.kind in NUMBERS
            columns[f"term_{i}"] = f"cast({covariate.column} as double)" if is_number else level_sql(covariate)
        if stated.column:
            if (supplied := self.context.covariate(stated.column)).kind not in NUMBERS:
                raise InputError(f"censoring.column `{stated.column}` must hold numbers.")
            columns["supplied"] = f"cast({supplied.column} as double)"
        return columns

    @cached_property
    def fetched_columns(self) -> list[str]:
        """The columns of `kept` that finishing a cell takes."""
        return [
            *("cell", "outcome", "elapsed"),
            *(f"risk_{i}" for i in range(len(self.models))),
            *(f"level_{i}" for i in range(1, len(self.groupings))),
            *self.censoring_columns,
            *(["unit"] if self.units else []),
        ]

    def tally(self) -> None:
        """Code the scored rows once and keep them, check what only they can show, and count the flow."""
        engine, context, source = self._engine, self.context, self.scored
        stated = self._protocol.uncertainty
        if stated.cluster or (
            stated.method != "none" and (stated.method == "bootstrap" or stated.strata or stated.across_landmarks)
        ):
            is_fixed = all(
                context.covariate(name).input in HISTORY_INPUTS for name in [stated.cluster, *stated.strata] if name
            )
            numbered, self.units = number_units(context, self._fates if is_fixed else self.census)
            source += f" left join {numbered} on unit_key = {unit_key(context)}"
        complete = [*self._protocol.censoring.covariates, *([stated.cluster] if stated.cluster else [])]
        listed = [
            "status, cast(cell as smallint) as cell",
            *(f"{self.censoring_columns.get(name, name)} as {name}" for name in self.fetched_columns[1:]),
            *(["subject_id"] if complete or self._protocol.censoring.column else []),
            *(f"{context.covariate(name).column} is null as lacks_{i}" for i, name in enumerate(complete)),
        ]
        self.kept = engine.define("scored", f"select {', '.join(listed)} from {source}", keep=True)
        self._check_scored(complete)

        flows = []
        census_rows = self._census_for_counting()
        for i, each in enumerate(self.groupings):
            level = f"level_{i}" if i else each.sql
            census, scored = (
                engine.fetch(
                    call(
                        "lm_tally",
                        engine.define(
                            "levels", f"select cell, status, outcome, {level} as level, {n} as n_alike from {rows}"
                        ),
                    )
                )
                for rows, n in ((census_rows, "n_alike"), (self.kept, "1"))
            )
            limits.require_at_most(
                limits.LEVELS, len(census["level"].unique()), f"levels of `{each.name}`", TOO_MANY_LEVELS
            )
            flows.append(calculate("lm_flow", census, scored))
            if i == 0:
                self._report_unused(scored)
        self.flows: list[pa.Table] = flows
        self.levels = [
            each.sorted_levels(
                {row["level"] for row in flow.select(["level", "status"]).to_pylist() if row["status"] >= ELIGIBLE_FROM}
            )
            for each, flow in zip(self.groupings[1:], flows[1:], strict=True)
        ]
        self.levels.insert(0, ["all"])
        n_cells = len(self.cells) * sum(map(len, self.levels))
        limits.require_at_most(limits.CELLS, n_cells, "cells", "Use fewer landmarks, horizons or subgroups in one run.")

    def _census_for_counting(self) -> str:
        """Follow-up times repeat, so stays that are alike are coded once unless a subject's identity matters."""
        read = [self.context.covariate(name) for name in names_in_flow(self._protocol)]
        if (
            not self._history.one_stay
            or self._measured
            or any(covariate.input not in HISTORY_INPUTS for covariate in read)
        ):
            return self.census
        alike = self._by_stay.collapsed(list({covariate.column: None for covariate in read}))
        return self._coded(
            self._engine.define("pairs", f"select * from {alike} cross join {self._grid}"), unscored=True
        )

    def _check_scored(self, complete: list[str]) -> None:
        context, censoring = self.context, self._protocol.censoring
        assert self._placed
        for i, name in enumerate(complete):
            remedy = "Fill it in, code missing as a level of its own, or leave those subjects out with `eligible`."
            context.refuse_rows(
                f"{self.kept} where status = {EVALUABLE} and lacks_{i}",
                SUBJECT,
                Finding(
                    "error",
                    "missing_covariate",
                    "is missing for evaluable subjects",
                    remedy,
                    context.covariate(name).input,
                    name,
                ),
            )
        if censoring.column:
            context.check("lm_check_supplied", self.kept, censoring.column)
        if self._risks_label == "predictions" and "sojourn" in context.inputs["predictions"].kinds:
            stated = self._engine.define(
                "stated", f"select subject_id, landmark, horizon, stated_sojourn from {self._placed.long}"
            )
            context.check(
                "lm_check_sojourn", self._engine.step("lm_cohort", self._with_stays(stated), self._history.one_stay)
            )

    def _report_unused(self, scored: pa.Table) -> None:
        context, label, lines = self.context, self._risks_label, scored.to_pylist()
        assert self._placed
        if not lines:
            context.check("lm_check_match", self._placed.long, self._fates, label)
        elif label == "predictions" and sum(line["n"] for line in lines) < self._placed.n_rows:
            context.check("lm_check_known", self._placed.long, self._fates, label)
        if n_ineligible := sum(line["n"] for line in lines if line["status"] < ELIGIBLE_FROM):
            problem = "has risks for subjects who are not eligible at that landmark"
            context.findings.append(
                Finding(
                    "note",
                    "ineligible",
                    problem,
                    "They are not used.",
                    label,
                    None,
                    n_ineligible,
                    target=self.target.label,
                )
            )
