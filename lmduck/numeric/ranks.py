"""Everything that follows from the order of the risks. The AUC is the twin of sql/52_auc.sql."""

import numpy as np

from lmduck.numeric.arrays import Flags, Floats, Ints, from_end, narrowed, ratio
from lmduck.numeric.ladder import Ladder
from lmduck.numeric.parts import Parts
from lmduck.numeric.quantiles import Distribution


class Ranking:
    """One model's risks, placed among the distinct risks of the cases, which is all that ranks need.

    Each such risk has three slots: the controls between it and the one below, the controls tied with it, and its
    cases. Give a weight of 0 to those who are neither case nor control.
    """

    def __init__(self, risk: Parts[Floats], is_case: Parts[Flags]) -> None:
        rungs = np.unique(risk.map(lambda own, chosen: own.compress(chosen), is_case).joined())
        ladder, self._n_slots = Ladder(rungs), 3 * (len(rungs) + 1)

        def slots(own: Floats, chosen: Flags) -> Ints:
            slot = ladder.below(own)
            within = ladder.is_on_rung(own, slot).view(np.int8) + chosen.view(np.int8)
            slot *= 3
            slot += within
            return narrowed(slot, self._n_slots)

        self._slot = risk.map(slots, is_case).kept()

    def _totals(self, weights: Parts[Floats]) -> tuple[Floats, Floats, Floats]:
        between, tied, cases = self._slot.bincount(weights, self._n_slots).reshape(-1, 3).T
        return between, tied, cases

    def auc(self, weights: Parts[Floats]) -> tuple[float, Parts[Floats]]:
        """The AUC, and each subject's influence on it with the weights held fixed."""
        between, tied, cases = self._totals(weights)
        up_to, from_here = np.cumsum(between + tied), from_end(cases)
        all_controls, all_cases = up_to[-1], from_here[0]
        if not (all_controls and all_cases):
            return np.nan, weights * 0.0

        # Placement values: the share of the other class with which each subject is concordant, ties counting half.
        shares = np.empty((len(cases), 3))
        shares[:, 0], shares[:, 1] = from_here / all_cases, (from_here - cases / 2) / all_cases
        shares[:, 2] = case_share = (up_to - tied / 2) / all_controls
        auc = np.dot(cases, case_share) / all_cases if (case_share[cases > 0] < 1).any() else 1.0
        shares -= auc
        shares /= [all_controls, all_controls, all_cases]

        def influence(slot: Ints, own: Floats) -> Floats:
            values = shares.take(slot, mode="clip")
            values *= own
            return values

        return auc, self._slot.map(influence, weights)

    def average_precision(self, weights: Parts[Floats]) -> float:
        between, tied, cases = self._totals(weights)
        flagged = from_end(tied + cases) + np.append(from_end(between)[1:], 0)
        return float(ratio(np.dot(cases, ratio(from_end(cases), flagged, 0)), cases.sum()))


def confusion(risk: Parts[Floats], is_case: Parts[Flags], weights: Parts[Floats], thresholds: Floats) -> Floats:
    """For each threshold, the weighted true positives, false positives, false negatives and true negatives."""
    rungs, place = np.unique(thresholds[np.isfinite(thresholds)]), np.zeros(len(thresholds), np.intp)
    slot = 2 * risk.map(Ladder(np.nextafter(rungs, -np.inf)).below) + ~is_case
    flagged = from_end(slot.bincount(weights, 2 * len(rungs) + 4).reshape(-1, 2))
    place[thresholds > -np.inf] = np.searchsorted(rungs, thresholds[thresholds > -np.inf]) + 1
    return np.hstack([flagged[place], flagged[0] - flagged[place]])


def corners(risk: Parts[Floats], is_case: Parts[Flags], weights: Parts[Floats], most: int) -> Floats:
    """At most `most` thresholds, spread evenly along the ROC curve. All distinct risks if that is fewer."""
    spread, cases = Distribution(risk[weights > 0]), np.sort(risk[is_case].joined())
    thinned = np.append(
        spread.at(np.arange(0, spread.size, spread.size // (5 * most) + 1)), cases[:: len(cases) // (5 * most) + 1]
    )
    # With the next higher risk after each, so that a heavy tie keeps its shape.
    thresholds = np.union1d(thinned, (following := spread.after(thinned))[following < np.inf])
    if len(thresholds) <= most:
        return thresholds
    hits, false_alarms, _, _ = confusion(risk, is_case, weights, thresholds).T
    travelled = 2 - ratio(hits, hits[0], 1) - ratio(false_alarms, false_alarms[0], 1)
    after = np.searchsorted(travelled, np.linspace(0, 2, most // 2))
    return thresholds[np.unique(np.clip(np.append(after - 1, after), 0, len(thresholds) - 1))]
