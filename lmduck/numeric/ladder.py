"""Places many unsorted values among fewer sorted ones, such as all risks among the targets' risks, without a sort."""

from functools import cached_property

import numpy as np

from lmduck.numeric.arrays import Floats, Ints, pieces, sort_order

_BUCKETS_A_RUNG = 4
_FEW_VALUES = 2_000


class Ladder:
    """rungs: distinct, and rising."""

    def __init__(self, rungs: Floats) -> None:
        self._rungs = np.append(rungs, np.inf)

    @cached_property
    def _index(self) -> tuple[float, int, int, Ints]:
        """The leading bits of a positive float are about its logarithm, so they cut skewed values into even buckets.

        Gives the origin that makes the rungs positive, how many bits to drop, the first bucket, and the number of
        rungs before each bucket.
        """
        rungs = self._rungs[:-1]
        origin = 2 * rungs[0] - rungs[max(len(rungs) // 32, 1)]
        bits = (rungs - origin).view(np.int64)
        shift = (int(bits[-1] - bits[0]) // max(2 * _BUCKETS_A_RUNG * len(rungs), 4096)).bit_length()
        buckets = (bits >> shift) - (bits[0] >> shift)
        before = np.repeat(np.arange(len(rungs), dtype=np.int32), np.diff(buckets, prepend=-1))
        return origin, shift, int(bits[0] >> shift), before

    def below(self, values: Floats) -> Ints:
        """How many rungs lie strictly below each value."""
        if len(values) < max(_FEW_VALUES, len(self._rungs) // 16) or len(self._rungs) < 3:
            return np.searchsorted(self._rungs, values)
        (origin, shift, first, before), places = self._index, np.empty(len(values), np.intp)
        for rows in pieces(len(values)):
            own, place = values[rows], places[rows]
            np.maximum(own - origin, 0, out=place.view(float))
            place >>= shift
            place -= first
            place[:] = before.take(place, mode="clip")
            # Few values lie above a rung in their own bucket, and very few above two.
            late = np.flatnonzero(own > self._rungs.take(place))
            place[late] += 1
            late = late[own.take(late) > self._rungs.take(place.take(late))]
            order, ordered = sort_order(own.take(late))
            place[late.take(order)] = np.searchsorted(self._rungs, ordered)
        return places

    def is_on_rung(self, values: Floats, below: Ints) -> np.ndarray:
        return np.asarray(self._rungs.take(below) == values)
