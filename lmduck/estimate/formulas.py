"""The metrics that are functions of IPCW sums. SQL holds the formulas; this asks it for values and gradients."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
import pyarrow as pa

from lmduck.catalogue import AtThreshold, OfMeans
from lmduck.engines.calculator import calculate_numbers
from lmduck.estimate.risk_set import RiskSet
from lmduck.numeric.arrays import Floats, Ints, ratio
from lmduck.numeric.parts import Parts
from lmduck.numeric.terms import CONFUSION, MEANS, Term
from lmduck.plan import Plan

T = TypeVar("T")

FORMULA_ESTIMATORS = (OfMeans, AtThreshold)
_RELATIVE_STEP = 1e-5


@dataclass(frozen=True)
class Formula:
    """Wanted metrics that share their sums."""

    threshold: float | None
    indices: dict[str, int]  # Of each metric among the quantities.

    @property
    def terms(self) -> dict[str, Term]:
        return MEANS if self.threshold is None else CONFUSION

    @property
    def needed(self) -> list[str]:
        """The sums that the wanted metrics read."""
        reads = _reads(self.threshold is None)
        return [name for name in self.terms if reads[name] & self.indices.keys()]

    def evaluate(self, sums: Floats) -> Floats:
        """From sums along the last axis, to metrics along it."""
        metrics = evaluate(self.indices, sums.reshape(-1, sums.shape[-1]), self.threshold)
        return np.stack([metrics[name] for name in self.indices], axis=-1).reshape(*sums.shape[:-1], -1)

    def with_gradient(self, sums: Floats) -> tuple[Floats, Floats]:
        """Metrics, and their gradients in the sums (last axis), by central differences."""
        steps = np.eye(sums.shape[-1]) * _RELATIVE_STEP
        values = self.evaluate(sums[..., None, :] * (1 + np.concatenate([steps[:1] * 0, steps, -steps])))
        up, down = np.split(values[..., 1:, :], 2, axis=-2)
        # Nobody contributes to a sum of 0, so its slope does not matter.
        gradient = ratio(up - down, 2 * _RELATIVE_STEP * sums[..., None], 0)
        return values[..., 0, :], np.nan_to_num(gradient).swapaxes(-1, -2)


def evaluate(metrics: Iterable[str], sums: Floats, threshold: float | Floats | None) -> dict[str, Floats]:
    columns = dict(zip(MEANS if threshold is None else CONFUSION, np.ascontiguousarray(sums.T), strict=True))
    columns["series"] = np.arange(len(sums))
    if threshold is None:
        return calculate_numbers(metrics, "lm_metrics", pa.table(columns))
    return calculate_numbers(
        metrics, "lm_threshold_metrics", pa.table(columns | {"threshold": np.zeros(len(sums)) + threshold})
    )


@cache
def _reads(of_means: bool) -> dict[str, set[str]]:
    """Which metrics read each sum, found by making it NaN."""
    terms = MEANS if of_means else CONFUSION
    metrics = evaluate(["*"], np.where(np.eye(len(terms)), np.nan, 1), None if of_means else 0.5)
    return {term: {name for name, values in metrics.items() if np.isnan(values[i])} for i, term in enumerate(terms)}


def formulas(plan: Plan) -> list[Formula]:
    every = [Formula(None, plan.indices(OfMeans)), *(Formula(c, plan.indices(AtThreshold, c)) for c in plan.thresholds)]
    return [formula for formula in every if formula.indices]


def over_rows(
    calculate: Callable[[pa.Table], T],
    risk_sets: list[RiskSet],
    weights: list[Parts[Floats]],
    **more: list[Parts[Ints]],
) -> Iterator[T]:
    """Pass the weighted rows of sql/51_sums.sql to a query: a part at a time, and small risk sets all at once.

    `series` numbers the models of each risk set in turn. more: further columns, for each series.
    """
    series = [
        (own, weight, risk) for own, weight in zip(risk_sets, weights, strict=True) for risk in own.risks.values()
    ]

    def rows(outcome: Ints, number: int, *others: np.ndarray) -> pa.Table:
        # DuckDB groups by a one-byte key without hashing.
        numbers = np.full(len(outcome), number, np.int8 if len(series) < 128 else np.int32)
        return pa.table([numbers, outcome, *others], ["series", "outcome", "risk", "weight", *more])

    tables = [
        own.outcome.map(rows, number, risk, weight, *(column[number] for column in more.values()))
        for number, (own, weight, risk) in enumerate(series)
    ]
    if small := [each.whole for each in tables if each.is_plain]:
        yield calculate(pa.concat_tables(small))
    for large in (each for each in tables if not each.is_plain):
        yield from large.map(calculate).each()


def _count_sampled(risk_sets: list[RiskSet], sums: Floats) -> None:
    """The sums that take no censoring weights still take sampling weights."""
    for risk_set, by_model in zip(risk_sets, sums, strict=True):
        for risk, own in zip(risk_set.risks.values(), by_model, strict=True):
            for i, term in enumerate(MEANS.values()):
                if not term.is_weighted:
                    own[i] = risk_set.sampled(risk_set.is_target.map(term.values, risk, 0)).sum()


def weighted_sums(
    plan: Plan, risk_sets: list[RiskSet], weights: list[Parts[Floats]], wanted: list[Formula]
) -> list[Floats]:
    """For each formula, its sums by risk set, model and term."""
    found: dict[float | None, Floats] = {}

    def summed(formula: Formula, macro: str, *cutoffs: Floats) -> Floats:
        thresholds, needed = [pa.table({"threshold": each}) for each in cutoffs], formula.needed
        columns = ["series", *["threshold"] * len(cutoffs), *needed]
        shape = len(cutoffs[0]) if cutoffs else 1, len(risk_sets), len(risk_sets[0].risks), len(formula.terms)
        totals = np.zeros((shape[0], shape[1] * shape[2], shape[3]))
        for sums in over_rows(lambda rows: calculate_numbers(columns, macro, rows, *thresholds), risk_sets, weights):
            place = np.searchsorted(cutoffs[0], sums["threshold"]) if cutoffs else 0
            for name in needed:
                totals[place, sums["series"].astype(np.intp), list(formula.terms).index(name)] += sums[name]
        return totals.reshape(shape)

    if wanted and wanted[0].threshold is None:
        (found[None],) = summed(wanted[0], "lm_sums")
        if risk_sets[0].sampling is not None:
            _count_sampled(risk_sets, found[None])
    if thresholds := [formula.threshold for formula in wanted if formula.threshold is not None]:
        cutoffs, position = np.unique([plan.cutoff(threshold) for threshold in thresholds], return_inverse=True)
        sums = summed(wanted[-1], "lm_threshold_sums", cutoffs)
        found |= dict(zip(thresholds, sums[position], strict=True))
    return [found[formula.threshold] for formula in wanted]
