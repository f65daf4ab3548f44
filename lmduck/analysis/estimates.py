"""Each metric in one sample, with its influence-function covariance between models."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lmduck.analysis.formulas import Formula
from lmduck.analysis.plan import Plan
from lmduck.analysis.sample import Sample
from lmduck.findings import Finding
from lmduck.numeric.arrays import COMPETING, Floats, Ints, pieces
from lmduck.numeric.logistic import Recalibration
from lmduck.numeric.smooth import fit_curve
from lmduck.numeric.units import sum_within

# A variance this small beside the terms that cancelled to give it is rounding error.
CANCELLED = 1e-12
_FEW_ROWS = 8


@dataclass
class Estimates:
    """Everything that leaves a cell. Arrays run over all of the plan's models, then its quantities."""

    value: Floats
    covariance: Floats  # Model, model, quantity.
    buckets: Floats | None = None  # Influence values: see Plan.n_buckets.
    replicates: Floats | None = None
    fault: str | None = None
    notes: dict[tuple[int, int], str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    diagnostics: list[tuple[Any, ...]] = field(default_factory=list)

    @classmethod
    def empty(cls, plan: Plan, fault: str | None) -> "Estimates":
        shape = len(plan.models), len(plan.quantities)
        return cls(
            np.full(shape, np.nan),
            np.zeros((shape[0], *shape)),
            np.zeros((*shape, plan.n_buckets)) if plan.n_buckets else None,
            np.full((*shape, len(plan.replicates)), np.nan) if plan.replicates else None,
            fault,
        )


def by_unit(sample: Sample, influence: Floats) -> tuple[Ints | None, Floats]:
    """Influence values with one column per independent unit, and those units' numbers."""
    plan = sample.plan
    if plan.units and sample.unit is not None and (plan.uncertainty.cluster or plan.units.is_stratified):
        return plan.units.gather(sample.unit, influence)
    return sample.unit, influence


def products(rows: Floats) -> Floats:
    """rows @ rows.T. For a few rows, BLAS is slower than their dot products."""
    if len(rows) > _FEW_ROWS:
        return np.dot(rows, rows.T)
    upper = np.array(
        [[np.dot(one, other) if i <= j else 0 for j, other in enumerate(rows)] for i, one in enumerate(rows)]
    )
    return upper + np.triu(upper, 1).T


def _add_spread(sample: Sample, into: Estimates, influence: Floats, gradient: Floats, places: list[int]) -> None:
    """influence has one row per statistic. gradient runs over the cell's models, the metrics and those rows."""
    models = list(sample.risks)
    unit, influence = by_unit(sample, influence)
    moments = products(influence)
    covariance = np.einsum("aqr,bqr->abq", gradient @ moments, gradient)
    gross = np.einsum("aqr,aqr->aq", np.abs(gradient) @ np.abs(moments), np.abs(gradient))
    varies = np.einsum("aaq->aq", covariance) > CANCELLED * gross + 1e-26
    into.covariance[np.ix_(models, models, places)] = covariance * varies * varies[:, None]
    if into.buckets is not None and unit is not None:
        n_buckets = into.buckets.shape[-1]
        into.buckets[np.ix_(models, places)] = gradient @ sum_within(unit % n_buckets, influence, n_buckets)


def add_formula(sample: Sample, into: Estimates, formula: Formula, value: Floats, gradient: Floats) -> None:
    """value runs over the cell's models and the formula's metrics; gradient also over its sums."""
    places = list(formula.places.values())
    into.value[np.ix_(list(sample.risks), places)] = value
    if sample.plan.uncertainty.method != "influence":
        return
    names, cutoff = list(formula.terms), sample.plan.cutoff(formula.threshold or 0)
    rows: dict[tuple[str, int], int] = {}
    for name in formula.needed:
        for position in range(len(sample.risks) if formula.terms[name].depends_on_model else 1):
            rows[name, position] = len(rows)

    influence, slopes = np.empty((len(rows), sample.n)), np.zeros((*value.shape, len(rows)))
    risks = list(sample.risks.values())
    for (name, position), row in rows.items():
        term = formula.terms[name]
        n_counted = sample.blocks.n_known if term.is_weighted else sample.n
        for piece in pieces(n_counted):
            values = term.values(sample.is_target[piece], risks[position][piece], cutoff)
            np.multiply(values, sample.weights[piece] if term.is_weighted else 1, out=influence[row, piece])
        influence[row, n_counted:] = 0
        if term.is_weighted and not sample.fault:
            sample.censoring.to_influence(influence[row])
        served = position if term.depends_on_model else slice(None)
        slopes[served, :, row] = gradient[served, :, names.index(name)]
    _add_spread(sample, into, influence, slopes, places)


def _fitted(sample: Sample, into: Estimates, model: int) -> Iterator[tuple[int, float, Floats | None]]:
    """The place, value and residuals of each metric that is no formula of sums."""
    plan, weights, risk = sample.plan, sample.weights, sample.risks[model]
    if plan.places("rank") or plan.places("precision"):
        ranking = sample.ranking(model)
        for name, place in plan.places("rank").items():
            yield place, *ranking.auc(weights if name == "auc" else weights * (sample.outcome != COMPETING))
        for place in plan.places("precision").values():
            yield place, ranking.average_precision(weights), None
    if plan.is_points[model]:
        return
    logistic, smooth = plan.places("logistic"), plan.places("smooth")
    if logistic:
        known = sample.blocks.known
        recalibration = Recalibration(risk[known], sample.is_target[known])
        for name, place in logistic.items():
            value, residuals = recalibration.estimate(name, weights[known])
            yield place, value, np.append(residuals, np.zeros(sample.n - len(residuals)))
    if smooth and (curve := fit_curve(risk, sample.is_target, weights)):
        errors = curve.errors()
        yield from ((place, errors[name], None) for name, place in smooth.items())
    if (logistic or smooth) and (n_extreme := np.count_nonzero((risk == 0) | (risk == 1))):
        for place in (logistic | smooth).values():
            into.notes[model, place] = f"Risks of exactly 0 or 1 are left out ({n_extreme:,} subjects)."


def add_fitted(sample: Sample, into: Estimates) -> None:
    influence: dict[int, dict[int, Floats]] = {}
    for position, model in enumerate(sample.risks):
        for place, value, residuals in _fitted(sample, into, model):
            into.value[model, place] = value
            if residuals is not None and sample.plan.uncertainty.method == "influence":
                sample.censoring.to_influence(residuals)
                influence.setdefault(place, {})[position] = residuals
    for place, by_position in influence.items():
        rows = list(by_position.values())
        gradient = np.eye(len(sample.risks))[:, None, list(by_position)]
        _add_spread(sample, into, np.stack(rows) if len(rows) > 1 else rows[0][None], gradient, [place])
