"""Least squares of pseudo-values on the risk, with a complementary log-log link."""

import numpy as np

from lmduck.numeric.arrays import Floats
from lmduck.numeric.parts import Parts

_MOST_STEPS = 200
_SETTLED = 1e-10  # The largest change in anyone's linear predictor.
# A diverging fit stalls where the curve is flat for nearly everyone, and so has lost nearly all its information.
_LEAST_INFORMATION = 1e-10


class PseudoRegression:
    """The mean is 1 - exp(-exp(x + a + b x)), where x = log(-log(1 - risk)). Risks of exactly 0 or 1 are left out.

    counts: how often each subject counts. Without a slope, b is 0.
    """

    def __init__(self, risk: Parts[Floats], values: Parts[Floats], counts: Parts[Floats], fits_slope: bool) -> None:
        usable = (risk > 0) & (risk < 1)
        self._x = np.log(-np.log1p(-usable.map(np.where, risk, 0.5))).kept()
        self._design = self._x.map(lambda x, is_in: np.stack([is_in * 1.0, is_in * x][: 1 + fits_slope]), usable)
        self._values, self._counts, self._n_terms = values, (counts * usable).kept(), 1 + fits_slope
        is_identified = usable.any() and (not fits_slope or np.ptp(self._x[usable].range()) > 0)
        self._beta = self._fit() if is_identified else None
        # The slope if it is fitted, and else the intercept.
        self.coefficient = np.nan if self._beta is None else float(self._beta[-1]) + fits_slope

    def _at(self, beta: Floats) -> tuple[Parts[Floats], Parts[Floats], Parts[Floats]]:
        """The residuals, and the mean's first and second derivatives in the linear predictor."""
        hazard = np.exp(np.minimum(self._x + self._design.map(beta.dot), 50)).kept()
        first = (hazard * np.exp(-hazard)).kept()
        return (self._values + np.expm1(-hazard)).kept(), first, first * (1 - hazard)

    def _moments(self, factors: Parts[Floats]) -> Floats:
        return np.asarray(self._design.map(lambda own, by: np.dot(own * by, own.T), self._counts * factors).total())

    def _fit(self) -> Floats | None:
        beta = np.zeros(self._n_terms)
        residual, first, second = self._at(beta)
        least = _LEAST_INFORMATION * np.linalg.eigvalsh(self._moments(first * first))[0]
        for _ in range(_MOST_STEPS):
            expected, curvature = self._moments(first * first), self._moments(first * first - residual * second)
            if np.linalg.eigvalsh(expected)[0] <= max(least, 1e-14 * expected.trace()):
                return None
            # Newton's step where the sum of squares is convex, and Gauss-Newton's elsewhere.
            is_convex = np.linalg.eigvalsh(curvature)[0] > 1e-14 * expected.trace()
            gradient = self._design.dot(self._counts * first * residual)
            step = np.linalg.solve(curvature if is_convex else expected, gradient)
            length = abs(self._design.map(step.dot)).max()
            if length < _SETTLED:
                return np.asarray(beta + step) if is_convex else None
            step *= min(1, 2 / length)
            loss = self._counts.dot(residual * residual) * (1 + 1e-12)
            for _ in range(40):
                residual, first, second = self._at(beta + step)
                if self._counts.dot(residual * residual) <= loss:
                    break
                step /= 2
            beta = beta + step
        return None

    def influence(self) -> Parts[Floats]:
        """Each subject's term in the sandwich of generalised estimating equations, as papers report it."""
        if self._beta is None:
            return self._x.map(np.zeros_like)
        residual, first, _ = self._at(self._beta)
        inverse = np.linalg.inv(self._moments(first * first))
        return self._design.map(inverse[-1].dot).map(np.multiply, first * residual * self._counts)
