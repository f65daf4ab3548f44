"""Risk groups, curves and alternative estimators. Computed only for those who ask to see them."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from lmduck.analysis import tables
from lmduck.analysis.diagnose import pooled_curve
from lmduck.analysis.estimates import by_unit, products
from lmduck.analysis.formulas import Formula, evaluate, weighted_rows, weighted_sums
from lmduck.analysis.sample import Sample
from lmduck.engines.calculator import calculate_rows
from lmduck.numeric.arrays import Floats, Ints
from lmduck.numeric.intervals import normal_quantile
from lmduck.numeric.ranks import risk_groups
from lmduck.numeric.smooth import fit_curve

_RISK_GROUPS = 10
_ROC_POINTS = 600
_CURVE_POINTS = 60
_HISTOGRAM_BINS = 25
_DECISION_THRESHOLDS = np.append(np.arange(1, 20) / 1000, np.arange(2, 100) / 100)


def details(samples: list[Sample]) -> dict[str, list[pa.Table]]:
    """For the samples of one grouping."""
    found: dict[str, list[pa.Table]] = {"sensitivity": _sensitivity(samples), "calibration": [], "curves": []}
    plan = samples[0].plan
    if weighted := [sample for sample in samples if not sample.fault]:
        found["calibration"], found["pooled_calibration"] = _risk_groups(weighted)
        if plan.subgroup_curves or samples[0].subgroup.group == "all":
            found["curves"] = [_curves(sample, model) for sample in weighted for model in sample.risks]
    return found


def _keys(samples: list[Sample]) -> list[dict[str, Any]]:
    return [sample.plan.keys(sample.cell, sample.subgroup, model) for sample in samples for model in sample.risks]


def _sensitivity(samples: list[Sample]) -> list[pa.Table]:
    """The same metrics under other ways of handling censoring."""
    plan, formula = samples[0].plan, Formula(None, {"observed": 0, "predicted": 1, "brier": 2})
    curves = [pooled_curve(sample) for sample in samples]
    methods = {
        "complete_case": [1.0 * ~sample.censored for sample in samples],
        "kaplan_meier": [curve.weights * (not curve.runs_out()) for curve in curves],
        "chosen": [sample.weights for sample in samples],
    }
    rows = []
    for method, weights in methods.items():
        values = formula.evaluate(weighted_sums(plan, samples, weights, [formula])[0])
        for sample, weight, by_model in zip(samples, weights, values, strict=True):
            for model, means in zip(sample.risks, by_model, strict=True):
                metrics = dict(zip(formula.places, means, strict=True)) | {"auc": sample.ranking(model).auc(weight)[0]}
                keys = plan.keys(sample.cell, sample.subgroup, model) | {"method": method}
                names = ("observed", "auc") if plan.is_points[model] else metrics
                rows += [keys | {"metric": name, "estimate": metrics[name]} for name in names]
    return [tables.from_rows("sensitivity", rows)]


def _risk_groups(samples: list[Sample]) -> tuple[list[pa.Table], list[pa.Table]]:
    """The groups as asked for, and for sharing: with neighbours pooled until none holds a small count."""
    plan, keys = samples[0].plan, _keys(samples)
    rows = weighted_rows(samples, [sample.weights for sample in samples], with_units=True)
    n_groups, cuts = plan.calibration.groups or _RISK_GROUPS, [plan.cutoff(cut) for cut in plan.calibration.cuts]
    labels = [risk_groups(risk, n_groups, cuts) for sample in samples for risk in sample.risks.values()]
    is_points = dict(zip(plan.models, plan.is_points, strict=True))

    def summarised(labels: list[Ints]) -> list[dict[str, Any]]:
        grouped = rows.append_column("risk_group", pa.chunked_array(labels))
        groups = calculate_rows(
            "lm_calibration", grouped, bool(plan.uncertainty.cluster), normal_quantile(plan.uncertainty.level)
        )
        return [keys[row["sample"]] | row for row in sorted(groups, key=itemgetter("sample", "risk_group"))]

    groups = summarised(labels)
    pools = np.zeros((len(keys), max(row["risk_group"] for row in groups) + 1), np.int8)
    for number, own in groupby(groups, itemgetter("sample")):
        _pool(list(own), plan.min_cell, pools[number])
    pooled = groups
    if any(pools[row["sample"], row["risk_group"]] != row["risk_group"] for row in groups):
        pooled = summarised([pool_of.take(own) for pool_of, own in zip(pools, labels, strict=True)])
    exact, shareable = (
        [tables.from_rows("calibration", [row for row in each if not is_points[row["model"]]])]
        for each in (groups, pooled)
    )
    return exact, shareable


def _pool(groups: list[dict[str, Any]], min_cell: int, pool_of: Ints) -> None:
    """Number each group by the first group of its pool."""
    counts = np.array([(row["n"], row["n_target"], row["n"] - row["n_target"] - row["n_censored"]) for row in groups])
    first = 0
    for last, row in enumerate(groups):
        pool_of[row["risk_group"]] = groups[first]["risk_group"]
        totals = np.append(counts[first : last + 1].sum(axis=0), counts[last + 1 :].sum(axis=0))
        if not ((totals > 0) & (totals < min_cell)).any():
            first = last + 1


def _curves(sample: Sample, model: int) -> pa.Table:
    keys = sample.plan.keys(sample.cell, sample.subgroup, model)
    parts = [*_threshold_curves(sample, model), *_distributions(sample, model)]
    if not sample.plan.is_points[model]:
        parts += _smooth_curve(sample, model)
    sizes = [len(part["y"]) for part in parts]
    columns = {
        name: np.concatenate([part.get(name, np.full(size, np.nan)) for part, size in zip(parts, sizes, strict=True)])
        for name in ("threshold", "x", "y", "lower", "upper")
    }
    return tables.from_blocks(
        "curves", [keys | {"curve": part["curve"]} for part in parts], np.repeat(np.arange(len(parts)), sizes), columns
    )


def _threshold_curves(sample: Sample, model: int) -> Iterator[dict[str, Any]]:
    ranking, weights = sample.ranking(model), sample.weights
    # From the strictest threshold, which flags nobody, to one that flags everybody.
    corners = np.append(np.inf, ranking.corners(weights, _ROC_POINTS)[::-1])
    decisions = np.union1d(_DECISION_THRESHOLDS, [c for c in sample.plan.thresholds if 0 <= c < 1])
    cutoffs = [corners, np.array([sample.plan.cutoff(c) for c in decisions]), np.full(len(decisions), -np.inf)]
    sums = np.stack(ranking.confusion(weights, np.concatenate(cutoffs)), axis=-1)
    metrics = evaluate(
        ("sensitivity", "specificity", "ppv", "net_benefit"),
        sums,
        np.concatenate([np.zeros(len(corners)), decisions, decisions]),
    )

    sensitivity, specificity, ppv = (metrics[name][: len(corners)] for name in ("sensitivity", "specificity", "ppv"))
    if not np.isnan(sensitivity[0] + specificity[0]):
        yield {"curve": "roc", "threshold": np.append(np.nan, corners[1:]), "x": 1 - specificity, "y": sensitivity}
        known = ~np.isnan(ppv)
        yield {"curve": "precision_recall", "threshold": corners[known], "x": sensitivity[known], "y": ppv[known]}
        yield {"curve": "average_precision", "y": np.array([ranking.average_precision(weights)])}
    if not sample.plan.is_points[model]:
        at_decisions = slice(len(corners), len(corners) + len(decisions))
        curves = {name: metrics[name][at_decisions] for name in ("net_benefit", "sensitivity", "specificity")}
        curves |= {"treat_all": metrics["net_benefit"][at_decisions.stop :], "treat_none": np.zeros(len(decisions))}
        yield from ({"curve": name, "threshold": decisions, "x": decisions, "y": y} for name, y in curves.items())


def _histogram(curve: str, values: Floats, low: float, high: float) -> dict[str, Any]:
    counts, edges = np.histogram(values, _HISTOGRAM_BINS, (low, high))
    return {
        "curve": curve,
        "x": (edges[1:] + edges[:-1]) / 2,
        "y": counts.astype(float),
        "lower": edges[:-1],
        "upper": edges[1:],
    }


def _round_above(value: float) -> float:
    """A round number, so that an axis does not give away one subject's value."""
    power = 10 ** np.floor(np.log10(max(value, 1e-6)))
    return float(next(step * power for step in (1, 2, 5, 10) if step * power >= value))


def _distributions(sample: Sample, model: int) -> Iterator[dict[str, Any]]:
    if not sample.plan.is_points[model]:
        yield _histogram("risk_distribution", sample.risks[model], 0, _round_above(sample.risks[model].max()))
    known = sample.weights[sample.blocks.known]
    yield _histogram("weight_distribution", known, 1, 1 + _round_above(max(known.max() - 1, 0.1)))


def _smooth_curve(sample: Sample, model: int) -> Iterator[dict[str, Any]]:
    risk = sample.risks[model]
    if curve := fit_curve(risk, sample.is_target, sample.weights):
        influence = curve.residuals(sample.weights)
        for row in influence:
            sample.censoring.to_influence(row)
        low, high = np.quantile(risk[curve.usable], [0.01, 0.99])
        grid = np.linspace(low, high, _CURVE_POINTS)
        z = normal_quantile(sample.plan.uncertainty.level)
        fitted, lower, upper = curve.at(grid, products(by_unit(sample, influence)[1]), z)
        yield {"curve": "calibration", "x": grid, "y": fitted, "lower": lower, "upper": upper}
