"""Weighted logistic regression of the outcome on the risk: calibration intercept and slope."""

from typing import NamedTuple

import numpy as np

from lmduck.numeric.arrays import Flags, Floats, Ints, pieces
from lmduck.numeric.nodes import Nodes
from lmduck.numeric.parts import Parts, whole

_WARM_START_ROWS = 20_000


def expit(linear: Floats) -> Floats:
    odds = np.exp(np.minimum(linear, 700))
    odds /= odds + 1
    return odds


def logit(risk: Floats) -> Floats:
    return np.log(risk / (1 - risk))


class Design(NamedTuple):
    """For one part. terms has one row for each term after the intercept."""

    terms: Floats
    is_target: Flags
    offset: Floats | None = None

    def linear(self, beta: Floats, rows: slice = slice(None)) -> Floats:
        """Without the offset. One row for each row of coefficients."""
        terms = self.terms[:, rows]
        linear = np.repeat(beta[:, :1], terms.shape[1], axis=1)
        for coefficient, term in zip(beta.T[1:], terms, strict=True):
            linear += coefficient[:, None] * term
        return linear

    def fitted(self, beta: Floats, rows: slice = slice(None)) -> Floats:
        linear = self.linear(beta, rows)
        if self.offset is not None:
            linear += self.offset[rows]
        return expit(linear)

    def derivatives(self, beta: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The gradient and information of each fit, added up in pieces that stay in the cache."""
        gradient, information = np.zeros(beta.shape), np.zeros((*beta.shape, beta.shape[1]))
        for rows in pieces(weights.shape[1]):
            fitted, terms = self.fitted(beta, rows), self.terms[:, rows]
            error = (self.is_target[rows] - fitted) * weights[:, rows]
            fitted *= 1 - fitted
            fitted *= weights[:, rows]
            for totals, each in zip(
                [gradient, *information.swapaxes(0, 1)],
                [error, fitted, *(fitted * term for term in terms)],
                strict=True,
            ):
                totals[:, 0] += each.sum(axis=1)
                totals[:, 1:] += np.dot(each, terms.T)
        return gradient, information

    def errors(self, beta: Floats, weights: Floats) -> Floats:
        errors = np.empty(len(weights))
        for rows in pieces(len(weights)):
            np.multiply(self.is_target[rows] - self.fitted(beta[None], rows)[0], weights[rows], out=errors[rows])
        return errors

    def thinned(self, stride: int) -> "Design":
        return Design(*(None if each is None else each[..., ::stride].copy() for each in self))  # type: ignore[arg-type]


class Regression:
    """Each row of a weight matrix is a separate fit."""

    def __init__(self, design: Parts[Design]) -> None:
        self.design, self._n = design, design.map(lambda own: len(own.is_target)).total()
        reach = design.map(lambda own: np.maximum(own.terms.max(axis=1, initial=0), -own.terms.min(axis=1, initial=0)))
        self._reach = np.append(1, reach.reduced(np.maximum))

    def fit(self, weights: Parts[Floats], start: Floats, is_close: bool = False) -> Floats:
        """Coefficients for each row of weights; NaN where they do not converge."""
        if (stride := self._n // (_WARM_START_ROWS * weights.n_parts)) > 4 and not is_close:
            thinned = Regression(self.design.map(Design.thinned, stride).kept())
            rough = thinned.fit(weights[:1, ::stride].map(np.ascontiguousarray).kept(), start)[0]
            start = rough if np.abs(rough).max() < 10 else start
        size = weights.map(np.sum, 1).total()
        beta, active = np.tile(start, (len(size), 1)), np.arange(len(size))
        for _ in range(500):
            gradient, information = self.design.map(Design.derivatives, beta[active], weights).total()
            information += 1e-15 * size[active, None, None] * np.eye(len(start))
            step = np.linalg.solve(information, gradient[..., None])[..., 0]
            # Shortening a long step to the log of its length always raises the likelihood.
            length = np.maximum(np.abs(step) @ self._reach, 1e-300)
            beta[active] += step * np.where(length > 1, np.log1p(length) / length, 1)[:, None]
            moving = np.einsum("rp,rp->r", gradient, step) > 1e-15 * size[active]
            if not moving.any():
                return beta
            if not moving.all():
                active, weights = active[moving], weights[moving]
        beta[active] = np.nan
        return beta

    def influence(self, weights: Parts[Floats], beta: Floats, terms: slice = slice(None)) -> list[Parts[Floats]]:
        """Each subject's influence on each coefficient, with the weights held fixed."""
        information = self.design.map(Design.derivatives, beta[None], weights[None]).total()[1][0]
        errors = self.design.map(Design.errors, beta, weights).kept()
        return [self.design.map(Design.linear, row[None])[0] * errors for row in np.linalg.pinv(information)[terms]]


def _regression(fits_slope: bool, logits: Parts[Floats], is_target: Parts[Flags]) -> Regression:
    """A slope that is not fitted is 1."""
    if fits_slope:
        return Regression(logits[None].map(Design, is_target))
    return Regression(logits[None][:0].map(Design, is_target, logits))


def _reaches(present: list[Flags], logits: list[Floats]) -> Floats:
    """For targets and then for the others: minus the lowest and the highest logit of the rows present in each fit."""
    return np.array(
        [
            [np.where(is_in, sign * values, -np.inf).max(axis=1, initial=-np.inf) for sign in (-1, 1)]
            for is_in, values in zip(present, logits, strict=True)
        ]
    )


def _can_fit(fits_slope: bool, reaches: Floats) -> Flags:
    (case_low, case_high), (control_low, control_high) = reaches * [[-1], [1]]
    if fits_slope:
        return np.asarray((case_low < control_high) & (control_low < case_high))
    return np.asarray(np.isfinite(case_low) & np.isfinite(control_low))


def _classes(is_target: Flags, most: float) -> list[Ints]:
    """The rows of targets and of others, thinned to about `most` of each."""
    return [rows[:: int(len(rows) // most) + 1].copy() for rows in map(np.flatnonzero, (is_target, ~is_target))]


class Recalibration:
    """One model's fits for the calibration intercept and slope, which leave out risks of exactly 0 or 1."""

    def __init__(self, risk: Parts[Floats], is_target: Parts[Flags]) -> None:
        self._usable = (risk > 0) & (risk < 1)
        self._is_whole, self._is_target = self._usable.all(), is_target
        self._logit = (risk if self._is_whole else self._usable.map(np.where, risk, 0.5)).map(logit).kept()
        self._fits = {fits_slope: _regression(fits_slope, self._logit, is_target) for fits_slope in (False, True)}
        # A few rows nearly always suffice to rule out separation.
        self.witnesses = is_target.map(_classes, 500).kept()

    def on_nodes(self, slope: float) -> tuple[Nodes, dict[bool, Regression]]:
        """The same regressions on few enough points to refit them at no cost, for slopes near this one."""
        nodes = Nodes.of(self._logit.whole, self._is_target.whole, 0.1 / max(abs(slope), 1))
        nodes.shares[~self._usable.whole] = 0
        return nodes, {each: _regression(each, whole(nodes.values), whole(nodes.is_target)) for each in self._fits}

    def overlaps(self, is_drawn: list[Flags]) -> Flags:
        """Whether targets and others overlap among the witnesses that each replicate (row) draws."""
        classes = self.witnesses.whole
        present = [drawn & self._usable.whole.take(rows) for drawn, rows in zip(is_drawn, classes, strict=True)]
        return _can_fit(True, _reaches(present, [self._logit.whole.take(rows) for rows in classes]))

    def _of_usable(self, weights: Parts[Floats]) -> Parts[Floats]:
        return weights if self._is_whole else weights.map(np.multiply, self._usable)

    def coefficients(self, fits_slope: bool, weights: Parts[Floats], near: Floats | None = None) -> Floats:
        """One row for each row of weights, with the intercept first. near: coefficients to start from."""
        is_close = near is not None and bool(np.isfinite(near).all())
        start = near if near is not None and is_close else np.arange(1.0 + fits_slope)
        weights = self._of_usable(weights)
        exists = self._exists(fits_slope, weights, self.witnesses)
        exists = exists if exists.all() else self._exists(fits_slope, weights, self._is_target.map(_classes, np.inf))
        beta = np.full((len(exists), len(start)), np.nan)
        if exists.any():
            beta[exists] = self._fits[fits_slope].fit(weights if exists.all() else weights[exists], start, is_close)
        return beta

    def estimate(self, fits_slope: bool, term: int, weights: Parts[Floats]) -> tuple[float, Parts[Floats]]:
        """That coefficient, and each subject's influence on it with the weights held fixed."""
        beta = self.coefficients(fits_slope, weights[None])[0]
        if np.isnan(beta[term]):
            return np.nan, weights.map(np.zeros_like)
        return beta[term], self._fits[fits_slope].influence(self._of_usable(weights), beta, slice(term, term + 1))[0]

    def _exists(self, fits_slope: bool, weights: Parts[Floats], classes: Parts[list[Ints]]) -> Flags:
        def reaches(own: Floats, logits: Floats, both: list[Ints]) -> Floats:
            return _reaches([own.take(rows, axis=1) > 0 for rows in both], [logits.take(rows) for rows in both])

        return _can_fit(fits_slope, weights.map(reaches, self._logit, classes).reduced(np.maximum))
