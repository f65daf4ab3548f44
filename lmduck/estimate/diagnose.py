"""The diagnostics of one risk set, and warnings in plain words."""

from collections.abc import Iterator

import numpy as np

from lmduck.catalogue import Auc
from lmduck.estimate.finished import Estimates
from lmduck.estimate.influence import gathers
from lmduck.estimate.risk_set import RiskSet
from lmduck.numeric import diagnostics
from lmduck.numeric.arrays import Floats
from lmduck.numeric.kaplan_meier import KaplanMeier
from lmduck.numeric.parts import Parts
from lmduck.numeric.spells import Spells
from lmduck.numeric.steps import find_steps

# (model, diagnostic, variable, time, value)
Row = tuple[int | None, str, str | None, float | None, float]

_CURVE_POINTS = 21
_MOST_LEVELS_COMPARED = 50
_FEW_EVENTS = 20
_EXTREME_WEIGHT = 10
_UNBALANCED = 0.05


def unstratified_curve(risk_set: RiskSet) -> KaplanMeier:
    """The reverse Kaplan-Meier estimate without strata."""
    if len(risk_set.kaplan_meier.steps.bounds) == 2:
        return risk_set.kaplan_meier
    cell = risk_set.cell
    spells = Spells(*find_steps(risk_set.columns["elapsed"], risk_set.blocks, cell.horizon, cell.tolerance))
    return KaplanMeier(spells, risk_set.sampling)


def diagnose(risk_set: RiskSet, into: Estimates) -> None:
    into.diagnostics = [*_weights(risk_set), *_balance(risk_set)]
    n_targets, n_others = into.support.n_with_target, into.support.n_with_other
    if min(n_targets, n_others) < _FEW_EVENTS and not risk_set.fault:
        remedy = f"With under {_FEW_EVENTS} of either, estimates are unstable and intervals are rough."
        risk_set.report(
            "warning", "few_events", "There are few events or non-events", f"{n_targets:,} and {n_others:,}", remedy
        )


def warn_of_reversal(risk_set: RiskSet, into: Estimates) -> None:
    """Needs the AUC, so it comes last."""
    n_fewer = max(into.support.n_rarer(), 1)
    for model in risk_set.risks:
        if (index := risk_set.plan.indices(Auc).get("auc")) is not None and risk_set.subgroup.group == "all":
            auc = into.value[model, index]
            # Two standard errors of an AUC under no discrimination.
            if auc < 0.25 or auc < min(0.45, 0.5 - 2 / np.sqrt(12 * n_fewer)):
                remedy = "Survival may have been passed for risk: `risk` is the chance that the target occurs."
                risk_set.report(
                    "warning", "reversed_risk", "The AUC is well under 0.5", f"AUC {auc:.2f}", remedy, model
                )


def _weights(risk_set: RiskSet) -> Iterator[Row]:
    overall = unstratified_curve(risk_set)
    times = np.linspace(0, risk_set.cell.horizon, _CURVE_POINTS)
    survival = overall.survival[np.searchsorted(overall.steps.times, times + risk_set.cell.tolerance, "right") - 1]
    for time, value in zip(times.tolist(), survival.tolist(), strict=True):
        yield None, "censoring_survival", None, time, value
    # Unbalanced weights are shown too, since they are what explains the fault.
    weights = risk_set.ipcw
    if weights is None or not weights.any():
        yield None, "censoring_survival_min", None, None, risk_set.kaplan_meier.survival.min()
        return

    summary = diagnostics.weight_summary(weights, risk_set.sampling, risk_set.known)
    if risk_set.cox:
        lowest = np.exp(-risk_set.cox.hazards()[1].max())
    elif risk_set.plan.censoring.column:
        lowest = risk_set.columns["supplied"][risk_set.known].min()
    elif risk_set.fitted is risk_set.kaplan_meier:
        lowest = risk_set.kaplan_meier.survival.min()
    else:
        lowest = 1 / risk_set.fitted.weights.max()
    summary["censoring_survival_min"] = lowest
    if risk_set.truncated:
        summary["n_truncated"] = n_capped = risk_set.truncated.capped.count_nonzero()
        if n_capped:
            problem = f"Weights are truncated at {risk_set.plan.censoring.truncate:g}"
            example = f"{n_capped:,} {risk_set.plan.counted}"
            risk_set.report("warning", "truncated", problem, example, "This trades variance for bias.")
    yield from ((None, name, None, None, value) for name, value in summary.items())
    if risk_set.fault:
        return
    if summary["weight_max"] > _EXTREME_WEIGHT:
        remedy = (
            f"A few {risk_set.plan.counted} stand in for many. Choose a shorter horizon or a simpler censoring model."
        )
        risk_set.report(
            "warning", "extreme_weights", "Some weights are extreme", f"up to {summary['weight_max']:.3g}", remedy
        )
    if abs(summary["weight_sum_over_n"] - 1) > _UNBALANCED:
        remedy = f"They should add up to the number of {risk_set.plan.counted}. Compare the `sensitivity` table."
        example = f"they sum to {summary['weight_sum_over_n']:.3g} n"
        risk_set.report("warning", "unbalanced_weights", "The weights are unbalanced", example, remedy)


def _centred(values: Parts[Floats]) -> tuple[Parts[Floats], float]:
    """Also the mean. Summing the differences from one value makes a constant exactly 0."""
    mean = (first := values.first()[0]) + (values - first).sum() / values.size()
    return values - mean, mean


def _balance(risk_set: RiskSet) -> Iterator[Row]:
    """Compare those censored early with those whose outcome is known."""
    plan, columns, blocks = risk_set.plan, risk_set.columns, risk_set.blocks
    for model, risk in risk_set.risks.items():
        centred, mean = _centred(risk)
        difference, spread = diagnostics.numeric_difference(centred, blocks)
        if not plan.is_points[model] and spread <= 0.1 * min(mean, 1 - mean):
            remedy = "The model hardly tells subjects apart, so its slope and curve say little."
            example = f"mean {mean:.3g}, standard deviation {spread:.2g}"
            risk_set.report("warning", "narrow_risks", "The risks span a narrow range", example, remedy, model)
        yield model, "standardised_difference", "risk", None, difference
        if plan.censoring.column or risk_set.n_known == risk_set.n:
            continue
        relative = risk_set.cox.hazards()[0] if risk_set.cox else None
        clusters = (
            (risk_set.unit, plan.units.n) if plan.units and risk_set.unit is not None and gathers(risk_set) else None
        )
        z, log_ratio = diagnostics.censoring_trend(
            risk_set.fitted.spells, centred, spread, relative, risk_set.sampling, clusters
        )
        yield model, "censoring_trend_z", "risk", None, z
        if abs(z) > 3 and abs(log_ratio) > 0.1:
            remedy = "The weights may be biased. Put what drives censoring into `strata` or a Cox model."
            example = f"{'higher' if z > 0 else 'lower'} risks are censored sooner, z = {z:.1f}"
            risk_set.report(
                "warning", "dependent_censoring", "Censoring depends on the prediction", example, remedy, model
            )

    variables = {name: f"level_{i}" for i, name in enumerate(plan.levels) if i and name != risk_set.subgroup.group}
    variables |= {name: f"term_{i}" for i, name in enumerate([*plan.censoring.strata, *plan.censoring.covariates])}
    for name, column in variables.items():
        if column not in columns.levels:
            difference, _ = diagnostics.numeric_difference(_centred(columns[column])[0], blocks)
            yield None, "standardised_difference", name, None, difference
            continue
        codes, levels = columns.factor(column)
        differences = diagnostics.level_differences(codes, len(levels), risk_set.censored)
        largest = np.argsort(-np.abs(differences), kind="stable")[:_MOST_LEVELS_COMPARED]
        yield from (
            (None, "standardised_difference", f"{name} = {levels[i]}", None, differences[i]) for i in sorted(largest)
        )
