"""The random-effects summary of centres. It reads only the `metrics` table, so saved results will do as well."""

from math import isfinite
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmduck import tables
from lmduck.catalogue import METRICS, Metric
from lmduck.numeric.arrays import Floats
from lmduck.numeric.logistic import expit
from lmduck.numeric.random_effects import random_effects
from lmduck.protocol import Criterion
from lmduck.tables import ALL_COUNTS, NEW_CENTRE

FEWEST_CENTRES = 3
UNNAMED = "(missing)"  # As lm_level gives it.
_KEYS = ("target", "landmark", "horizon", "model", "metric", "threshold")


def _to_scale(metric: Metric, estimates: Floats, se: Floats) -> tuple[Floats, Floats]:
    """Estimates and their variances on the logit scale if the metric's range has two ends, or the log scale if one."""
    ends = [(end, sign) for end, sign in ((metric.low, 1), (metric.high, -1)) if isfinite(end)]
    if not ends:
        return estimates, se**2
    scaled = np.sum([sign * np.log(np.abs(estimates - end)) for end, sign in ends], axis=0)
    return scaled, (se * sum(1 / np.abs(estimates - end) for end, _ in ends)) ** 2


def _from_scale(metric: Metric, scaled: Floats) -> Floats:
    low, high = metric.low, metric.high
    if isfinite(low) and isfinite(high):
        return low + (high - low) * expit(scaled)
    with np.errstate(over="ignore"):
        return low + np.exp(scaled) if isfinite(low) else high - np.exp(-scaled) if isfinite(high) else scaled


def _is_estimate(name: str) -> bool:
    return name in METRICS and name not in ALL_COUNTS


def _is_poolable(row: dict[str, Any]) -> bool:
    """An estimate at an end of its range has no place on its scale, and subjects of unknown centre are no centre."""
    metric = METRICS[row["metric"]]
    has_error = row["estimate"] is not None and 0 < (row["se"] or 0) < np.inf
    return bool(has_error and metric.low < row["estimate"] < metric.high and row["level"] != UNNAMED)


def _summary(metric: Metric, rows: list[dict[str, Any]], n_all: int, level: float) -> dict[str, Any]:
    counts = {"n_centres": len(rows), "n_left_out": n_all - len(rows)}
    if len(rows) < FEWEST_CENTRES:
        return counts | {"note": f"No summary: under {FEWEST_CENTRES} centres have an estimate and a standard error."}
    estimates, se = (np.array([row[name] for row in rows]) for name in ("estimate", "se"))
    fit = random_effects(*_to_scale(metric, estimates, se), level)
    steps = np.array([0, -fit.margin, fit.margin, -fit.prediction_margin, fit.prediction_margin])
    names = ("estimate", "lower", "upper", "prediction_lower", "prediction_upper")
    note = "Centres that are unnamed, or lack an estimate or a standard error, are left out."
    figures = dict(zip(names, _from_scale(metric, fit.mean + steps).tolist(), strict=True))
    return counts | figures | {"tau": fit.tau, "note": note if counts["n_left_out"] else None}


def heterogeneity(metrics: pa.Table, group: str | None, level: float) -> pa.Table:
    """One row for each estimate that the levels of `group` have, counts aside."""
    own = metrics.filter(pc.field("group") == group) if group else metrics.slice(0, 0)
    series: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for row in own.to_pylist():
        if _is_estimate(row["metric"]):
            series.setdefault(tuple(row[name] for name in _KEYS), []).append(row)
    n_all = {
        target: len(own.filter(pc.field("target") == target)["level"].unique())
        for target in own["target"].unique().to_pylist()
    }
    summaries = [
        {name: rows[0][name] for name in _KEYS}
        | {"group": "all", "level": "all"}
        | _summary(METRICS[rows[0]["metric"]], list(filter(_is_poolable, rows)), n_all[rows[0]["target"]], level)
        for rows in series.values()
    ]
    return tables.from_rows("heterogeneity", summaries)


def for_new_centre(criteria: list[Criterion], group: str | None) -> list[Criterion]:
    """Each criterion on the whole cohort once more, to be judged on the range at a new centre."""
    return [
        criterion.model_copy(update={"group": group, "level": NEW_CENTRE})
        for criterion in criteria
        if group and criterion.group is None and _is_estimate(criterion.metric)
    ]


def at_new_centre(summaries: pa.Table, group: str | None) -> pa.Table:
    """The prediction ranges as rows of `metrics`."""
    rows = [
        row | {"group": group, "level": NEW_CENTRE, "lower": row["prediction_lower"], "upper": row["prediction_upper"]}
        for row in summaries.to_pylist()
    ]
    return tables.from_rows("metrics", rows)
