"""The metrics that are formulas of weighted sums. SQL holds the formulas; this asks it for values and gradients."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from lmduck.analysis.plan import Plan
from lmduck.analysis.sample import Sample
from lmduck.engines.calculator import calculate_numbers
from lmduck.numeric.arrays import Floats, ratio
from lmduck.numeric.terms import CONFUSION, MEANS, Term

_NUDGE = 1e-5


@dataclass(frozen=True)
class Formula:
    """Wanted metrics that share their sums."""

    threshold: float | None
    places: dict[str, int]

    @property
    def terms(self) -> dict[str, Term]:
        return MEANS if self.threshold is None else CONFUSION

    @property
    def needed(self) -> list[str]:
        """The sums that the wanted metrics read."""
        reads = _reads(self.threshold is None)
        return [name for name in self.terms if reads[name] & self.places.keys()]

    def evaluate(self, sums: Floats) -> Floats:
        """From sums along the last axis, to metrics along it."""
        metrics = evaluate(self.places, sums.reshape(-1, sums.shape[-1]), self.threshold)
        return np.stack([metrics[name] for name in self.places], axis=-1).reshape(*sums.shape[:-1], -1)

    def with_gradient(self, sums: Floats) -> tuple[Floats, Floats]:
        """Metrics, and their central differences with the sums on the last axis."""
        nudges = np.eye(sums.shape[-1]) * _NUDGE
        values = self.evaluate(sums[..., None, :] * (1 + np.concatenate([nudges[:1] * 0, nudges, -nudges])))
        up, down = np.split(values[..., 1:, :], 2, axis=-2)
        # Nobody contributes to a sum of 0, so its slope does not matter.
        gradient = ratio(up - down, 2 * _NUDGE * sums[..., None], 0)
        return values[..., 0, :], np.nan_to_num(gradient).swapaxes(-1, -2)


def evaluate(metrics: Iterable[str], sums: Floats, threshold: float | Floats | None) -> dict[str, Floats]:
    columns = dict(zip(MEANS if threshold is None else CONFUSION, np.ascontiguousarray(sums.T), strict=True))
    columns["sample"] = np.arange(len(sums))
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
    every = [Formula(None, plan.places("means")), *(Formula(c, plan.places("threshold", c)) for c in plan.thresholds)]
    return [formula for formula in every if formula.places]


def weighted_rows(samples: list[Sample], weights: list[Floats], with_units: bool = False) -> pa.Table:
    """Rows for sql/41_sums.sql. `sample` counts through the models of each sample in turn."""
    batches: list[pa.RecordBatch] = []
    # DuckDB groups by a one-byte key without hashing.
    numbering = np.int8 if len(samples) * len(samples[0].risks) < 128 else np.int32
    for sample, weight in zip(samples, weights, strict=True):
        units = (
            {"unit": np.arange(sample.n, dtype=np.int32) if sample.unit is None else sample.unit} if with_units else {}
        )
        for risk in sample.risks.values():
            number = np.full(sample.n, len(batches), numbering)
            batches.append(
                pa.record_batch({"sample": number, "outcome": sample.outcome, "risk": risk, "weight": weight, **units})
            )
    return pa.Table.from_batches(batches)


def weighted_sums(plan: Plan, samples: list[Sample], weights: list[Floats], wanted: list[Formula]) -> list[Floats]:
    """For each formula, its sums by sample, model and term."""
    rows = weighted_rows(samples, weights)
    found: dict[float | None, Floats] = {}

    def summed(formula: Formula, macro: str, *thresholds: pa.Table) -> Floats:
        keys = ["sample", *["threshold"] * len(thresholds)]
        sums = calculate_numbers([*keys, *formula.needed], macro, rows, *thresholds)
        order = np.lexsort([sums[key] for key in keys])
        stacked = np.stack([sums.get(name, np.zeros(len(order))) for name in formula.terms], axis=-1)[order]
        return stacked.reshape(-1, len(samples), len(samples[0].risks), len(formula.terms))

    if wanted and wanted[0].threshold is None:
        (found[None],) = summed(wanted[0], "lm_sums")
    if thresholds := [formula.threshold for formula in wanted if formula.threshold is not None]:
        cutoffs, position = np.unique([plan.cutoff(threshold) for threshold in thresholds], return_inverse=True)
        sums = summed(wanted[-1], "lm_threshold_sums", pa.table({"threshold": cutoffs}))
        found |= dict(zip(thresholds, sums[position], strict=True))
    return [found[formula.threshold] for formula in wanted]
