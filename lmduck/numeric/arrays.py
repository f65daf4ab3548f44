"""Array types and the outcome codes of sql/00_terms.sql."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Counts = NDArray[np.uint8]  # How often each subject (row) is drawn in each replicate (column).

CENSORED, TARGET, COMPETING, EVENT_FREE = range(4)


def from_end(values: Floats, axis: int = 0) -> Floats:
    """Each element plus all that follow it."""
    return np.flip(np.cumsum(np.flip(values, axis), axis), axis)


def ratio(top: Any, bottom: Any, otherwise: float = np.nan) -> Floats:
    shape = np.broadcast_shapes(np.shape(top), np.shape(bottom))
    return np.divide(top, bottom, out=np.full(shape, otherwise, float), where=np.not_equal(bottom, 0))


def dot(left: NDArray[Any], right: NDArray[Any]) -> float:
    """A dot product that does not wake BLAS threads, which would fight the cells' own."""
    return float(np.einsum("i,i->", left, right))
