"""Weighted logistic regression of the outcome on the risk: calibration intercept and slope."""

import numpy as np

from lmduck.numeric.arrays import Flags, Floats

_WARM_START_ROWS = 20_000


def expit(linear: Floats) -> Floats:
    odds = np.exp(np.minimum(linear, 700))
    odds /= odds + 1
    return odds


def logit(risk: Floats) -> Floats:
    return np.log(risk / (1 - risk))


class Regression:
    """design has one row per term. Each row of a weight matrix is a separate fit."""

    def __init__(self, design: Floats, is_target: Flags, offset: Floats | None = None) -> None:
        self._design, self._is_target, self._offset = design, is_target, offset
        self._reach = np.abs(design).max(axis=1, initial=0)

    def fit(self, weights: Floats, start: Floats) -> Floats:
        """Coefficients for each row of weights; NaN where they do not settle."""
        if (stride := weights.shape[1] // _WARM_START_ROWS) > 4:
            offset = None if self._offset is None else self._offset[::stride].copy()
            thinned = Regression(self._design[:, ::stride].copy(), self._is_target[::stride], offset)
            rough = thinned.fit(weights[:1, ::stride].copy(), start)[0]
            start = rough if np.abs(rough).max() < 10 else start
        beta = np.tile(start, (len(weights), 1))
        size = weights.sum(axis=1)
        active = np.arange(len(weights))
        for _ in range(500):
            residuals, information = self._derivatives(beta[active], weights)
            score = np.einsum("rn,pn->rp", residuals, self._design)
            information += 1e-15 * size[active, None, None] * np.eye(len(start))
            step = np.linalg.solve(information, score[..., None])[..., 0]
            # Shortening a long step to the log of its length always raises the likelihood.
            length = np.maximum(np.abs(step) @ self._reach, 1e-300)
            beta[active] += step * np.where(length > 1, np.log1p(length) / length, 1)[:, None]
            moving = np.einsum("rp,rp->r", score, step) > 1e-15 * size[active]
            if not moving.any():
                return beta
            if not moving.all():
                active, weights = active[moving], weights[moving]
        beta[active] = np.nan
        return beta

    def residuals(self, weights: Floats, beta: Floats, terms: slice = slice(None)) -> Floats:
        """Each subject's pull on each coefficient, with the weights held fixed."""
        residuals, information = self._derivatives(beta[None], weights[None])
        return np.einsum("qp,pn->qn", np.linalg.pinv(information[0])[terms], self._design) * residuals

    def _derivatives(self, beta: Floats, weights: Floats) -> tuple[Floats, Floats]:
        linear = np.einsum("rp,pn->rn", beta, self._design)
        if self._offset is not None:
            linear += self._offset
        fitted = expit(linear)
        residuals = (self._is_target - fitted) * weights
        fitted *= 1 - fitted
        fitted *= weights
        information = np.stack([np.einsum("rn,pn->rp", fitted * term, self._design) for term in self._design], axis=1)
        return residuals, information


class Recalibration:
    """One model's two fits, which leave out risks of exactly 0 or 1."""

    def __init__(self, risk: Floats, is_target: Flags) -> None:
        self.usable = (risk > 0) & (risk < 1)
        self._is_target = is_target
        self._logit = logit(np.where(self.usable, risk, 0.5))
        ones = np.ones(len(risk))
        self._fits = {
            "calibration_intercept": (Regression(ones[None], is_target, self._logit), np.zeros(1)),
            "calibration_slope": (Regression(np.stack([ones, self._logit]), is_target), np.array([0.0, 1.0])),
        }

    def coefficients(self, metric: str, weights: Floats) -> Floats:
        """One row for each row of weights, with the metric last."""
        regression, start = self._fits[metric]
        weights = weights * self.usable
        case_low, case_high = self._span(weights, self._is_target)
        control_low, control_high = self._span(weights, ~self._is_target)
        exists = np.isfinite(case_low) & np.isfinite(control_low)
        if metric == "calibration_slope":
            exists &= (case_low < control_high) & (control_low < case_high)
        beta = np.full((len(weights), len(start)), np.nan)
        if exists.any():
            beta[exists] = regression.fit(weights[exists], start)
        return beta

    def estimate(self, metric: str, weights: Floats) -> tuple[float, Floats]:
        """The metric and each subject's residual."""
        beta = self.coefficients(metric, weights[None])[0]
        if np.isnan(beta[-1]):
            return np.nan, np.zeros(len(weights))
        return beta[-1], self._fits[metric][0].residuals(weights * self.usable, beta, slice(-1, None))[0]

    def _span(self, weights: Floats, among: Flags) -> tuple[Floats, Floats]:
        rows = np.flatnonzero(among)
        present, values = weights.take(rows, axis=1) > 0, self._logit.take(rows)
        return (
            np.where(present, values, np.inf).min(axis=1, initial=np.inf),
            np.where(present, values, -np.inf).max(axis=1, initial=-np.inf),
        )
