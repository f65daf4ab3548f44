"""The evaluable rows of a cell, or of one subgroup in it, with their IPCW weights."""

from typing import Any

import numpy as np

from lmduck.catalogue import AveragePrecision
from lmduck.estimate.columns import Columns, Factor
from lmduck.estimate.courses import Courses, follow
from lmduck.estimate.design import cox_design, strata_of
from lmduck.findings import Finding
from lmduck.numeric.arrays import CENSORED, TARGET, Blocks, Floats, Ints
from lmduck.numeric.bands import landmark_bands
from lmduck.numeric.censoring import CensoringModel, Fitted, Sampled, Supplied, Truncated
from lmduck.numeric.cox import Cox
from lmduck.numeric.kaplan_meier import KaplanMeier
from lmduck.numeric.parts import Parts
from lmduck.numeric.ranks import Ranking
from lmduck.numeric.spells import Spells
from lmduck.numeric.steps import find_steps
from lmduck.plan import Cell, Plan, Subgroup


class RiskSet:
    """Fits the censoring model to rows in block_order. If that fails, all weights are 0 and `fault` says why."""

    def __init__(self, plan: Plan, cell: Cell, subgroup: Subgroup, columns: Columns) -> None:
        self.plan, self.cell, self.subgroup, self.columns = plan, cell, subgroup, columns
        self.findings: list[Finding] = []
        self.fault: str | None = None
        self.outcome: Parts[Ints] = columns["outcome"]
        self.blocks = self.outcome.map(Blocks.of).kept()
        self.n_event_free, self.n_known, self.n = map(int, self.blocks.total())
        self.known: Parts[slice] = self.blocks.map(lambda own: own.known)
        self.is_target, self.censored = self.outcome == TARGET, self.outcome == CENSORED
        self.risks: dict[int, Parts[Floats]] = {model: columns[f"risk_{model}"] for model in cell.models}
        self.unit: Parts[Ints] | None = columns.arrays.get("unit", columns.get("member"))
        self.sampling: Parts[Floats] | None = columns.get("sampling")
        self._rankings: dict[int, Ranking] = {}
        # Without sampling weights. None after a fault, unless they are unbalanced and so explain it.
        self.ipcw: Parts[Floats] | None = None
        self.cox: Cox | None = None
        self.truncated: Truncated | None = None

        self._fit_censoring()
        stated = plan.censoring
        self.censoring: CensoringModel = Supplied(columns["supplied"], self.censored) if stated.column else self.fitted
        if self.fault:
            self.weights: Parts[Floats] = self.outcome * 0.0
            return
        if stated.truncate:
            self.censoring = self.truncated = Truncated(self.censoring, stated.truncate)
        self.ipcw = self.censoring.weights
        if self.sampling is not None:
            self.censoring = Sampled(self.censoring, self.sampling)
        self.weights = self.censoring.weights

    def _fit_censoring(self) -> None:
        plan, cell, columns, stated = self.plan, self.cell, self.columns, self.plan.censoring
        courses = follow(columns, cell, len(stated.strata) + len(stated.covariates))
        terms = {name: f"term_{i}" for i, name in enumerate(stated.strata)}
        fixed = {name: term for name, term in terms.items() if not (courses and term in courses.changing)}
        stratum, strata = strata_of({name: columns.factor(term) for name, term in fixed.items()})
        elapsed, band = columns["elapsed"], None
        if cell.landmark is None and self.n_known < self.n:
            band = landmark_bands(columns["landmark"], elapsed, self.blocks, cell.tolerance, stratum, self.sampling)
        if band is not None:
            # Follow-up then runs out in none of them.
            stratum = band if stratum is None else stratum * (int(band.max()) + 1) + band
        spells = Spells(*find_steps(elapsed, self.blocks, cell.horizon, cell.tolerance, stratum))
        # Within the strata that stay as they are. It says whether follow-up runs out, whatever the model.
        self.kaplan_meier = KaplanMeier(spells, self.sampling)
        self.fitted: Fitted = self.kaplan_meier
        if end := self.kaplan_meier.runs_out():
            where = f"in stratum {strata[end[0]]}, " if strata else ""
            self._fail(
                "followup_runs_out",
                "Follow-up runs out before the horizon",
                f"{where}at time {(cell.landmark or 0) + end[1]:g}" + " after the landmark" * plan.is_pooled,
                "Choose a shorter horizon" + (", or coarser strata." if strata else "."),
            )
        elif self.n_known < self.n and (courses or stated.covariates):
            self._fit_further(self._followed(courses, terms, band) if courses else spells, courses)

    def sampled(self, values: Parts[Any]) -> Parts[Floats]:
        """Each subject's value times their sampling weight."""
        return values.map(np.asarray, float) if self.sampling is None else values.map(np.multiply, self.sampling)

    @property
    def counts(self) -> Parts[Floats]:
        """How often each subject counts: once, or as their sampling weight says."""
        ones = self.outcome.map(lambda own: np.broadcast_to(1.0, len(own)))
        return ones if self.sampling is None else self.sampling

    def ranking(self, model: int) -> Ranking:
        ranking = self._rankings.get(model) or Ranking(self.risks[model], self.is_target)
        if self.plan.replicates or self.plan.wants_details or self.plan.indices(AveragePrecision):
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

    def _followed(self, courses: Courses, strata: dict[str, str], band: Parts[Ints] | None) -> Spells:
        variables = {name: courses.terms.factor(term) for name, term in strata.items()}
        for name, codes in ((" state", courses.state), (" band", None if band is None else courses.of_spells(band))):
            if codes is not None:
                variables[name] = Factor(codes, [""] * (int(codes.max()) + 1))
        return courses.spells(self.columns["elapsed"], self.blocks, self.cell, strata_of(variables)[0])

    def _fit_further(self, spells: Spells, courses: Courses | None) -> None:
        stated = self.plan.censoring
        if stated.covariates:
            self._fit_cox(spells, courses.terms if courses else self.columns)
        else:
            self.fitted = KaplanMeier(spells, self.sampling, stated.balance)
        mean_weight = float(self.sampled(self.fitted.weights).sum() / self.counts.sum())
        if not (self.fault or self.fitted.is_balanced(mean_weight)):
            self.ipcw = self.fitted.weights
            cause = "drop the covariate that fixes censoring" if stated.covariates else "use coarser strata or states"
            self._fail(
                "unbalanced_weights",
                "The weights are unbalanced: some subjects had no real chance of being followed",
                f"they sum to {mean_weight:.3g} n",
                f"Shorten the horizon, {cause}, or widen `balance`.",
            )

    def _fit_cox(self, spells: Spells, terms: Columns) -> None:
        names, design = cox_design(terms, self.plan.censoring.covariates)
        cox = Cox(spells, design, self.sampling, self.plan.censoring.balance)

        def listed(chosen: Any) -> str:
            return ", ".join(dict.fromkeys(name for name, is_chosen in zip(names, chosen, strict=True) if is_chosen))

        for rule, chosen in (("constant", cox.constant), ("collinear", cox.collinear)):
            if chosen.any():
                problem = f"A covariate of the censoring model is {rule} ({listed(chosen)})"
                self.report("note", f"cox_{rule}", problem, None, "The weights are the same without it.")
        if not cox.converged:
            remedy = "Leave that covariate out, or use bands of it."
            return self._fail(
                "cox_unsettled", "A covariate fixes the order of censoring", listed(cox.diverging), remedy
            )
        if cox.diverging.any():
            problem = f"A coefficient of the censoring model diverges ({listed(cox.diverging)})"
            remedy = "Some subjects are never, or always, the ones censored. The weights are those of the limit."
            self.report("warning", "cox_diverges", problem, None, remedy)
        self.cox = self.fitted = cox
        return None
