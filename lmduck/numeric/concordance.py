"""The C index: the AUC's pairs, and also the pairs of targets, of which the earlier should have the higher risk."""

import numpy as np

from lmduck.numeric.arrays import Flags, Floats, Ints, sort_order, stable_order
from lmduck.numeric.parts import Parts


def _numbered(is_new: np.ndarray, n: int) -> Ints:
    """Numbers the runs among n items, given which of those after the first begin one."""
    return np.append(0, np.cumsum(is_new))[:n]


def _inverted(rank: Ints, weights: Floats) -> Floats:
    """For each item, by rank, the weight of those with which it is out of order. rank is a permutation.

    A radix sort from the highest bit. Each pass moves an item in one direction only, past items with which it is out
    of order, so their weight is the change in the running sum at that item.
    """
    n, rank = len(rank), rank.astype(np.int32)
    passed, running, order = np.zeros(n), np.cumsum(weights), np.empty(n, np.intp)
    for bit in reversed(range(max(n - 1, 0).bit_length())):
        half = 1 << bit
        is_high = (rank & half) != 0
        low, high = np.flatnonzero(~is_high), np.flatnonzero(is_high)
        # Every block but the last has as many low items as high ones.
        whole = n // (2 * half) * half
        blocks = order[: 2 * whole].reshape(-1, 2, half)
        blocks[:, 0], blocks[:, 1] = low[:whole].reshape(-1, half), high[:whole].reshape(-1, half)
        order[2 * whole :] = np.append(low[whole:], high[whole:])
        rank, weights, passed, moved = rank.take(order), weights.take(order), passed.take(order), running.take(order)
        np.cumsum(weights, out=running)
        moved -= running
        passed += np.abs(moved, out=moved)
    return passed


def _in_group(group: Ints, weights: Floats) -> Floats:
    return np.bincount(group, weights).astype(float, copy=False).take(group)


class TargetPairs:
    """The pairs of targets at different times. The arguments list the targets by rising risk."""

    def __init__(self, rows: Ints, risk: Floats, elapsed: Floats, tolerance: float) -> None:
        n = len(rows)
        latest_first, times = sort_order(-elapsed)
        instant = np.empty(n, np.intp)
        instant[latest_first] = _numbered(np.diff(times) > tolerance, n)
        is_new_risk = risk[1:] != risk[:-1]
        self._ties: tuple[Ints, Ints] | None = None
        if not is_new_risk.all():
            # Each order breaks its ties by the other, so that no tied pair is out of order.
            same_risk = _numbered(is_new_risk, n)
            order = latest_first.take(stable_order(same_risk.take(latest_first)))
            rows, instant = rows.take(order), instant.take(order)
            self._ties = same_risk, _numbered(is_new_risk | (np.diff(instant) != 0), n)
        self.rows, self._instant = rows, instant
        self._rank = np.empty(n, np.intp)
        self._rank[stable_order(instant)] = np.arange(n)

    def partners(self, weights: Floats) -> tuple[Floats, Floats]:
        """For each of `rows`, the weight of the targets at other times, and of the discordant ones with ties halved."""
        discordant = _inverted(self._rank, weights).take(self._rank)
        if self._ties:
            same_risk, same_both = self._ties
            discordant += (_in_group(same_risk, weights) - _in_group(same_both, weights)) / 2
        by_instant = np.bincount(self._instant, weights)
        return (by_instant.sum() - by_instant).take(self._instant), discordant

    def c_index(self, auc: float, others: float, weights: Floats) -> tuple[float, float, Floats]:
        """From the AUC, the total weight of the non-targets, and the weights of `rows`.

        Also gives the total weight of the pairs, and each target's influence through the pairs of targets.
        """
        compared, discordant = self.partners(weights)
        mixed = weights.sum() * others
        total = mixed + np.dot(weights, compared) / 2
        if not total:
            return np.nan, 0, np.zeros(len(weights))
        error = ((mixed * (1 - auc) if mixed else 0) + np.dot(weights, discordant) / 2) / total
        return max(1 - error, 0), total, weights * (error * compared - discordant) / total


def c_index(
    pairs: TargetPairs, auc: float, auc_influence: Parts[Floats], is_target: Parts[Flags], weights: Parts[Floats]
) -> tuple[float, Parts[Floats]]:
    """The C index, and each subject's influence on it with the weights held fixed. pairs.rows count only targets."""
    of_targets = weights[is_target].kept()
    own = of_targets.joined()
    targets, others, among_targets = own.sum(), weights.dot(~is_target * 1.0), np.empty(len(own))
    value, total, among_targets[pairs.rows] = pairs.c_index(auc, others, own.take(pairs.rows))
    gap, scale = ((auc - value) / total, targets * others / total) if targets and others else (0, 0)

    def influence(weight: Floats, is_own: Flags, of_auc: Floats, among: Floats) -> Floats:
        values = weight * (gap * targets) + of_auc * scale
        rows = np.flatnonzero(is_own)
        values[rows] += weight.take(rows) * (gap * (others - targets)) + among
        return values

    return value, weights.map(influence, is_target, auc_influence, of_targets.like(among_targets))
