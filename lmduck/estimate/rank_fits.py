"""The metrics that follow from the order of the risks."""

from collections.abc import Iterator

import numpy as np

from lmduck.catalogue import Auc, AveragePrecision
from lmduck.estimate.fit import Fit, Fitted, Resample
from lmduck.numeric.arrays import CENSORED, COMPETING, TARGET, Flags, Floats, Ints, sort_order
from lmduck.numeric.concordance import TargetPairs, c_index
from lmduck.numeric.parts import whole


class AucFit(Fit[Auc]):
    def estimates(self) -> Iterator[Fitted]:
        risk_set = self.risk_set
        ranking, weights = risk_set.ranking(self.model), risk_set.weights
        aucs = {
            with_competing: ranking.auc(weights if with_competing else weights * (risk_set.outcome != COMPETING))
            for with_competing in {auc.competing_are_controls for auc in self.wanted.values()}
        }
        for index, auc in self.wanted.items():
            found = aucs[auc.competing_are_controls]
            if auc.compares_targets:
                found = c_index(self._target_pairs(), *found, risk_set.is_target, weights)
            yield index, *found

    def _target_pairs(self) -> TargetPairs:
        is_target = self.risk_set.is_target
        order, risk = sort_order(self.risk[is_target].joined())
        elapsed = self.risk_set.columns["elapsed"][is_target].joined().take(order)
        return TargetPairs(order, risk, elapsed, self.risk_set.cell.tolerance)

    def prepare_resampling(self) -> None:
        self._compared = {index: self._cases_and_controls(auc) for index, auc in self.wanted.items()}
        self._pairs = {index: self._target_pairs() for index, auc in self.wanted.items() if auc.compares_targets}

    def _cases_and_controls(self, auc: Auc) -> tuple[Ints, Flags, Flags]:
        """The rows that are compared, by rising risk; which are cases; and where to count concordant pairs."""
        outcome = self.risk_set.outcome.whole
        rows = np.flatnonzero((outcome != CENSORED) & ((outcome != COMPETING) | auc.competing_are_controls))
        order, risk = sort_order(self.risk.whole.take(rows))
        is_case = outcome.take(rows := rows.take(order)) == TARGET
        ends_tie = np.append(risk[1:] != risk[:-1], True)[: len(risk)]
        # Pairs need counting only just before and after a tie that holds a case.
        has_case = np.diff(np.cumsum(is_case)[ends_tie], prepend=0) > 0
        ends_tie[ends_tie] = has_case | np.append(has_case[1:], True)[: len(has_case)]
        return rows, is_case, ends_tie

    def resample(self, resample: Resample, into: Floats) -> None:
        from lmduck.numeric import kernels

        counts, table, row = resample
        for index, (order, is_case, ends_tie) in self._compared.items():
            into[index] = kernels.auc(counts, table, row.take(order), order, is_case, ends_tie)
        for index, pairs in self._pairs.items():
            is_target = self.risk_set.is_target.whole
            (others,) = kernels.term_sums(counts, table, row, 1.0 * ~is_target[:, None])
            rows = np.flatnonzero(is_target).take(pairs.rows)
            targets = Resample(counts.take(rows, axis=0), table, row.take(rows))
            for replicate, weights, drawn in targets.singly() if len(rows) else ():
                into[index, replicate] = pairs.c_index(into[index, replicate], others[replicate], weights * drawn)[0]


class PrecisionFit(Fit[AveragePrecision]):
    def estimates(self) -> Iterator[Fitted]:
        for index in self.wanted:
            yield index, self.risk_set.ranking(self.model).average_precision(self.risk_set.weights), None

    def prepare_resampling(self) -> None:
        self._ranking = self.risk_set.ranking(self.model)

    def resample(self, resample: Resample, into: Floats) -> None:
        for replicate, weights, drawn in resample.singly():
            into[list(self.wanted), replicate] = self._ranking.average_precision(whole(weights * drawn))
