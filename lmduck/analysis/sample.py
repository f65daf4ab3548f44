"""The evaluable subjects of one cell as arrays, with their censoring weights."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmduck import limits
from lmduck.analysis.plan import Plan, Subgroup
from lmduck.cohort.cells import Cell
from lmduck.findings import Finding, InputError
from lmduck.numeric.arrays import CENSORED, TARGET, Blocks, Floats, Ints, sort_order
from lmduck.numeric.censoring import CensoringModel, Supplied, Truncated
from lmduck.numeric.cox import Cox
from lmduck.numeric.kaplan_meier import KaplanMeier
from lmduck.numeric.ranks import Ranking
from lmduck.numeric.steps import find_steps


class Factor(NamedTuple):
    codes: Ints
    levels: list[str]


def factor(column: pa.ChunkedArray, levels: list[str] | None = None) -> Factor:
    levels = sorted(column.unique().to_pylist()) if levels is None else levels
    return Factor(pc.index_in(column, pa.array(levels, column.type)).to_numpy().astype(np.intp), levels)


@dataclass(frozen=True)
class Columns:
    """Fetched rows, with text as factors."""

    numbers: dict[str, Any]
    factors: dict[str, Factor]

    @classmethod
    def of(cls, plan: Plan, table: pa.Table) -> "Columns":
        known = {f"level_{i}": levels for i, levels in enumerate(plan.levels.values())}
        texts = [name for name in table.column_names if not pa.types.is_primitive(table[name].type)]
        numbers = {
            name: table[name].combine_chunks().to_numpy(zero_copy_only=False)
            for name in table.column_names
            if name not in texts
        }
        return cls(numbers, {name: factor(table[name], known.get(name)) for name in texts})

    def in_fixed_order(self) -> "Columns":
        """Engines return rows in any order, and sums would follow it in their last digits."""
        columns = [*self.numbers.values(), *(codes for codes, _ in self.factors.values())]
        key = sum(np.nan_to_num(values) * np.sqrt(i + np.pi) for i, values in enumerate(columns))
        return self.take(sort_order(np.asarray(key))[0])

    def take(self, rows: Ints) -> "Columns":
        return Columns(
            {name: values.take(rows) for name, values in self.numbers.items()},
            {name: Factor(codes.take(rows), levels) for name, (codes, levels) in self.factors.items()},
        )


class Sample:
    """If `fault` is set, there are no weights, and it says why. Its rows must be in block_order."""

    def __init__(self, plan: Plan, cell: Cell, subgroup: Subgroup, columns: Columns) -> None:
        self.plan, self.cell, self.subgroup, self.columns = plan, cell, subgroup, columns
        self.findings: list[Finding] = []
        self.fault: str | None = None
        self.outcome: Ints = columns.numbers["outcome"]
        self.n, self.blocks = len(self.outcome), Blocks.of(self.outcome)
        self.is_target, self.censored = self.outcome == TARGET, self.outcome == CENSORED
        self.risks: dict[int, Floats] = {model: columns.numbers[f"risk_{model}"] for model in cell.models}
        self.unit: Ints | None = columns.numbers.get("unit")
        self._rankings: dict[int, Ranking] = {}
        self.cox: Cox | None = None

        stratum, strata = self._strata()
        self.steps = find_steps(columns.numbers["elapsed"], self.blocks, cell.horizon, cell.tolerance, stratum)
        self.kaplan_meier = KaplanMeier(self.steps)
        self.censoring: CensoringModel = self.kaplan_meier
        if end := self.kaplan_meier.runs_out():
            where = f"in stratum {strata[end[0]]}, " if strata else ""
            self._fail(
                "followup_runs_out",
                "Follow-up runs out before the horizon",
                f"{where}at time {cell.landmark + end[1]:g}",
                "Choose a shorter horizon" + (", or coarser strata." if strata else "."),
            )
        elif plan.censoring.column:
            self.censoring = Supplied(columns.numbers["supplied"], self.censored)
        elif plan.censoring.covariates and self.censored.any():
            self._fit_cox()
        if plan.censoring.truncate and not self.fault:
            self.censoring = Truncated(self.censoring, plan.censoring.truncate)
        self.weights: Floats = np.zeros(self.n) if self.fault else self.censoring.weights

    def ranking(self, model: int) -> Ranking:
        ranking = self._rankings.get(model) or Ranking(self.risks[model][self.blocks.known], self.is_target)
        if self.plan.replicates or self.plan.wants_details:
            self._rankings[model] = ranking  # Otherwise it is needed once, and its memory is better reused.
        return ranking

    def report(
        self, severity: str, rule: str, problem: str, example: str | None, remedy: str, model: int | None = None
    ) -> None:
        keys = self.plan.keys(self.cell, self.subgroup, model)
        self.findings.append(Finding(severity, rule, problem, remedy, example=example, **keys))

    def _fail(self, rule: str, problem: str, example: str, remedy: str) -> None:
        # The specifics go in parentheses, where the report can find and hide them.
        self.fault = f"{problem} ({example}). {remedy}"
        self.report("warning", rule, f"{problem}, so the weighted metrics are null", example, remedy)

    def _strata(self) -> tuple[Ints | None, list[str]]:
        stratum, labels = None, [""]
        for i, name in enumerate(self.plan.censoring.strata):
            codes, levels = self.columns.factors[f"term_{i}"]
            combined = codes if stratum is None else stratum * len(levels) + codes
            remedy = "Use coarser `strata`, or a Cox model for numeric covariates."
            limits.require_at_most(limits.STRATA, len(levels), "censoring strata", remedy)
            is_present = np.bincount(combined) > 0
            present = np.flatnonzero(is_present)
            limits.require_at_most(limits.STRATA, len(present), "censoring strata", remedy)
            stratum = (np.cumsum(is_present) - 1).take(combined)
            labels = [
                f"{labels[code // len(levels)]} {name} = {levels[code % len(levels)]}".strip()
                for code in present.tolist()
            ]
        return stratum, [] if stratum is None else labels

    def _cox_terms(self) -> tuple[list[str], Floats]:
        names, rows = [], []
        for i, name in enumerate(self.plan.censoring.covariates):
            if f"term_{i}" in self.columns.numbers:
                names.append(name)
                rows.append(self.columns.numbers[f"term_{i}"])
                continue
            codes, levels = self.columns.factors[f"term_{i}"]
            if sum(level.replace(".", "", 1).lstrip("-").isdigit() for level in levels) > 10 and any(
                "." in level for level in levels
            ):
                raise InputError(
                    f"The Cox covariate `{name}` is text but looks numeric. Correct its stray values, or cast it."
                )
            sizes = np.bincount(codes)
            # A lone level stays, to be reported as constant.
            present = [code for code in np.flatnonzero(sizes) if code != sizes.argmax()] or [sizes.argmax()]
            limits.require_at_most(
                limits.COX_TERMS, len(names) + len(present), "terms in the Cox model", f"Group the levels of `{name}`."
            )
            names += [name] * len(present)
            rows += [codes == code for code in present]
        return names, np.array(rows, float)

    def _fit_cox(self) -> None:
        names, design = self._cox_terms()
        cox = Cox(self.steps, design, self.plan.censoring.balance)

        def listed(chosen: Any) -> str:
            return ", ".join(dict.fromkeys(name for name, is_chosen in zip(names, chosen, strict=True) if is_chosen))

        for rule, chosen in (("constant", cox.constant), ("collinear", cox.collinear)):
            if chosen.any():
                problem = f"A covariate of the censoring model is {rule} ({listed(chosen)})"
                self.report("note", f"cox_{rule}", problem, None, "The weights are the same without it.")
        if not cox.settled:
            remedy = "Leave that covariate out, or use bands of it."
            return self._fail(
                "cox_unsettled", "A covariate fixes the order of censoring", listed(cox.diverging), remedy
            )
        if cox.diverging.any():
            problem = f"A coefficient of the censoring model diverges ({listed(cox.diverging)})"
            remedy = "Some subjects are never, or always, the ones censored. The weights are those of the limit."
            self.report("warning", "cox_diverges", problem, None, remedy)
        self.cox = self.censoring = cox
        if not cox.is_balanced(mean_weight := float(cox.weights.mean())):
            self._fail(
                "unbalanced_weights",
                "The weights are unbalanced: some subjects had no real chance of being followed",
                f"they sum to {mean_weight:.3g} n",
                "Shorten the horizon, drop the covariate that fixes censoring, or widen `balance`.",
            )
        return None
