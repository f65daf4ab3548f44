"""Runs the fits that a risk set's metrics need: one class of fit for each class of estimator in the catalogue."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lmduck.catalogue import (
    METRICS,
    Auc,
    AveragePrecision,
    CurveDistance,
    Estimator,
    LogisticCoefficient,
    OverSubjects,
    PseudoCoefficient,
)
from lmduck.estimate.finished import Estimates
from lmduck.estimate.fit import Fit, Fitted
from lmduck.estimate.formulas import FORMULA_ESTIMATORS
from lmduck.estimate.influence import add_covariance
from lmduck.estimate.logistic_fits import CurveFit, LogisticFit
from lmduck.estimate.pseudo_fit import PseudoFit
from lmduck.estimate.rank_fits import AucFit, PrecisionFit
from lmduck.estimate.risk_set import RiskSet
from lmduck.numeric.arrays import Flags, Floats
from lmduck.numeric.parts import Parts

_NEGLIGIBLE_SHARE = 0.01

_FITS: dict[type[Estimator], type[Fit[Any]]] = {
    Auc: AucFit,
    AveragePrecision: PrecisionFit,
    LogisticCoefficient: LogisticFit,
    PseudoCoefficient: PseudoFit,
    CurveDistance: CurveFit,
}


def fits_of(risk_set: RiskSet, model: int) -> list[Fit[Any]]:
    """Raises KeyError for an estimator that nothing computes."""
    plan = risk_set.plan
    wanted: dict[type[Estimator], dict[int, Estimator]] = {}
    for index, (name, _) in enumerate(plan.quantities):
        estimator = METRICS[name].estimator
        if plan.applies[model, index] and not isinstance(estimator, (*FORMULA_ESTIMATORS, OverSubjects)):
            wanted.setdefault(type(estimator), {})[index] = estimator
    return [_FITS[kind](risk_set, model, own) for kind, own in wanted.items()]


def _is_certain(risk: Parts[Floats]) -> Parts[Flags]:
    return risk.map(lambda own: (own == 0) | (own == 1))


def _fitted(risk_set: RiskSet, model: int, into: Estimates) -> Iterator[Fitted]:
    for fit in fits_of(risk_set, model):
        for index, value, influence in fit.estimates():
            if influence is None or risk_set.plan.uncertainty.method != "influence":
                yield index, value, None
                continue
            yield index, value, risk_set.censoring.corrected(influence) if fit.holds_weights_fixed else influence
        if fit.transforms_risk and (n_extreme := _is_certain(fit.risk).count_nonzero()):
            for index in fit.wanted:
                left_out = f"{n_extreme:,} {risk_set.plan.counted}"
                into.notes[model, index] = f"Risks of exactly 0 or 1 are left out ({left_out})."


def warn_of_certain_risks(risk_set: RiskSet) -> None:
    """If the regressions leave out more than a negligible share of the subjects, or of the targets."""
    for model, risk in risk_set.risks.items():
        if risk_set.fault or not any(fit.transforms_risk for fit in fits_of(risk_set, model)):
            continue
        if not (is_certain := _is_certain(risk)).any():
            continue
        counts = risk_set.counts
        if any(
            (own * is_certain).sum() > _NEGLIGIBLE_SHARE * own.sum() for own in (counts, counts * risk_set.is_target)
        ):
            risk_set.report(
                "warning",
                "certain_risks",
                "Risks of exactly 0 or 1 are left out of the calibration intercept, slope and curve",
                f"{is_certain.count_nonzero():,} of {risk_set.n:,} {risk_set.plan.counted}, "
                f"{(risk_set.is_target & is_certain).count_nonzero():,} targets",
                f"Those describe the other {risk_set.plan.counted} only. If the risks were rounded, give them in full.",
                model,
            )


def add_fitted(risk_set: RiskSet, into: Estimates) -> None:
    by_quantity: dict[int, dict[int, Parts[Floats]]] = {}
    for position, model in enumerate(risk_set.risks):
        for index, value, influence in _fitted(risk_set, model, into):
            into.value[model, index] = value
            if influence is not None:
                by_quantity.setdefault(index, {})[position] = influence
    for index, by_position in by_quantity.items():
        gradient = np.eye(len(risk_set.risks))[:, None, list(by_position)]
        add_covariance(risk_set, into, by_position.values(), gradient, [index])
