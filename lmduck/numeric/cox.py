"""IPCW weights from a Cox model for the hazard of censoring, with Breslow's ties and a baseline for each stratum.

Products over subjects use np.dot, which lets other threads run while `@` does not.
"""

from dataclasses import dataclass

import numpy as np

from lmduck.numeric.arrays import Flags, Floats, Ints, pieces, ratio
from lmduck.numeric.censoring import Fitted
from lmduck.numeric.parts import Parts
from lmduck.numeric.spells import Spells

# exp() of a wider spread of linear predictors would underflow.
_WIDEST_SPREAD = 600
_LONGEST_STEP = 10
# Information below this share of the null model's marks an infinite coefficient (a monotone likelihood).
_VANISHED = 1e-7
_MANY_SUBJECTS = 20_000


@dataclass(frozen=True)
class _Fit:
    beta: Floats
    relative: Parts[Floats]  # Each spell's relative hazard.
    at_risk: Floats  # Its sum over those at risk at each step.
    hazard: Floats  # The baseline hazard of each step.
    cumulative: Parts[Floats]  # Each spell's cumulative hazard.
    likelihood: float
    spread: float


def _linear(beta: Floats, design: Parts[Floats]) -> Parts[Floats]:
    return design.map(beta.dot)


def _relative(linear: Floats, top: float) -> Floats:
    shifted = linear - top
    return np.exp(np.maximum(shifted, -_WIDEST_SPREAD - 2 * _LONGEST_STEP, out=shifted), out=shifted)


def _moments(design: Floats, weights: Floats) -> Floats:
    zero = np.zeros((len(design), len(design)))
    return sum((np.dot(design[:, rows] * weights[rows], design[:, rows].T) for rows in pieces(len(weights))), zero)


class _Likelihood:
    """The partial likelihood, with each subject counted a given number of times."""

    def __init__(self, spells: Spells, design: Parts[Floats], counts: Parts[Floats] | None) -> None:
        self.spells, self.design, self.n_censored = spells, design, spells.n_censored(counts)
        self.counts = None if counts is None else spells.of_spells(counts)

        def censored_sum(own: Floats, rows: slice, drawn: Floats | None) -> Floats:
            return np.asarray(own[:, rows].sum(axis=1) if drawn is None else np.dot(own[:, rows], drawn[rows]))

        self.censored_sum: Floats = design.map(censored_sum, spells.censored, counts).total()

    def _counted(self, values: Parts[Floats]) -> Parts[Floats]:
        return values if self.counts is None else values.map(np.multiply, self.counts)

    def at(self, beta: Floats) -> _Fit:
        linear = _linear(beta, self.design)
        bottom, top = linear.range()
        return self._with(beta, linear.map(_relative, top).kept(), top, top - bottom)

    def _with(self, beta: Floats, relative: Parts[Floats], top: float, spread: float) -> _Fit:
        """relative: hazards as shares of the largest, whose logarithm is `top`."""
        at_risk = self.spells.spells_at_risk(relative, self.counts, spread)
        used = self.n_censored > 0
        at_risk *= used
        hazard = ratio(self.n_censored, at_risk, 0)
        likelihood = beta @ self.censored_sum - np.dot(self.n_censored[used], np.log(at_risk[used]) + top)
        cumulative = (self.spells.accumulated(hazard, spread) * relative).kept()
        return _Fit(beta, relative, at_risk, hazard, cumulative, float(likelihood), spread)

    def derivatives(self, fit: _Fit) -> tuple[Floats, Floats, Floats]:
        """The gradient and information of the log partial likelihood, and the covariate means of those at risk."""
        relative = self._counted(fit.relative)
        means = np.empty((len(fit.beta), len(fit.hazard)))
        for term, mean in enumerate(means):
            mean[:] = ratio(self.spells.spells_at_risk(self.design[term], relative, fit.spread), fit.at_risk, 0)
        information = self.design.map(_moments, self._counted(fit.cumulative)).total()
        information -= (means * self.n_censored) @ means.T
        return self.censored_sum - means @ self.n_censored, information, means

    def near(self, whole: _Fit, inverse: Floats) -> _Fit | None:
        """The maximum, if a few steps from the fit to the whole data reach it.

        A large resample has nearly that fit's information, whose inverse serves for every step. Only the gradient
        is then needed, which costs a third as much. It stops within 3e-5 of the maximum, for each standard
        deviation of a covariate, which is far below the variation between replicates.
        """
        fit = self._with(whole.beta, whole.relative, 0, whole.spread)
        for _ in range(6):
            gradient = self.censored_sum - self.design.dot(self._counted(fit.cumulative))
            step = inverse @ gradient
            if (gain := gradient @ step) < 1e-9 * self.n_censored.sum():
                return fit
            if gain > self.n_censored.sum():
                break
            fit = self.at(fit.beta + step)
        return None

    def maximise(self, start: Floats) -> _Fit | None:
        """Newton's method, run until the weights converge, even if a coefficient diverges."""
        fit, size = self.at(start), max(self.n_censored.sum(), 1)
        for _ in range(300):
            gradient, information, _ = self.derivatives(fit)
            values, vectors = np.linalg.eigh(information)
            step = vectors @ (gradient @ vectors / np.maximum(values, 1e-14 * size))
            gain = gradient @ step
            step /= max(np.ptp(_linear(step, self.design).range()) / _LONGEST_STEP, 1)
            slack = 1e-11 * (abs(fit.likelihood) + size * (1 + fit.spread))
            while (better := self.at(fit.beta + step)).likelihood < fit.likelihood - slack:
                step /= 2
            fit = better
            if gain < 1e-14 * size:
                return fit
            if fit.spread > _WIDEST_SPREAD:
                break
        self.last_beta = fit.beta
        return None


def _centred(spells: Spells, covariates: Parts[Floats], exposed: Parts[Flags]) -> Parts[Floats]:
    """0 where a spell is not exposed. Each stratum's baseline absorbs a shift, which makes a constant exactly 0."""
    n_strata = len(spells.steps.bounds) - 1
    stratum = spells.strata() if n_strata > 1 else None

    def any_exposed(values: Floats, is_exposed: Flags, own: Ints | None) -> Floats:
        found, rows = np.full((len(values), n_strata), np.nan), np.flatnonzero(is_exposed)
        chosen = np.full(n_strata, -1)
        chosen[0 if own is None else own.take(rows)] = rows.max(initial=-1) if own is None else rows
        found[:, chosen >= 0] = values[:, chosen[chosen >= 0]]
        return found

    anchors = np.nan_to_num(covariates.map(any_exposed, exposed, stratum).reduced(np.fmax))

    def shifted(values: Floats, is_exposed: Flags, own: Ints | None) -> Floats:
        design = values - (anchors if own is None else anchors.take(own, axis=1))
        design *= is_exposed
        return design

    design = covariates.map(shifted, exposed, stratum)
    means = design.map(np.sum, 1).total()[:, None] / exposed.count_nonzero()
    return design.map(np.subtract, means * exposed)


class Cox(Fitted):
    """covariates has a row for each term and a column for each spell. Read `converged` before the weights."""

    def __init__(
        self, spells: Spells, covariates: Parts[Floats], sampling: Parts[Floats] | None, balance: float
    ) -> None:
        super().__init__(spells, sampling, balance)
        # A spell in which nobody is censored is not in the partial likelihood, and adds nothing whatever the fit.
        exposed = (spells.accumulated(spells.n_censored(None)) > 0).kept()
        design = _centred(spells, covariates, exposed)
        products = design.map(lambda own: np.dot(own, own.T)).total() / exposed.count_nonzero()
        scale = np.sqrt(np.diag(products))
        self.constant = scale == 0
        scale[self.constant] = np.inf

        # Rotate to uncorrelated terms. Directions without variance do not affect the weights.
        values, vectors = np.linalg.eigh(products / np.outer(scale, scale))
        kept = values > 1e-11
        self.collinear = (np.abs(vectors[:, ~kept]) > 1e-4).any(axis=1) & ~self.constant
        loadings = vectors[:, kept] / np.sqrt(values[kept])
        self._design = _linear((loadings / scale[:, None]).T, design).kept()

        likelihood = _Likelihood(spells, self._design, sampling)
        fit = likelihood.maximise(np.zeros(kept.sum()))
        self.converged = fit is not None
        if fit is None:
            self.diverging = _leading(loadings @ likelihood.last_beta[:, None])
            return
        self._fit = fit
        _, information, self._means = likelihood.derivatives(fit)
        values, vectors = np.linalg.eigh(information)
        finite = values > _VANISHED * likelihood.n_censored.sum()
        self.diverging = _leading(loadings @ vectors[:, ~finite])
        self._inverse = vectors[:, finite] / values[finite] @ vectors[:, finite].T
        self.weights = self._weights(fit).kept()

    def _weights(self, fit: _Fit) -> Parts[Floats]:
        def inverted(cumulative: Floats, censored: slice) -> Floats:
            # The bound keeps exp() finite. A weight of that size fails the balance test in any case.
            weights = np.exp(np.minimum(cumulative, 300))
            weights[censored] = 0
            return weights

        return self.spells.of_subjects(fit.cumulative).map(inverted, self.spells.censored)

    def hazards(self) -> tuple[Parts[Floats], Parts[Floats]]:
        """Each spell's relative hazard of censoring, and each subject's cumulative hazard."""
        return self._fit.relative, self.spells.of_subjects(self._fit.cumulative)

    def corrected(self, influence: Parts[Floats]) -> Parts[Floats]:
        spells, fit, design = self.spells, self._fit, self._design
        by_spell = spells.of_spells(influence)
        # Derivatives of the estimate in each step's baseline hazard and, times the inverse information, in beta.
        by_hazard = spells.spells_at_risk(by_spell, fit.relative, fit.spread)
        shift = self._inverse @ (design.dot(by_spell * fit.cumulative) - self._means @ (by_hazard * fit.hazard))
        own = _linear(shift, design)
        by_step = ratio(by_hazard, fit.at_risk, 0) - shift @ self._means
        expected = own * fit.cumulative + fit.relative * spells.accumulated(by_step * fit.hazard, fit.spread)
        observed = own[spells.censored] + spells.censored_step.look_up(by_step)
        excess = spells.plus_if_censored(spells.of_subjects(expected), -observed)
        return influence.map(np.subtract, excess if self.sampling is None else excess * self.sampling)

    def refitted(self, counts: Parts[Floats]) -> Parts[Floats] | None:
        # A coefficient that diverges here may not in a replicate, so it is no place to start.
        likelihood, is_finite = _Likelihood(self.spells, self._design, counts), not self.diverging.any()
        fit = likelihood.near(self._fit, self._inverse) if is_finite and counts.size() >= _MANY_SUBJECTS else None
        fit = fit or likelihood.maximise(self._fit.beta * is_finite)
        return None if fit is None else self._weights(fit)


def _leading(directions: Floats) -> np.ndarray:
    """Which terms load on any of these directions (columns)."""
    sizes = np.abs(directions)
    return (sizes > 0.1 * sizes.max(axis=0, initial=0)).any(axis=1)
