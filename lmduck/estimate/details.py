"""Risk groups, curves and the sensitivity analysis, which are computed only on request."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from lmduck import tables
from lmduck.engines.calculator import calculate_rows, calculate_table
from lmduck.estimate.alert_log import AlertLog
from lmduck.estimate.diagnose import unstratified_curve
from lmduck.estimate.formulas import Formula, evaluate, over_rows, weighted_sums
from lmduck.estimate.influence import by_unit, moments
from lmduck.estimate.over_subjects import lead_times
from lmduck.estimate.risk_set import RiskSet
from lmduck.estimate.support import count_units
from lmduck.numeric.arrays import Floats, Ints
from lmduck.numeric.intervals import are_too_few, normal_quantile, student_quantile
from lmduck.numeric.parts import Parts
from lmduck.numeric.quantiles import groups_of, quantiles
from lmduck.numeric.ranks import confusion, corners
from lmduck.numeric.smooth import fit_curve

_RISK_GROUPS = 10
_ROC_POINTS = 600
_CURVE_POINTS = 60
_HISTOGRAM_BINS = 25
_LEAD_BINS = 12
_SHARES_FLAGGED = np.geomspace(0.0005, 0.6, 40)
_DECISION_THRESHOLDS = np.append(np.arange(1, 20) / 1000, np.arange(2, 100) / 100)


def details(risk_sets: list[RiskSet]) -> dict[str, list[pa.Table]]:
    """For the risk sets of one grouping."""
    found: dict[str, list[pa.Table]] = {"sensitivity": _sensitivity(risk_sets), "calibration": [], "curves": []}
    plan = risk_sets[0].plan
    if weighted := [risk_set for risk_set in risk_sets if not risk_set.fault]:
        found["calibration"], found["merged_calibration"] = _risk_groups(weighted)
        if plan.subgroup_curves or risk_sets[0].subgroup.group == "all":
            found["curves"] = [_curves(risk_set, model) for risk_set in weighted for model in risk_set.risks]
    return found


def _keys(risk_sets: list[RiskSet]) -> list[dict[str, Any]]:
    return [
        risk_set.plan.keys(risk_set.cell, risk_set.subgroup, model)
        for risk_set in risk_sets
        for model in risk_set.risks
    ]


def _sensitivity(risk_sets: list[RiskSet]) -> list[pa.Table]:
    """The same metrics by complete cases, by unstratified Kaplan-Meier weights, and by the chosen weights."""
    plan, formula = risk_sets[0].plan, Formula(None, {"observed": 0, "predicted": 1, "brier": 2})
    curves = [unstratified_curve(risk_set) for risk_set in risk_sets]
    methods = {
        "complete_case": [risk_set.sampled(~risk_set.censored) for risk_set in risk_sets],
        "kaplan_meier": [
            risk_set.sampled(curve.weights * (not curve.runs_out()))
            for risk_set, curve in zip(risk_sets, curves, strict=True)
        ],
        "chosen": [risk_set.weights for risk_set in risk_sets],
    }
    rows = []
    for method, weights in methods.items():
        values = formula.evaluate(weighted_sums(plan, risk_sets, weights, [formula])[0])
        for risk_set, weight, by_model in zip(risk_sets, weights, values, strict=True):
            for model, means in zip(risk_set.risks, by_model, strict=True):
                metrics = dict(zip(formula.indices, means, strict=True)) | {
                    "auc": risk_set.ranking(model).auc(weight)[0]
                }
                keys = plan.keys(risk_set.cell, risk_set.subgroup, model) | {"method": method}
                names = ("observed", "auc") if plan.is_points[model] else metrics
                rows += [keys | {"metric": name, "estimate": metrics[name]} for name in names]
    return [tables.from_rows("sensitivity", rows)]


def _risk_groups(risk_sets: list[RiskSet]) -> tuple[list[pa.Table], list[pa.Table]]:
    """The groups as asked for, and for sharing: with neighbours merged until none holds a small count."""
    plan, keys, is_clustered = risk_sets[0].plan, _keys(risk_sets), bool(risk_sets[0].plan.uncertainty.cluster)
    n_groups, cuts = plan.calibration.groups or _RISK_GROUPS, [plan.cutoff(cut) for cut in plan.calibration.cuts]
    series = [(own, risk) for own in risk_sets for risk in own.risks.values()]
    parts = over_rows(
        lambda rows: calculate_table("lm_group_sums", rows, is_clustered),
        risk_sets,
        [own.weights for own in risk_sets],
        risk_group=[groups_of(risk, n_groups, cuts, own.sampling) + 1 for own, risk in series],
        unit=[own.outcome if own.unit is None else own.unit for own, _ in series],
    )
    sums, is_points = pa.concat_tables(parts), dict(zip(plan.models, plan.is_points, strict=True))

    def summarised(own: pa.Table) -> list[dict[str, Any]]:
        groups = calculate_rows("lm_calibration", own, is_clustered, normal_quantile(plan.uncertainty.level))
        return [keys[row["series"]] | row for row in sorted(groups, key=itemgetter("series", "risk_group"))]

    merged = groups = summarised(sums)
    merged_into = np.zeros((len(keys), max(row["risk_group"] for row in groups) + 1), np.int8)
    for number, own in groupby(groups, itemgetter("series")):
        _merge(list(own), plan.min_cell, merged_into[number])
    if any(merged_into[row["series"], row["risk_group"]] != row["risk_group"] for row in groups):
        labels = merged_into[sums["series"].to_numpy(), sums["risk_group"].to_numpy()]
        merged = summarised(sums.drop_columns("risk_group").append_column("risk_group", pa.array(labels)))
    exact, shareable = (
        [tables.from_rows("calibration", [row for row in each if not is_points[row["model"]]])]
        for each in (groups, merged)
    )
    return exact, shareable


def _merge(groups: list[dict[str, Any]], min_cell: int, merged_into: Ints) -> None:
    """Number each group by the first of those with which it is merged."""
    counts = np.array([(row["n"], row["n_target"], row["n"] - row["n_target"] - row["n_censored"]) for row in groups])
    first = 0
    for last, row in enumerate(groups):
        merged_into[row["risk_group"]] = groups[first]["risk_group"]
        totals = np.append(counts[first : last + 1].sum(axis=0), counts[last + 1 :].sum(axis=0))
        if not ((totals > 0) & (totals < min_cell)).any():
            first = last + 1


def _curves(risk_set: RiskSet, model: int) -> pa.Table:
    keys = risk_set.plan.keys(risk_set.cell, risk_set.subgroup, model)
    parts = [*_threshold_curves(risk_set, model), *_distributions(risk_set, model)]
    if risk_set.plan.alerts:
        parts += _alert_curves(risk_set, model)
    if not risk_set.plan.is_points[model]:
        parts += _smooth_curve(risk_set, model)
    sizes = [len(part["y"]) for part in parts]
    columns = {
        name: np.concatenate([part.get(name, np.full(size, np.nan)) for part, size in zip(parts, sizes, strict=True)])
        for name in ("threshold", "x", "y", "lower", "upper")
    }
    return tables.from_blocks(
        "curves", [keys | {"curve": part["curve"]} for part in parts], np.repeat(np.arange(len(parts)), sizes), columns
    )


def _threshold_curves(risk_set: RiskSet, model: int) -> Iterator[dict[str, Any]]:
    rows = risk_set.risks[model], risk_set.is_target, risk_set.weights
    # From the strictest threshold, which flags nobody, to one that flags everybody.
    along = np.append(np.inf, corners(*rows, _ROC_POINTS)[::-1])
    decisions = np.union1d(_DECISION_THRESHOLDS, [c for c in risk_set.plan.thresholds if 0 <= c < 1])
    cutoffs = [along, np.array([risk_set.plan.cutoff(c) for c in decisions]), np.full(len(decisions), -np.inf)]
    sums = confusion(*rows, np.concatenate(cutoffs))
    metrics = evaluate(
        ("sensitivity", "specificity", "ppv", "net_benefit"),
        sums,
        np.concatenate([np.zeros(len(along)), decisions, decisions]),
    )

    sensitivity, specificity, ppv = (metrics[name][: len(along)] for name in ("sensitivity", "specificity", "ppv"))
    if not np.isnan(sensitivity[0] + specificity[0]):
        yield {"curve": "roc", "threshold": np.append(np.nan, along[1:]), "x": 1 - specificity, "y": sensitivity}
        known = ~np.isnan(ppv)
        yield {"curve": "precision_recall", "threshold": along[known], "x": sensitivity[known], "y": ppv[known]}
        yield {
            "curve": "average_precision",
            "y": np.array([risk_set.ranking(model).average_precision(risk_set.weights)]),
        }
    if not risk_set.plan.is_points[model]:
        at_decisions = slice(len(along), len(along) + len(decisions))
        curves = {name: metrics[name][at_decisions] for name in ("net_benefit", "sensitivity", "specificity")}
        curves |= {"treat_all": metrics["net_benefit"][at_decisions.stop :], "treat_none": np.zeros(len(decisions))}
        yield from ({"curve": name, "threshold": decisions, "x": decisions, "y": y} for name, y in curves.items())


def _histogram(
    curve: str, values: Parts[Floats], low: float, high: float, n_bins: int = _HISTOGRAM_BINS
) -> dict[str, Any]:
    counts, edges = values.map(np.histogram, n_bins, (low, high))[0].total(), np.linspace(low, high, n_bins + 1)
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


def _distributions(risk_set: RiskSet, model: int) -> Iterator[dict[str, Any]]:
    if not risk_set.plan.is_points[model]:
        yield _histogram("risk_distribution", risk_set.risks[model], 0, _round_above(risk_set.risks[model].max()))
    assert risk_set.ipcw is not None
    known = risk_set.ipcw[risk_set.known]
    yield _histogram("weight_distribution", known, 1, 1 + _round_above(max(known.max() - 1, 0.1)))


def _alert_curves(risk_set: RiskSet, model: int) -> Iterator[dict[str, Any]]:
    plan, stated = risk_set.plan, risk_set.plan.model_thresholds[model]
    for threshold in stated:
        leads = lead_times(risk_set, model, threshold)
        counted = _histogram("lead_time_distribution", leads, 0, risk_set.cell.horizon, _LEAD_BINS)
        yield counted | {"threshold": np.full(_LEAD_BINS, threshold)}
    # Alerts are found before rows are split, so a subgroup's rows alone would not give them.
    if risk_set.subgroup.group == "all":
        rounded = [float(f"{each:.2g}") for each in quantiles(risk_set.risks[model], 1 - _SHARES_FLAGGED)]
        thresholds, log = np.union1d(rounded, stated), AlertLog(plan, risk_set.cell, risk_set.columns)
        burden, caught = np.transpose([log.burden_and_catch(model, threshold) for threshold in thresholds.tolist()])
        yield {"curve": "events_caught", "threshold": thresholds, "x": burden, "y": caught}


def _smooth_curve(risk_set: RiskSet, model: int) -> Iterator[dict[str, Any]]:
    risk = risk_set.risks[model]
    if curve := fit_curve(
        risk, risk_set.is_target, risk_set.weights, risk_set.sampling, risk_set.plan.calibration.knots
    ):
        influence = map(risk_set.censoring.corrected, curve.influence(risk_set.weights))
        grid = np.linspace(curve.drawn_between[0], curve.drawn_between[1], _CURVE_POINTS)
        z, n_clusters = normal_quantile(risk_set.plan.uncertainty.level), count_units(risk_set).n_clusters
        z = np.nan if are_too_few(n_clusters) else float(student_quantile(z, np.array(n_clusters - 1)))
        fitted, lower, upper = curve.at(grid, moments(by_unit(risk_set, influence))[0], z)
        yield {"curve": "calibration", "x": grid, "y": fitted, "lower": lower, "upper": upper}
