"""Alerts as a ward meets them: each silences the subject's next ones for a while."""

import numpy as np

from lmduck.numeric.arrays import Floats, Ints, narrowed, pieces, search_within


def in_time_order(group: Ints, time: Floats) -> tuple[Ints, Ints, Floats]:
    """The rows by group and then by time; where each group ends in that order; and each row's time until the next.

    Group, a rounded time and the row's index are packed into one integer, since a plain sort is much the fastest.
    """
    if not len(time):
        return group, group, time.copy()
    index_bits, sizes = len(time).bit_length(), np.bincount(group)
    rank = np.cumsum(sizes > 0, dtype=np.int64)
    time_bits, earliest = min(63 - index_bits - int(rank[-1]).bit_length(), 50), time.min()
    rank <<= time_bits
    scale, order = (2.0**time_bits - 1) / max(time.max() - earliest, 1e-280), np.empty(len(time), np.int64)
    for rows in pieces(len(time)):
        keys = rank.take(group[rows]) | ((time[rows] - earliest) * scale).astype(np.int64)
        order[rows] = (keys << index_bits) | np.arange(rows.start, rows.stop)
    order.sort()
    order &= (1 << index_bits) - 1
    ends = np.cumsum(sizes[sizes > 0]) - 1
    gaps = _gaps(order, ends, time)
    if gaps.min() < 0:  # Two times were too close for the rounding.
        gaps = _gaps(order := np.lexsort((time, group)), ends, time)
    return narrowed(order, len(order)), ends, gaps


def _gaps(order: Ints, ends: Ints, time: Floats) -> Floats:
    gaps = np.empty(len(time))
    for rows in pieces(len(time) - 1):
        gaps[order[rows]] = np.diff(time.take(order[rows.start : rows.stop + 1]))
    gaps[order.take(ends)] = np.inf
    return gaps


def unsilenced(subject: Ints, time: Floats, snooze: float, tolerance: float) -> Ints:
    """Which flagged rows, given in time order, raise an alert. All subjects advance together, an alert at a time."""
    if not (snooze > 0 and len(subject)):
        return np.arange(len(subject))
    current = np.append(0, np.flatnonzero(subject[1:] != subject[:-1]) + 1)
    end, fired = np.append(current[1:], len(subject)), []
    while len(current):
        fired.append(current)
        now = time.take(current)
        following = search_within(time, current + 1, end, now + (snooze - tolerance) - 1e-9 * np.abs(now))
        current, end = following[following < end], end[following < end]
    return np.concatenate(fired)
