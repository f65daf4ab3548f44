"""The diagnostics of one sample, and warnings in plain words."""

from collections.abc import Iterator

import numpy as np

from lmduck.analysis.estimates import Estimates
from lmduck.analysis.sample import Sample
from lmduck.numeric import diagnostics
from lmduck.numeric.arrays import Floats
from lmduck.numeric.censoring import Truncated
from lmduck.numeric.kaplan_meier import KaplanMeier
from lmduck.numeric.steps import find_steps

# (model, diagnostic, variable, time, value)
Row = tuple[int | None, str, str | None, float | None, float]

_CURVE_POINTS = 21
_MOST_LEVELS_COMPARED = 50
_FEW_EVENTS = 20
_EXTREME_WEIGHT = 10
_UNBALANCED = 0.05


def pooled_curve(sample: Sample) -> KaplanMeier:
    if not sample.plan.censoring.strata:
        return sample.kaplan_meier
    cell = sample.cell
    return KaplanMeier(find_steps(sample.columns.numbers["elapsed"], sample.blocks, cell.horizon, cell.tolerance))


def _class_sizes(sample: Sample) -> tuple[int, int]:
    n_targets = int(np.count_nonzero(sample.is_target))
    return n_targets, sample.blocks.n_known - n_targets


def diagnose(sample: Sample, into: Estimates) -> None:
    into.diagnostics = [*_weights(sample), *_balance(sample)]
    n_targets, n_others = _class_sizes(sample)
    if min(n_targets, n_others) < _FEW_EVENTS and not sample.fault:
        remedy = f"With under {_FEW_EVENTS} of either, estimates are unstable and intervals are rough."
        sample.report(
            "warning", "few_events", "There are few events or non-events", f"{n_targets:,} and {n_others:,}", remedy
        )


def warn_of_reversal(sample: Sample, into: Estimates) -> None:
    """Needs the AUC, so it comes last."""
    n_fewer = max(min(_class_sizes(sample)), 1)
    for model in sample.risks:
        if (place := sample.plan.places("rank").get("auc")) is not None and sample.subgroup.group == "all":
            auc = into.value[model, place]
            # Two standard errors of an AUC under no discrimination.
            if auc < 0.25 or auc < min(0.45, 0.5 - 2 / np.sqrt(12 * n_fewer)):
                remedy = "Survival may have been passed for risk: `risk` is the chance that the target occurs."
                sample.report("warning", "reversed_risk", "The AUC is well under 0.5", f"AUC {auc:.2f}", remedy, model)


def _weights(sample: Sample) -> Iterator[Row]:
    pooled = pooled_curve(sample)
    times = np.linspace(0, sample.cell.horizon, _CURVE_POINTS)
    survival = pooled.survival[np.searchsorted(pooled.steps.times, times + sample.cell.tolerance, "right") - 1]
    for time, value in zip(times.tolist(), survival.tolist(), strict=True):
        yield None, "censoring_survival", None, time, value
    # Unbalanced weights are shown too, since they are what explains the fault.
    weights = sample.cox.weights if sample.cox and sample.fault else sample.weights
    if not weights.any():
        yield None, "censoring_survival_min", None, None, sample.kaplan_meier.survival.min()
        return

    summary = diagnostics.weight_summary(weights, sample.blocks)
    if sample.cox:
        lowest = np.exp(-sample.cox.expected_censorings()[1].max())
    elif sample.plan.censoring.column:
        lowest = sample.columns.numbers["supplied"][sample.blocks.known].min()
    else:
        lowest = sample.kaplan_meier.survival.min()
    summary["censoring_survival_min"] = lowest
    if isinstance(sample.censoring, Truncated):
        summary["n_truncated"] = n_capped = int(sample.censoring.capped.sum())
        if n_capped:
            problem = f"Weights are truncated at {sample.plan.censoring.truncate:g}"
            sample.report("warning", "truncated", problem, f"{n_capped:,} subjects", "This trades variance for bias.")
    yield from ((None, name, None, None, value) for name, value in summary.items())
    if sample.fault:
        return
    if summary["weight_max"] > _EXTREME_WEIGHT:
        remedy = "A few subjects stand in for many. Choose a shorter horizon or a simpler censoring model."
        sample.report(
            "warning", "extreme_weights", "Some weights are extreme", f"up to {summary['weight_max']:.3g}", remedy
        )
    if abs(summary["weight_sum_over_n"] - 1) > _UNBALANCED:
        remedy = "They should add up to the number of subjects. Compare the `sensitivity` table."
        example = f"they sum to {summary['weight_sum_over_n']:.3g} n"
        sample.report("warning", "unbalanced_weights", "The weights are unbalanced", example, remedy)


def _centred(values: Floats) -> Floats:
    # Subtracting a value first makes a constant exactly 0.
    centred = values - values[0]
    centred -= centred.mean()
    return centred


def _balance(sample: Sample) -> Iterator[Row]:
    """Compare those censored early with those whose outcome is known."""
    plan, columns, blocks = sample.plan, sample.columns, sample.blocks
    for model, risk in sample.risks.items():
        centred = _centred(risk)
        spread, mean = np.sqrt(np.dot(centred, centred) / sample.n), risk[0] - centred[0]
        if not plan.is_points[model] and spread <= 0.1 * min(mean, 1 - mean):
            remedy = "The model hardly tells subjects apart, so its slope and curve say little."
            example = f"mean {mean:.3g}, standard deviation {spread:.2g}"
            sample.report("warning", "narrow_risks", "The risks span a narrow range", example, remedy, model)
        yield model, "standardised_difference", "risk", None, diagnostics.numeric_difference(centred, blocks)
        if plan.censoring.column or blocks.n_known == blocks.n:
            continue
        relative = sample.cox.expected_censorings()[0] if sample.cox else None
        z, log_ratio = diagnostics.censoring_trend(sample.steps, centred, spread, relative)
        yield model, "censoring_trend_z", "risk", None, z
        if abs(z) > 3 and abs(log_ratio) > 0.1:
            remedy = "The weights may be biased. Put what drives censoring into `strata` or a Cox model."
            example = f"{'higher' if z > 0 else 'lower'} risks are censored sooner, z = {z:.1f}"
            sample.report(
                "warning", "dependent_censoring", "Censoring depends on the prediction", example, remedy, model
            )

    variables = {name: f"level_{i}" for i, name in enumerate(plan.levels) if i and name != sample.subgroup.group}
    variables |= {name: f"term_{i}" for i, name in enumerate([*plan.censoring.strata, *plan.censoring.covariates])}
    for name, column in variables.items():
        if column in columns.numbers:
            difference = diagnostics.numeric_difference(_centred(columns.numbers[column]), blocks)
            yield None, "standardised_difference", name, None, difference
            continue
        codes, levels = columns.factors[column]
        differences = diagnostics.level_differences(codes, len(levels), sample.censored)
        largest = np.argsort(-np.abs(differences), kind="stable")[:_MOST_LEVELS_COMPARED]
        yield from (
            (None, "standardised_difference", f"{name} = {levels[i]}", None, differences[i]) for i in sorted(largest)
        )
