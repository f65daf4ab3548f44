"""The metrics from logistic regressions of the outcome on the risk."""

from collections.abc import Iterator

import numpy as np

from lmduck.catalogue import CurveDistance, LogisticCoefficient
from lmduck.estimate.fit import Fit, Fitted, Resample
from lmduck.numeric.arrays import Floats, Ints
from lmduck.numeric.logistic import Recalibration
from lmduck.numeric.parts import Parts, whole
from lmduck.numeric.smooth import fit_curve

_FEWEST_ROWS_FOR_NODES = 5_000


class LogisticFit(Fit[LogisticCoefficient]):
    transforms_risk = True

    def _regressions(self) -> Recalibration:
        known = self.risk_set.known
        return Recalibration(self.risk[known], self.risk_set.is_target[known])

    def estimates(self) -> Iterator[Fitted]:
        risk_set, recalibration = self.risk_set, self._regressions()
        weights, zeros = (
            risk_set.weights[risk_set.known],
            risk_set.blocks.map(lambda own: np.zeros(own.n - own.n_known)),
        )
        for index, coefficient in self.wanted.items():
            value, influence = recalibration.estimate(coefficient.fits_slope, coefficient.term, weights)
            yield index, value, influence.map(np.append, zeros)

    def prepare_resampling(self) -> None:
        self._recalibration, weights = self._regressions(), self.risk_set.weights[self.risk_set.known][None]
        self._starts = {
            index: self._recalibration.coefficients(coefficient.fits_slope, weights)[0]
            for index, coefficient in self.wanted.items()
        }
        slope = max(abs(start[-1]) if len(start) > 1 else 1 for start in self._starts.values())
        has_many_rows = self.risk_set.n_known >= _FEWEST_ROWS_FOR_NODES
        is_fitted = all(np.isfinite(start).all() for start in self._starts.values())
        self._on_nodes = self._recalibration.on_nodes(slope) if has_many_rows and is_fitted and slope < 100 else None

    def _resample_on_nodes(self, resample: Resample, into: Floats) -> bool:
        """False if some replicate may be undefined, which only the rows themselves can settle."""
        from lmduck.numeric.kernels import node_weights

        counts, table, row = resample
        is_drawn = [(counts[rows] * table[row[rows]] > 0).T for rows in self._recalibration.witnesses.whole]
        if not (self._on_nodes and self._recalibration.overlaps(is_drawn).all()):
            return False
        nodes, regressions = self._on_nodes
        weights = node_weights(counts, table, row, nodes.bin, nodes.shares, len(nodes.values)).T
        for index, coefficient in self.wanted.items():
            beta = regressions[coefficient.fits_slope].fit(whole(weights), self._starts[index], is_close=True)
            into[index] = beta[:, coefficient.term]
        return True

    def resample(self, resample: Resample, into: Floats) -> None:
        if self._resample_on_nodes(resample, into):
            return
        known = self.risk_set.known.whole
        for replicates, weights, drawn in resample.chunks():
            counted = whole(weights[:, known] * drawn[:, known])
            for index, coefficient in self.wanted.items():
                beta = self._recalibration.coefficients(coefficient.fits_slope, counted, self._starts[index])
                into[index, replicates] = beta[:, coefficient.term]


class CurveFit(Fit[CurveDistance]):
    transforms_risk = True

    def _distances(self, weights: Parts[Floats], rows: Ints | slice) -> Iterator[Fitted]:
        sampling = None if self.risk_set.sampling is None else self.risk_set.sampling[rows]
        knots = self.risk_set.plan.calibration.knots
        if curve := fit_curve(self.risk[rows], self.risk_set.is_target[rows], weights[rows], sampling, knots):
            values = curve.summarise_distance([each.quantile for each in self.wanted.values()])
            yield from ((index, value, None) for index, value in zip(self.wanted, values, strict=True))

    def estimates(self) -> Iterator[Fitted]:
        return self._distances(self.risk_set.weights, slice(None))

    def resample(self, resample: Resample, into: Floats) -> None:
        for replicate, weights, drawn in resample.singly():
            # Knots and quantiles are those of the resample, so each row is repeated as often as it is drawn.
            rows = np.repeat(np.arange(self.risk_set.n), drawn)
            for index, value, _ in self._distances(whole(weights), rows):
                into[index, replicate] = value
