"""Exact quantiles of values that are held in parts, and groups by them."""

from collections.abc import Sequence

import numpy as np

from lmduck.numeric.arrays import Floats, Ints, sort_order
from lmduck.numeric.parts import Parts

# A part's values in rising order, and the count reached before each and after the last. None if each counts once.
_Sorted = tuple[Floats, Floats | None]


def _sorted(values: Floats, counts: Floats | None) -> _Sorted:
    if counts is None:
        is_new = (ordered := np.sort(values))[1:] != ordered[:-1]
        if 4 * np.count_nonzero(is_new) >= len(is_new):
            return ordered, None
        starts = np.append(0, np.flatnonzero(is_new) + 1)
        return ordered.take(starts), np.append(starts, len(ordered)).astype(float)
    order, ordered = sort_order(values)
    return ordered, np.append(0, np.cumsum(counts.take(order)))


def _around(part: _Sorted, limits: Floats) -> tuple[Floats, Floats, Floats]:
    """The count up to each limit, the last value up to it, and the first value above it."""
    ordered, reached = part
    if not len(ordered):
        return np.zeros(len(limits)), np.full(len(limits), -np.inf), np.full(len(limits), np.inf)
    n = np.searchsorted(ordered, limits, "right")
    last = np.where(n > 0, ordered.take(n - 1, mode="clip"), -np.inf)
    following = np.where(n < len(ordered), ordered.take(n, mode="clip"), np.inf)
    return n.astype(float) if reached is None else reached.take(n), last, following


class Distribution:
    """Each value counts once, or as often as its count says. There must be at least one."""

    def __init__(self, values: Parts[Floats], counts: Parts[Floats] | None = None) -> None:
        self._parts = values.map(_sorted, counts).kept()
        self._sorted = [part for part in self._parts.each() if len(part[0])]
        self.size = float(sum(len(ordered) if reached is None else reached[-1] for ordered, reached in self._sorted))

    def _around(self, limits: Floats) -> tuple[Floats, Floats, Floats]:
        counts, lasts, followings = zip(*(_around(part, limits) for part in self._sorted), strict=True)
        return np.sum(counts, axis=0), np.max(lasts, axis=0), np.min(followings, axis=0)

    def at(self, places: Floats) -> Floats:
        """The least value at which the count exceeds each place, so that place 0 gives the smallest."""
        if len(self._sorted) == 1:
            ordered, reached = self._sorted[0]
            rank = places.astype(np.intp) if reached is None else np.searchsorted(reached[1:], places, "right")
            return ordered.take(rank, mode="clip")
        low = np.full(len(places), min(ordered[0] for ordered, _ in self._sorted))
        high = np.full(len(places), max(ordered[-1] for ordered, _ in self._sorted))
        # By bisection, in which both ends are always values that occur.
        while (is_open := low < high).any():
            count, last, following = self._around(np.clip(low / 2 + high / 2, low, np.nextafter(high, low)))
            is_beyond = count > places
            low, high = np.where(is_open & ~is_beyond, following, low), np.where(is_open & is_beyond, last, high)
        return low

    def after(self, values: Floats) -> Floats:
        """The next higher value after each, or infinity."""
        return self._around(values)[2]

    def top_sum(self, n: int) -> float:
        """Of the largest values, up to a count of n."""
        (least,) = self.at(np.array([self.size - n]))

        def excess(part: _Sorted) -> float:
            ordered, reached = part
            above = ordered[(first := np.searchsorted(ordered, least, "right")) :] - least
            return float(above.sum() if reached is None else above @ np.diff(reached[first:]))

        return float(n * least + self._parts.map(excess).total())

    def interpolated(self, shares: Sequence[float] | Floats) -> Floats:
        """np.quantile, as if each value were repeated. No count may be under 1."""
        places = np.multiply(shares, self.size - 1)
        own, following = np.split(self.at(np.append(places, places + 1)), 2)
        return np.asarray(own + (following - own) * np.clip(places + 1 - self._around(own)[0], 0, 1))


def quantiles(values: Parts[Floats], shares: Sequence[float] | Floats, counts: Parts[Floats] | None = None) -> Floats:
    if counts is not None:
        values, counts = values[counts > 0], counts[counts > 0]
        # Weights that were scaled down, such as to a sum of 1, stand for at least one subject each.
        counts = counts / min(counts.min(), 1)
    return Distribution(values, counts).interpolated(shares)


def _group_of(values: Floats, starts: Sequence[float]) -> Ints:
    groups = np.zeros(len(values), np.int8)
    for start in starts:
        groups += (values >= start).view(np.int8)
    return groups


def groups_of(values: Parts[Floats], n_groups: int, cuts: list[float], counts: Parts[Floats] | None) -> Parts[Ints]:
    """Each row's group from 0, by cuts if there are any and else by quantiles, with ties together."""
    if not cuts:
        spread = Distribution(values, counts)
        cuts = np.nextafter(spread.at(spread.size * (np.arange(1, n_groups) / n_groups - 1e-12)), np.inf).tolist()
    return values.map(_group_of, cuts)
