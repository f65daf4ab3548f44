"""Reverse Kaplan-Meier weights, within strata. Twin of sql/40_kaplan_meier.sql."""

from functools import cached_property

import numpy as np

from lmduck.numeric.arrays import Counts, Floats, Ints, pieces, ratio
from lmduck.numeric.censoring import CensoringModel
from lmduck.numeric.steps import Steps


def _survival(steps: Steps, slot_sizes: Floats) -> tuple[Floats, Floats]:
    """Censoring survival just after each step, and the number at risk. Columns, if any, are replicates."""
    n_censored = slot_sizes[1::2]
    at_risk = steps.at_risk(slot_sizes[::2] + n_censored)
    # An empty risk set has no censoring, so any denominator serves.
    return steps.running(1 - n_censored / np.maximum(at_risk, 1), np.multiply), at_risk


def _slot_weights(survival: Floats) -> Floats:
    table = np.zeros((2 * len(survival), *survival.shape[1:]))
    np.divide(1, survival, out=table[::2], where=survival > 0)
    return table


class KaplanMeier(CensoringModel):
    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.survival, self._at_risk = _survival(steps, steps.slot_sizes)
        self.weights = _slot_weights(self.survival).take(steps.slot)

    def runs_out(self) -> tuple[int, float] | None:
        """The stratum and time at which follow-up ends before the horizon, if it does."""
        for step in np.flatnonzero(self.survival == 0)[:1]:
            return int(np.searchsorted(self.steps.bounds, step, "right")) - 1, float(self.steps.times[step])
        return None

    def to_influence(self, residuals: Floats) -> None:
        # log weight = sum over steps of log(at risk) - log(at risk - censored); differentiate each.
        steps, n_censored = self.steps, self.steps.slot_sizes[1::2]
        per_survivor = ratio(steps.at_risk(steps.totals(residuals)), self._at_risk - n_censored, 0)
        by_slot = np.empty(2 * len(n_censored))
        by_slot[::2] = -steps.running(per_survivor * n_censored / np.maximum(self._at_risk, 1))
        by_slot[1::2] = by_slot[::2] + per_survivor
        for rows in pieces(len(residuals)):
            residuals[rows] += by_slot.take(steps.slot[rows])

    def resampled(self, counts: Counts) -> tuple[Floats, Ints]:
        from lmduck.numeric.kernels import slot_sizes

        steps = self._merged_steps
        survival, _ = _survival(steps, slot_sizes(counts, steps.slot, 2 * len(steps.times)).astype(float))
        table = _slot_weights(survival)
        table[:, (survival[steps.bounds[1:] - 1] == 0).any(axis=0)] = np.nan
        return table, steps.slot

    def table_rows(self) -> int:
        return 2 * len(self._merged_steps.times)

    @cached_property
    def _merged_steps(self) -> Steps:
        """Censorings with no known outcome between them act as one, since their factors telescope."""
        steps = self.steps
        opens = np.append(True, steps.slot_sizes[:-2:2] > 0)
        opens[steps.bounds[:-1]] = True
        opens[np.minimum(steps.bounds[:-1] + 1, len(opens) - 1)] = True
        merged = np.cumsum(opens) - 1
        bounds = np.append(merged[steps.bounds[:-1]], merged[-1] + 1)
        return Steps(merged.take(steps.step), steps.censored, steps.times[opens], bounds)
