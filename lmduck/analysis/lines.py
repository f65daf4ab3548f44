"""Estimates as lines that can be averaged and subtracted, and their intervals as table rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from lmduck.analysis import tables
from lmduck.analysis.estimates import CANCELLED
from lmduck.analysis.plan import Plan
from lmduck.catalogue import COUNTS, METRICS
from lmduck.numeric import intervals
from lmduck.numeric.arrays import Flags, Floats, ratio

_NO_VARIATION = "No interval: the estimate is at a boundary, or does not vary."
_ONE_OUTCOME = "No interval: there are no targets, or nothing but targets."
_BY_BOOTSTRAP = "An interval needs the bootstrap."
_PART_UNDEFINED = "Undefined, since one of its parts is."


@dataclass(frozen=True)
class Line:
    """One value for each of the plan's quantities: a model in a cell, or a combination of such lines."""

    keys: dict[str, Any]
    applies: Flags
    value: Floats
    variance: Floats  # By the influence function.
    draws: Floats | None  # Replicates, or influence values in buckets.
    has_one_outcome: bool = False
    fault: str | None = None
    notes: dict[int, str] | None = None
    counts: tuple[int, ...] | None = None


def combine(plan: Plan, parts: list[Line], shares: list[float], covariance: Floats, **keys: Any) -> Line:
    """A weighted sum of lines. covariance runs over quantities, then twice over the parts."""
    weights = np.array(shares)
    variance = covariance @ weights @ weights
    variance[variance <= CANCELLED * (np.abs(covariance) @ np.abs(weights) @ np.abs(weights))] = 0
    draws = None
    if parts[0].draws is not None and (plan.replicates or "reference" in keys):
        draws = np.tensordot(weights, [part.draws for part in parts], 1)
    return Line(
        parts[0].keys | keys,
        np.logical_and.reduce([part.applies for part in parts]),
        weights @ [part.value for part in parts],
        variance,
        draws,
        any(part.has_one_outcome for part in parts),
        _PART_UNDEFINED,
    )


def correlation_between(plan: Plan, lines: list[Line]) -> Floats:
    """For each quantity, between lines of different cells. They are independent if they share no unit."""
    identity = np.eye(len(lines))
    if not plan.n_buckets:
        return np.tile(identity, (len(plan.quantities), 1, 1))
    draws = np.stack([line.draws for line in lines if line.draws is not None], axis=1)
    moments = draws @ draws.swapaxes(1, 2)
    scale = np.sqrt(np.einsum("qii->qi", moments))
    return np.where(identity, 1, ratio(moments, scale[:, :, None] * scale[:, None], 0))


def covariance_between(lines: list[Line], correlation: Floats) -> Floats:
    se = np.sqrt(np.stack([line.variance for line in lines], axis=1))
    return correlation * se[:, :, None] * se[:, None]


@dataclass(frozen=True)
class Summary:
    """Arrays over lines and quantities."""

    value: Floats
    se: Floats
    lower: Floats
    upper: Floats
    p_value: Floats
    note: np.ndarray


def _limits(plan: Plan, value: Floats, margin: Floats, is_difference: bool) -> tuple[Floats, Floats]:
    low, high = (
        np.array([getattr(METRICS[name], end) for name, _ in plan.quantities], float) for end in ("low", "high")
    )
    if is_difference:
        return np.maximum(value - margin, low - high), np.minimum(value + margin, high - low)
    return intervals.wald(value, margin, low, high)


def summarise(plan: Plan, lines: list[Line], is_difference: bool) -> Summary:
    metrics, level = [METRICS[name] for name, _ in plan.quantities], plan.uncertainty.level
    value = np.stack([line.value for line in lines])
    note = np.full(value.shape, None, object)
    se, lower, upper, p_value = np.full((4, *value.shape), np.nan)
    if plan.replicates:
        figures = [intervals.percentile(line.draws, level) for line in lines if line.draws is not None]
        se, lower, upper, p_value, n_undefined = np.stack(figures, axis=1)
        note[~(upper - lower > 1e-12)] = _NO_VARIATION
        too_many = n_undefined > intervals.MOST_UNDEFINED * len(plan.replicates)
        note[too_many] = "No interval: too many replicates are undefined."
    elif plan.uncertainty.method == "influence":
        se = np.sqrt(np.stack([line.variance for line in lines]))
        lower, upper = _limits(plan, value, intervals.normal_quantile(level) * se, is_difference)
        p_value = intervals.normal_p_value(value, se) if is_difference else p_value
        note[~(upper > lower) | (se == 0)] = _NO_VARIATION
        note[:, [metric.on_request for metric in metrics]] = _BY_BOOTSTRAP
    if plan.uncertainty.method != "none":
        note[np.ix_([line.has_one_outcome for line in lines], [metric.needs_both_outcomes for metric in metrics])] = (
            _ONE_OUTCOME
        )
    for i, q in zip(*np.nonzero(np.isnan(value)), strict=True):
        note[i, q] = lines[i].fault or f"Undefined, since {metrics[q].undefined_when}."
    for figure in (se, lower, upper, p_value):
        figure[note.astype(bool)] = np.nan

    def add(i: int, q: int, text: str) -> None:
        note[i, q] = f"{note[i, q]} {text}" if note[i, q] else text

    if plan.replicates:
        for i, q in np.argwhere((n_undefined > 0) & ~np.isnan(value)).tolist():
            add(i, q, f"{n_undefined[i, q]:.0f} of {len(plan.replicates)} replicates are undefined.")
    for i, line in enumerate(lines):
        for q, text in (line.notes or {}).items():
            add(i, q, text)
    return Summary(value, se, lower, upper, p_value, note)


def _table(
    name: str, plan: Plan, lines: list[Line], shown: Flags, columns: dict[str, np.ndarray], counts: bool = False
) -> pa.Table:
    quantities = [*((count, None) for count in COUNTS if counts), *plan.quantities]
    line, quantity = np.nonzero(shown)
    labels = {
        "metric": pa.array([metric for metric, _ in quantities], pa.string()).take(quantity),
        "threshold": pa.array([threshold for _, threshold in quantities], pa.float64()).take(quantity),
    }
    return tables.from_blocks(
        name, [each.keys for each in lines], line, labels | {key: values[shown] for key, values in columns.items()}
    )


def as_table(name: str, plan: Plan, lines: list[Line]) -> pa.Table:
    if not lines:
        return tables.joined(name, [])
    summary = summarise(plan, lines, is_difference=name != "metrics")
    columns = {"estimate": summary.value} | {
        key: getattr(summary, key) for key in ("se", "lower", "upper", "p_value", "note")
    }
    shown = np.stack([line.applies for line in lines])
    if name == "metrics":
        counts = np.array([line.counts or [np.nan] * len(COUNTS) for line in lines], float)
        fills = {key: np.full(counts.shape, None if key == "note" else np.nan) for key in columns} | {
            "estimate": counts
        }
        columns = {key: np.hstack([fills[key], values]) for key, values in columns.items()}
        shown = np.hstack([~np.isnan(counts), shown])
    return _table(name, plan, lines, shown, columns, counts=name == "metrics")


def band(plan: Plan, lines: list[Line], correlation: Floats, is_difference: bool) -> pa.Table:
    """Limits that hold at all of these landmarks at once."""
    summary, level = summarise(plan, lines, is_difference), plan.uncertainty.level
    has_interval = ~np.isnan(summary.se)
    if plan.replicates:
        strays = np.abs(np.array([line.draws for line in lines]) - summary.value[..., None]) / summary.se[..., None]
        critical = np.quantile(np.nan_to_num(strays).max(axis=0), level, axis=-1)
    else:
        critical = intervals.simulated_maximum(
            correlation * has_interval.T[:, :, None] * has_interval.T[:, None], level
        )
    lower, upper = _limits(plan, summary.value, critical * summary.se, is_difference)
    columns = {
        "estimate": summary.value,
        "lower": np.minimum(lower, summary.lower),
        "upper": np.maximum(upper, summary.upper),
    }
    return _table("bands", plan, lines, np.stack([line.applies for line in lines]), columns)


def packed_replicates(plan: Plan, lines: list[Line]) -> tuple[pa.Table, Floats]:
    """The keys of each estimate, and a row of replicates for each. See Result.replicates."""
    shown = np.stack([line.applies for line in lines])
    return _table("replicates", plan, lines, shown, {}), np.array([line.draws for line in lines])[shown]


def only(line: Line, quantities: Flags) -> Line:
    return replace(line, applies=line.applies & quantities)
