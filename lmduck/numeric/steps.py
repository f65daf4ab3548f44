"""The distinct censoring times (steps of the censoring survival curve), and the step on which each subject leaves."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lmduck.numeric.arrays import Blocks, Floats, Ints, from_end, narrowed
from lmduck.numeric.ladder import Ladder
from lmduck.numeric.parts import Parts

T = TypeVar("T", bound=np.generic)


@dataclass(frozen=True)
class Steps:
    """Each stratum has an opening step at time 0, then one step for each of its censoring times."""

    times: Floats
    bounds: Ints  # Stratum k owns the steps from bounds[k] to before bounds[k + 1].

    @property
    def strata(self) -> Ints:
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))

    def at_risk(self, totals: Floats) -> Floats:
        """Sums over those at risk at each step, from sums over the subjects on each step."""
        return _joined([from_end(totals[first:end]) for first, end in pairwise(self.bounds)])

    def running(self, values: Floats, combine: np.ufunc = np.add) -> Floats:
        return _joined([combine.accumulate(values[first:end]) for first, end in pairwise(self.bounds)])

    def last_before(self, stratum: Parts[Ints], times: Parts[Floats], horizon: float) -> Parts[Ints]:
        """The last step strictly before each time in its stratum, or the opening step."""
        ladder = Ladder(_end_to_end(self.strata, self.times, horizon))
        found = stratum.map(_end_to_end, times, horizon).map(ladder.below)
        return stratum.look_up(self.bounds).map(np.maximum, found - 1)


@dataclass(frozen=True)
class Exits:
    """For one part's subjects. A subject's step is the last censoring time at which they were at risk.

    At tied times events precede censorings, so a subject with an event at a censoring time belongs to the step before.
    """

    blocks: Blocks
    step: Ints  # Of the last rows only. Those before them, often most, are all on the final step.
    n_steps: int

    @property
    def censored_step(self) -> Ints:
        return self.step[len(self.step) - (self.blocks.n - self.blocks.n_known) :]

    def totals(self, values: Floats | None, factors: Floats | None = None) -> Floats:
        """Sums of values, times any factors, over the subjects on each step; or else their number."""
        first = self.blocks.n - len(self.step)
        if values is None:
            listed, unlisted = None, float(first)
        elif factors is None:
            listed, unlisted = values[first:], values[:first].sum()
        else:
            listed, unlisted = values[first:] * factors[first:], np.dot(values[:first], factors[:first])
        totals = np.bincount(self.step, listed, self.n_steps).astype(float, copy=False)
        totals[-1] += unlisted
        return totals

    def of_subjects(self, by_step: NDArray[T]) -> NDArray[T]:
        first, values = self.blocks.n - len(self.step), np.empty(self.blocks.n, by_step.dtype)
        values[:first] = by_step[-1]
        by_step.take(self.step, out=values[first:], mode="clip")
        return values


def merged(steps: Steps, exits: Exits) -> tuple[Steps, Exits]:
    """With censorings that have no known outcome between them as one step."""
    n_known = exits.totals(None) - np.bincount(exits.censored_step, minlength=exits.n_steps)
    opens = np.append(True, n_known[:-1] > 0)
    opens[steps.bounds[:-1]] = True
    opens[np.minimum(steps.bounds[:-1] + 1, len(opens) - 1)] = True
    number = np.cumsum(opens) - 1
    bounds = np.append(number[steps.bounds[:-1]], number[-1] + 1)
    return Steps(steps.times[opens], bounds), Exits(exits.blocks, number.take(exits.step), int(bounds[-1]))


def _joined(pieces: list[Floats]) -> Floats:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _end_to_end(stratum: Ints, times: Floats, horizon: float) -> Floats:
    """The strata's times laid along one axis, so that one search serves all."""
    return np.asarray(stratum * (2.0 * horizon) + times)


def find_steps(
    elapsed: Parts[Floats], blocks: Parts[Blocks], horizon: float, tolerance: float, stratum: Parts[Ints] | None = None
) -> tuple[Steps, Parts[Exits]]:
    """stratum may run on past the subjects, with strata in which nobody ends."""

    def on_axis(times: Floats, own: Ints | None, rows: slice) -> Floats:
        return times[rows] if own is None else _end_to_end(own[rows], times[rows], horizon)

    censorings = elapsed.map(on_axis, stratum, blocks.map(lambda own: own.censored)).map(np.unique).joined()
    n_strata = 1 if stratum is None else int(stratum.max()) + 1
    # An opening step lies in the gap before its stratum's times.
    points = np.sort(np.append(censorings, horizon * (2 * np.arange(n_strata) - 0.5)))
    # Censorings within the tolerance of each other are one step.
    firsts = np.flatnonzero(np.append(True, points[1:] > points[:-1] + tolerance))
    of_step = np.floor(points.take(firsts) / (2 * horizon) + 0.375)
    bounds = np.searchsorted(of_step, np.arange(n_strata + 1))
    steps = Steps(np.maximum(points.take(firsts) - 2.0 * horizon * of_step, 0), bounds)
    passed = Ladder((np.append(points.take(firsts[1:] - 1), points[-1]) + tolerance)[1:])

    def exits(times: Floats, own: Ints | None, counts: Blocks) -> Exits:
        step = passed.below(on_axis(times, own, slice(counts.n_event_free, counts.n)))
        step[counts.n_known - counts.n_event_free :] += 1
        if own is not None:
            lasts = narrowed(bounds[1:] - 1, len(firsts))
            step = np.append(lasts.take(own[: counts.n_event_free]), narrowed(step, len(firsts)))
        return Exits(counts, step, len(firsts))

    return steps, elapsed.map(exits, stratum, blocks).kept()
