"""IPCW weights from the reverse Kaplan-Meier estimate, within strata. Twin of sql/50_kaplan_meier.sql."""

from functools import cached_property
from math import inf

import numpy as np

from lmduck.numeric.arrays import Floats, Ints, Multiplicities, ratio
from lmduck.numeric.censoring import Fitted
from lmduck.numeric.parts import Parts
from lmduck.numeric.spells import Spells
from lmduck.numeric.steps import Steps, merged


class KaplanMeier(Fitted):
    """At each censoring, those who go on in the same stratum share the weight of the censored."""

    def __init__(self, spells: Spells, sampling: Parts[Floats] | None = None, balance: float = inf) -> None:
        super().__init__(spells, sampling, balance)
        self.steps = spells.steps
        self._n_censored, self._n_going_on = self._sizes(sampling)
        self._hazard = ratio(self._n_censored, self._n_censored + self._n_going_on, 0)
        self.survival = self.steps.running(1 - self._hazard, np.multiply)

    @cached_property
    def weights(self) -> Parts[Floats]:  # type: ignore[override]
        return self._weights(self._n_censored, self._n_going_on).kept()

    def _sizes(self, counts: Parts[Floats] | None) -> tuple[Floats, Floats]:
        """How many are censored at each step, and how many go on."""
        spells = self.spells
        n_censored = spells.n_censored(counts)
        n_going_on = spells.subjects_at_risk(counts) - n_censored
        if self.sampling is not None and counts is not None:
            # Sums of fractions need not cancel exactly where nobody is left.
            is_drawn = (counts > 0) * 1.0
            n_going_on *= spells.subjects_at_risk(is_drawn) > spells.n_censored(is_drawn)
        return n_censored, n_going_on

    def _weights(self, n_censored: Floats, n_going_on: Floats) -> Parts[Floats]:
        return self.spells.compounded(1 + ratio(n_censored, n_going_on, 0))

    def runs_out(self) -> tuple[int, float] | None:
        """The stratum and time at which follow-up ends before the horizon, if it does."""
        for step in np.flatnonzero(self._hazard == 1)[:1]:
            return int(np.searchsorted(self.steps.bounds, step, "right")) - 1, float(self.steps.times[step])
        return None

    def corrected(self, influence: Parts[Floats]) -> Parts[Floats]:
        # log weight = sum over steps of log(at risk) - log(going on); differentiate each.
        per_survivor = ratio(self.spells.subjects_at_risk(influence), self._n_going_on, 0)
        return self.spells.over_steps(-per_survivor * self._hazard, per_survivor, self.sampling, influence)

    def refitted(self, counts: Parts[Floats]) -> Parts[Floats]:
        return self._weights(*self._sizes(counts))

    @property
    def _weighs_by_step(self) -> bool:
        return self.sampling is None and not self.spells.has_changes

    def resampled(self, counts: Multiplicities) -> tuple[Floats, Ints]:
        return self.resampled_by_step(counts) if self._weighs_by_step else super().resampled(counts)

    def resampled_by_step(self, counts: Multiplicities) -> tuple[Floats, Ints]:
        """All replicates at once, if a subject's last step settles their weight. NaN where follow-up runs out."""
        from lmduck.numeric.kernels import slot_sizes

        steps, slot = self._slots
        sizes = slot_sizes(counts, slot, 2 * len(steps.times)).astype(float)
        # With nobody at risk there is no censoring, so any denominator serves.
        hazard = sizes[1::2] / np.maximum(steps.at_risk(sizes[::2] + sizes[1::2]), 1)
        survival = steps.running(1 - hazard, np.multiply)
        table = np.zeros(sizes.shape)
        np.divide(1, survival, out=table[::2], where=survival > 0)
        table[:, (survival[steps.bounds[1:] - 1] == 0).any(axis=0)] = np.nan
        return table, slot

    def table_rows(self) -> int:
        return 2 * len(self._slots[0].times) if self._weighs_by_step else super().table_rows()

    @cached_property
    def _slots(self) -> tuple[Steps, Ints]:
        """Subjects in one slot have the same step and are all known, or all censored."""
        # The factors of merged censorings telescope, so the weights are the same.
        steps, exits = merged(self.steps, self.spells.exits.whole)
        slot = exits.of_subjects(2 * np.arange(len(steps.times)))
        slot[exits.blocks.censored] += 1
        return steps, slot
