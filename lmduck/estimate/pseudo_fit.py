"""The calibration intercept and slope from pseudo-values, which stand in for everyone's outcome, censored or not."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lmduck.catalogue import PseudoCoefficient
from lmduck.estimate.columns import Columns
from lmduck.estimate.fit import Fit, Fitted, Resample
from lmduck.estimate.risk_set import RiskSet
from lmduck.numeric.arrays import Floats
from lmduck.numeric.parts import Parts, whole
from lmduck.numeric.pseudo import PseudoRegression


def _pseudo_values(risk_set: RiskSet) -> Parts[Floats]:
    """The observed risk, plus n times the influence on it of one subject like this one."""
    shares, counts = risk_set.weights / risk_set.weights.sum(), risk_set.counts
    observed = shares[risk_set.is_target].sum()
    influence = risk_set.censoring.corrected(shares * (risk_set.is_target - observed))
    return (influence * counts.sum() / counts).map(np.add, observed).kept()


class PseudoFit(Fit[PseudoCoefficient]):
    transforms_risk = True
    holds_weights_fixed = False  # The pseudo-values already hold the censoring model's term.

    def _recounted(self, columns: Columns, counts: Parts[Floats]) -> RiskSet:
        """With the censoring model fitted again, and each row counting that often."""
        columns = replace(columns, arrays=columns.arrays | {"sampling": counts})
        return RiskSet(self.risk_set.plan, self.risk_set.cell, self.risk_set.subgroup, columns)

    def _regressions(self, risk_set: RiskSet) -> Iterator[tuple[int, PseudoRegression]]:
        if risk_set.fault or not 0 < risk_set.is_target.count_nonzero() < risk_set.n_known:
            return
        risk, values, counts = risk_set.risks[self.model], _pseudo_values(risk_set), risk_set.counts
        for index, coefficient in self.wanted.items():
            yield index, PseudoRegression(risk, values, counts, coefficient.fits_slope)

    def estimates(self) -> Iterator[Fitted]:
        for index, regression in self._regressions(self.risk_set):
            yield index, regression.coefficient, regression.influence()

    def resample(self, resample: Resample, into: Floats) -> None:
        for replicate, weights, drawn in resample.singly():
            rows = whole(np.flatnonzero(drawn))
            if weights.take(rows.whole).any():
                counts = (self.risk_set.counts * drawn).take(rows)
                for index, regression in self._regressions(self._recounted(self.risk_set.columns.take(rows), counts)):
                    into[index, replicate] = regression.coefficient
