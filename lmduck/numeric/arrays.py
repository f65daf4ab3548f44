"""Array types and the outcome codes of sql/01_codes.sql."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Multiplicities = NDArray[np.uint8]  # How often each subject (row) is drawn in each replicate (column).

CENSORED, TARGET, COMPETING, EVENT_FREE = range(4)
_PIECE = 1 << 16


class Blocks(NamedTuple):
    """Rows are stored in three blocks: event-free, other known outcomes, censored. Most steps can skip a block."""

    n_event_free: int
    n_known: int
    n: int

    @classmethod
    def of(cls, outcome: Ints) -> "Blocks":
        is_free = outcome == EVENT_FREE
        blocks = cls(int(np.count_nonzero(is_free)), int(np.count_nonzero(outcome)), len(outcome))
        assert is_free[: blocks.n_event_free].all() and not outcome[blocks.censored].any(), "See block_order."
        return blocks

    @property
    def known(self) -> slice:
        return slice(self.n_known)

    @property
    def censored(self) -> slice:
        return slice(self.n_known, self.n)


def block_order(outcome: Ints) -> Ints:
    """Puts rows into Blocks, and keeps their order within each."""
    is_free, is_censored = outcome == EVENT_FREE, outcome == CENSORED
    return np.concatenate([np.flatnonzero(block) for block in (is_free, ~(is_free | is_censored), is_censored)])


def pieces(n_rows: int) -> Iterator[slice]:
    """Slices whose temporary arrays stay in the CPU cache."""
    return (slice(first, min(first + _PIECE, n_rows)) for first in range(0, n_rows, _PIECE))


def from_end(values: Floats, axis: int = 0) -> Floats:
    """The reverse cumulative sum: each element plus all that follow it."""
    return np.flip(np.cumsum(np.flip(values, axis), axis), axis)


def ratio(top: Any, bottom: Any, otherwise: float = np.nan) -> Floats:
    shape = np.broadcast_shapes(np.shape(top), np.shape(bottom))
    return np.divide(top, bottom, out=np.full(shape, otherwise, float), where=np.not_equal(bottom, 0))


def narrowed(numbers: Ints, end: int) -> Ints:
    """Numbers below `end`, in as few bytes as they need. Fresh memory costs more than widening them at each use."""
    return numbers.astype(np.min_scalar_type(-end - 1))


def placed(values: Floats, rows: Flags | Ints, n: int) -> Floats:
    """The values of some rows, among zeros for the others."""
    every = np.zeros(n)
    every[rows] = values
    return every


def search_within(values: Floats, start: Ints, end: Ints, limits: Floats) -> Ints:
    """For each sorted stretch values[start:end], the index of its first value above the limit, or its end."""
    found, size = start.copy(), end - start
    for power in reversed(range(int(size.max(initial=0)).bit_length())):
        further = found + (1 << power)
        found = np.where((further <= end) & (values.take(further - 1, mode="clip") <= limits), further, found)
    return found


def stable_order(keys: Ints) -> Ints:
    """For whole numbers from 0. A plain sort, with each one's index in the low bits, is faster than argsort."""
    n_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + n_bits > 63:
        return np.argsort(keys, kind="stable")
    order = np.left_shift(keys, n_bits, dtype=np.int64)
    order |= np.arange(len(keys))
    order.sort()
    order &= (1 << n_bits) - 1
    return order


def sort_order(values: Floats) -> tuple[Ints, Floats]:
    """np.argsort and the sorted values, at twice the speed.

    A plain sort is much faster, so the low bits of each value are replaced by its index. The few values
    that differ only in those bits are then sorted again.
    """
    index_mask = (1 << max(len(values) - 1, 1).bit_length()) - 1
    lowest = values.min(initial=0)
    keys = (values - lowest if lowest else values).view(np.int64) & (np.iinfo(np.int64).max - index_mask)
    order = np.arange(len(values))
    keys |= order
    keys.sort()
    np.bitwise_and(keys, index_mask, out=order)
    ordered = values.take(order)
    if len(wrong := np.flatnonzero(ordered[1:] < ordered[:-1])):
        prefixes = np.unique(keys.take(wrong) & ~index_mask)
        starts, ends = np.searchsorted(keys, prefixes), np.searchsorted(keys, prefixes | index_mask, "right")
        rows = np.repeat(ends - np.cumsum(ends - starts), ends - starts) + np.arange((ends - starts).sum())
        moved = rows.take(np.argsort(ordered.take(rows)))
        order[rows], ordered[rows] = order.take(moved), ordered.take(moved)
    return order, ordered
