"""Follow-up as steps of the censoring curve: the one sort that every censoring model needs."""

from itertools import pairwise

import numpy as np

from lmduck.numeric.arrays import Flags, Floats, Ints, from_end, sort_order

_SPARE_BINS = 8


class Steps:
    """Each stratum has an opening step, then one step for each of its censoring times.

    A subject's step is the last censoring for which they were at risk. Outcomes known at a
    censoring time come first, so those subjects stay on the step before.
    """

    def __init__(self, step: Ints, censored: Flags, times: Floats, bounds: Ints) -> None:
        self.step, self.censored = step, censored
        self.times = times  # Of each step; 0 for an opening step.
        self.bounds = bounds  # Stratum k owns the steps from bounds[k] to before bounds[k + 1].
        self.censored_rows = np.flatnonzero(censored)
        # Subjects in one slot have the same step and are all censored, or all known.
        self.slot = 2 * step
        self.slot[self.censored_rows] += 1
        # Most subjects are on the last step. Dealing them over spare bins lets additions overlap.
        spare = np.tile(np.arange(_SPARE_BINS, dtype=np.int8), len(step) // _SPARE_BINS + 1)[: len(step)]
        self._bins = step + spare * (step == len(times) - 1)
        n_censored = np.bincount(step.take(self.censored_rows), minlength=len(times))
        self.slot_sizes = np.stack([self.totals(None) - n_censored, n_censored], axis=1).ravel()

    def totals(self, values: Floats | None) -> Floats:
        """Sums over the subjects on each step, or their number."""
        last = len(self.times) - 1
        totals = np.bincount(self._bins, values, last + _SPARE_BINS).astype(float, copy=False)
        totals[last] = totals[last:].sum()
        return totals[: last + 1]

    def at_risk(self, totals: Floats) -> Floats:
        """Sums over each step's risk set, from sums over the subjects on each step."""
        return np.concatenate([from_end(totals[first:end]) for first, end in pairwise(self.bounds)])

    def running(self, values: Floats, combine: np.ufunc = np.add) -> Floats:
        return np.concatenate([combine.accumulate(values[first:end]) for first, end in pairwise(self.bounds)])


def find_steps(
    elapsed: Floats, censored: Flags, horizon: float, tolerance: float, stratum: Ints | None = None
) -> Steps:
    # Only those who leave before the horizon need sorting.
    early = np.flatnonzero(elapsed < horizon)
    order, times = sort_order(elapsed.take(early))
    early = early.take(order)
    n_strata = 1 if stratum is None else int(stratum.max()) + 1
    if stratum is not None:
        order = np.argsort(stratum.take(early).astype(np.uint16), kind="stable")
        early, times = early.take(order), times.take(order)
    is_censored = censored.take(early)

    opens_instant = np.ones(len(early), bool)
    np.greater(times[1:] - times[:-1], tolerance, out=opens_instant[1:])
    if stratum is not None:
        opens_instant[1:] |= np.diff(stratum.take(early)) != 0
    firsts = np.flatnonzero(opens_instant)
    sizes = np.diff(firsts, append=len(early))
    is_step = np.logical_or.reduceat(is_censored, firsts) if len(early) else np.zeros(0, bool)
    instant_stratum = np.zeros(len(firsts), int) if stratum is None else stratum.take(early.take(firsts))
    step_after = np.cumsum(is_step) + instant_stratum

    bounds = np.append(0, np.cumsum(np.bincount(instant_stratum[is_step], minlength=n_strata) + 1))
    step = np.full(len(elapsed), bounds[1] - 1) if stratum is None else (bounds[1:] - 1).take(stratum)
    step[early] = np.repeat(step_after - is_step, sizes) + is_censored
    step_times = np.zeros(bounds[-1])
    step_times[step_after[is_step]] = times.take(firsts[is_step])
    return Steps(step, censored, step_times, bounds)
