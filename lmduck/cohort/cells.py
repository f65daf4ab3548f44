"""The landmarks and horizons to validate."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

from lmduck import limits
from lmduck.engines.base import Engine
from lmduck.findings import InputError
from lmduck.protocol import Protocol

Pair = tuple[float, float]


@dataclass(frozen=True)
class Cell:
    number: int
    landmark: float
    horizon: float
    models: tuple[int, ...] = ()  # Those with predictions in it.

    @property
    def tolerance(self) -> float:
        return _tolerance(self.landmark, self.horizon)


def _tolerance(landmark: float, horizon: float) -> float:
    """As lm_tolerance in sql/00_terms.sql."""
    return 1e-9 * (abs(landmark) + horizon)


def _snapped(value: float, ordered: list[float], tolerance: float, may_add: bool) -> float | None:
    index = bisect_left(ordered, value - tolerance)
    if index < len(ordered) and ordered[index] <= value + tolerance:
        return ordered[index]
    if may_add:
        insort(ordered, value)
    return value if may_add else None


def plan_cells(protocol: Protocol, found: Iterable[Pair]) -> tuple[list[Pair], dict[Pair, int]]:
    """The cells, horizon by horizon, and the cell of each pair found in the predictions that is wanted."""
    landmarks, horizons = list(protocol.landmarks or []), list(protocol.horizons or [])
    limits.require_at_most(limits.LANDMARK_PAIRS, len(landmarks) * len(horizons), *_TOO_MANY)
    pairs = set(product(landmarks, horizons))
    placed = {}
    for given in sorted(found):
        landmark = _snapped(given[0], landmarks, _tolerance(*given), protocol.landmarks is None)
        horizon = _snapped(given[1], horizons, _tolerance(*given), protocol.horizons is None)
        if landmark is not None and horizon is not None:
            placed[given] = landmark, horizon
    pairs |= set(placed.values())
    # A listed time without predictions gets an empty cell, so that its absence shows.
    pairs |= set(product(set(protocol.landmarks or []) - {pair[0] for pair in pairs}, {pair[1] for pair in pairs}))
    pairs |= set(product({pair[0] for pair in pairs}, set(protocol.horizons or []) - {pair[1] for pair in pairs}))
    limits.require_at_most(limits.LANDMARK_PAIRS, len(pairs), *_TOO_MANY)
    grid = sorted(pairs, key=lambda pair: pair[::-1])
    numbers = {pair: number for number, pair in enumerate(grid)}
    return grid, {given: numbers[pair] for given, pair in placed.items()}


def stated_grid(protocol: Protocol, horizons: Iterable[float] = ()) -> list[Pair]:
    """For runs that have no `predictions` to find the cells in."""
    grid, _ = plan_cells(protocol, product(protocol.landmarks or [], horizons))
    if not grid:
        raise InputError("Without `predictions`, the protocol must list `landmarks` and `horizons`.")
    return grid


def define_cells(engine: Engine, grid: list[Pair]) -> str:
    return engine.constants("cells", "cell, landmark, horizon", [(number, *pair) for number, pair in enumerate(grid)])


_TOO_MANY = "pairs of landmark and horizon", "List a few `landmarks`. Predictions made at any time are `scores`."
