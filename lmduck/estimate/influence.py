"""Covariances between models' estimates, by the infinitesimal jackknife.

A subject's influence value is the derivative of an estimate in that subject's multiplicity, through the censoring
model too. The covariance of two estimates is the sum, over independent units, of the products of those values.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from lmduck.estimate.finished import CANCELLED, Estimates
from lmduck.estimate.formulas import Formula
from lmduck.estimate.risk_set import RiskSet
from lmduck.numeric.arrays import Floats, Ints
from lmduck.numeric.parts import Parts, whole

_FEW_ROWS = 8

Rows = Floats | Sequence[Floats]  # One for each statistic, with a column for each independent unit.
ByUnit = tuple[Ints | None, Rows]  # With the numbers of those units, if they have any.


def gathers(risk_set: RiskSet) -> bool:
    """Whether rows must be gathered into their units."""
    plan = risk_set.plan
    return bool(plan.units and (plan.uncertainty.cluster or plan.units.is_stratified))


def by_unit(risk_set: RiskSet, influence: Iterable[Parts[Floats]]) -> Parts[ByUnit]:
    plan, unit = risk_set.plan, risk_set.unit
    if plan.units and unit is not None and gathers(risk_set):
        return whole(plan.units.gather(unit, influence))
    return risk_set.outcome.map(lambda _, own, *rows: (own, rows), unit, *influence)


def _products(rows: Rows) -> Floats:
    """rows @ rows.T. For a few rows, BLAS is slower than their dot products."""
    if len(rows) > _FEW_ROWS:
        return np.asarray(np.dot(stacked := np.asarray(rows), stacked.T))
    upper = np.array(
        [[np.dot(one, other) if i <= j else 0 for j, other in enumerate(rows)] for i, one in enumerate(rows)]
    )
    return upper + np.triu(upper, 1).T


def moments(influence: Parts[ByUnit], n_buckets: int = 0) -> tuple[Floats, Floats]:
    """The sums of products of the statistics' influence values, and their sums by bucket: see Plan.n_buckets."""

    def sums(own: ByUnit) -> tuple[Floats, Floats]:
        unit, rows = own
        if unit is None or not n_buckets:
            return _products(rows), np.zeros((len(rows), n_buckets))
        bucket = unit % n_buckets
        return _products(rows), np.array([np.bincount(bucket, row, n_buckets) for row in rows])

    products, buckets = influence.map(sums).total()
    return products, buckets


def add_covariance(
    risk_set: RiskSet, into: Estimates, influence: Iterable[Parts[Floats]], gradient: Floats, indices: list[int]
) -> None:
    """The delta method.

    influence lists the statistics. gradient runs over the cell's models, the metrics and those statistics.
    """
    add_unit_covariance(list(risk_set.risks), into, by_unit(risk_set, influence), gradient, indices)


def add_unit_covariance(
    models: list[int], into: Estimates, influence: Parts[ByUnit], gradient: Floats, indices: list[int]
) -> None:
    """The same, from influence values that are already gathered into units."""
    products, buckets = moments(influence, 0 if into.buckets is None else into.buckets.shape[-1])
    covariance = np.einsum("aqr,bqr->abq", gradient @ products, gradient)
    gross = np.einsum("aqr,aqr->aq", np.abs(gradient) @ np.abs(products), np.abs(gradient))
    varies = np.einsum("aaq->aq", covariance) > CANCELLED * gross + 1e-26
    into.covariance[np.ix_(models, models, indices)] = covariance * varies * varies[:, None]
    if into.buckets is not None:
        into.buckets[np.ix_(models, indices)] = gradient @ buckets


def add_formula(risk_set: RiskSet, into: Estimates, formula: Formula, value: Floats, gradient: Floats) -> None:
    """Store a formula's estimates, with covariances from the influence values of its sums.

    value runs over the cell's models and the formula's metrics; gradient also over its sums.
    """
    indices = list(formula.indices.values())
    into.value[np.ix_(list(risk_set.risks), indices)] = value
    if risk_set.plan.uncertainty.method != "influence":
        return
    names, cutoff = list(formula.terms), risk_set.plan.cutoff(formula.threshold or 0)
    rows: dict[tuple[str, int], int] = {}
    for name in formula.needed:
        for position in range(len(risk_set.risks) if formula.terms[name].depends_on_model else 1):
            rows[name, position] = len(rows)

    slopes, risks = np.zeros((*value.shape, len(rows))), list(risk_set.risks.values())
    for (name, position), row in rows.items():
        served = position if formula.terms[name].depends_on_model else slice(None)
        slopes[served, :, row] = gradient[served, :, names.index(name)]

    def influence(name: str, position: int) -> Parts[Floats]:
        term = formula.terms[name]
        values = risk_set.is_target.map(term.values, risks[position], cutoff)
        if not term.is_weighted:
            return risk_set.sampled(values)
        return risk_set.weights if risk_set.fault else risk_set.censoring.corrected(values * risk_set.weights)

    add_covariance(risk_set, into, (influence(*key) for key in rows), slopes, indices)
