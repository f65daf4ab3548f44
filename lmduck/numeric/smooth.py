"""The smooth calibration curve: logistic regression on a restricted cubic spline of logit risk."""

from dataclasses import dataclass

import numpy as np

from lmduck.numeric.arrays import Flags, Floats, placed
from lmduck.numeric.logistic import Design, Regression, expit, logit
from lmduck.numeric.parts import Parts
from lmduck.numeric.quantiles import quantiles

# By the number of knots, the share of risks beyond each outer one. The rest lie at evenly spaced quantiles.
_TAILS = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05, 7: 0.025}
_DRAWN_BETWEEN = (0.01, 0.99)  # Quantiles of the risk.
_WIDEST_BAND = 0.95
_FEW_EVENTS = 100
_TOO_FEW_EVENTS = 5


def _basis(risk: Floats, knots: Floats) -> Floats:
    x = logit(risk)

    def beyond(knot: float) -> Floats:
        excess = np.maximum(x - knot, 0)
        return excess * excess * excess

    rows = np.empty((max(len(knots), 2), len(x)))
    rows[0], rows[1] = 1, x
    for row, knot in zip(rows[2:], knots, strict=False):
        last, before = knots[-1], knots[-2]
        row[:] = beyond(knot)
        row += beyond(last) * ((before - knot) / (last - before))
        row -= beyond(before) * ((last - knot) / (last - before))
        row /= (last - knots[0]) ** 2
    return rows


@dataclass(frozen=True)
class SmoothCurve:
    knots: Floats
    beta: Floats
    drawn_between: Floats
    usable: Parts[Flags] | None  # Risks of exactly 0 or 1 are left out, if there are any.
    distance: Parts[Floats]  # From each usable risk to the curve.
    sampling: Parts[Floats] | None  # Of each usable risk.
    regression: Regression

    def summarise_distance(self, shares: list[float | None]) -> list[float]:
        """Those quantiles of the distances, with the mean for None."""
        distance, counts = self.distance.kept(), self.sampling
        found = iter(quantiles(distance, [share for share in shares if share is not None], counts))
        mean = distance.sum() / distance.size() if counts is None else distance.dot(counts) / counts.sum()
        return [float(mean if share is None else next(found)) for share in shares]

    def influence(self, weights: Parts[Floats]) -> list[Parts[Floats]]:
        if self.usable is None:
            return self.regression.influence(weights, self.beta)
        of_usable = self.regression.influence(weights[self.usable], self.beta)
        return [each.map(placed, self.usable, weights.map(len)) for each in of_usable]

    def at(self, risk: Floats, covariance: Floats, z: float) -> tuple[Floats, Floats, Floats]:
        """The curve, and its pointwise band."""
        basis = _basis(risk, self.knots)
        linear = self.beta @ basis
        margin = z * np.sqrt(np.maximum(np.einsum("pn,pq,qn->n", basis, covariance, basis), 0))
        return expit(linear), expit(linear - margin), expit(linear + margin)


def _is_determined(basis: Parts[Floats], beta: Floats, weights: Parts[Floats], is_drawn: Parts[Flags]) -> bool:
    """Whether the data say anything of the curve at every risk where it is drawn.

    Where the spline separates the outcomes, the residuals vanish and the sandwich band shrinks with them. So this
    takes the likelihood's own 95% band, which there spans all risks. The lightest subject counts once.
    """
    counts = weights / weights[weights > 0].min()

    def information(own: Floats, count: Floats) -> Floats:
        rarer = expit(-np.abs(beta @ own))
        return np.asarray(np.dot(own * (count * rarer * (1 - rarer)), own.T))

    sizes, axes = np.linalg.eigh(basis.map(information, counts).total())
    variances = 1 / np.maximum(sizes, 1e-15 * counts.sum())

    def widths(own: Floats) -> Floats:
        linear, margin = beta @ own, 1.96 * np.sqrt(variances @ np.square(axes.T @ own))
        return expit(linear + margin) - expit(linear - margin)

    return bool(basis.map(widths)[is_drawn].max() <= _WIDEST_BAND)


def fit_curve(
    risk: Parts[Floats],
    is_target: Parts[Flags],
    weights: Parts[Floats],
    sampling: Parts[Floats] | None,
    stated: int | list[float] | None,
) -> SmoothCurve | None:
    """None if the data do not determine it. stated: the number of knots, or their risks."""
    is_usable = (risk > 0) & (risk < 1)
    if (usable := None if is_usable.all() else is_usable) is not None:
        risk, is_target, weights = (each[usable].kept() for each in (risk, is_target, weights))
        sampling = None if sampling is None else sampling[usable].kept()
    n_events = min(is_target.count_nonzero(), ((weights > 0) & ~is_target).count_nonzero())
    if n_events < _TOO_FEW_EVENTS or not np.ptp(risk.range()):
        return None
    if isinstance(stated, list):
        knots = logit(np.array(stated))
    else:
        n_knots = stated or (4 if n_events >= _FEW_EVENTS else 3)
        shares = np.linspace(_TAILS[n_knots], 1 - _TAILS[n_knots], n_knots).round(12).tolist()
        # Tied knots merge, down to a straight line.
        knots = np.unique(quantiles(risk.map(logit), shares, sampling))
    basis = risk.map(_basis, knots).kept()
    regression = Regression(basis[1:].map(Design, is_target))
    beta = regression.fit(weights[None], np.eye(max(len(knots), 2))[1])[0]
    low, high = drawn_between = quantiles(risk, _DRAWN_BETWEEN, sampling)
    if np.isnan(beta).any() or not _is_determined(basis, beta, weights, (risk >= low) & (risk <= high)):
        return None
    distance = abs(basis.map(beta.dot).map(expit) - risk)
    return SmoothCurve(knots, beta, drawn_between, usable, distance, sampling, regression)
