"""Follow-up split into spells, within each of which a subject's stratum and covariates are constant."""

from collections.abc import Callable
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np

from lmduck.numeric.arrays import Floats, Ints
from lmduck.numeric.parts import Parts
from lmduck.numeric.steps import Exits, Steps

# Up to 2^27 multiples of this share of the largest value add up without rounding.
_GRAIN = 2.0**-26


class Changes:
    """For one part's n subjects. Each change ends one spell and begins the next, in order of subject and then of time.

    left: the last step before it in the stratum that is left. joined: the same in the one that is joined.
    """

    def __init__(self, subject: Ints, left: Ints, joined: Ints, n: int) -> None:
        self.subject, self.left, self.joined, self.n = subject, left, joined, n
        is_last = np.append(np.diff(subject) != 0, True)[: len(subject)]
        self.begun = np.where(is_last, subject, n + 1 + np.arange(len(subject)))
        self._firsts, self._movers = np.flatnonzero(np.roll(is_last, 1)), subject[is_last]

    def moved(self, ended: Floats | None, begun: Floats | None, n_steps: int) -> Floats:
        return np.bincount(self.left, ended, n_steps) - np.bincount(self.joined, begun, n_steps).astype(float)

    def fold(self, combine: np.ufunc, by_change: Floats, into: Floats) -> None:
        """Combine each subject's value with those of their changes."""
        if len(self._movers):
            into[self._movers] = combine(into.take(self._movers), combine.reduceat(by_change, self._firsts))


class Spells:
    """Who is at risk of censoring at each step.

    `exits` places each subject's last spell. Arrays over spells list those first, and then the spell that each change
    ends. To be at risk from a change on is to be at risk from the start, less being at risk until the change.
    """

    def __init__(self, steps: Steps, exits: Parts[Exits], changes: Parts[Changes] | None = None) -> None:
        self.steps, self.exits, self._changes = steps, exits, changes
        self.has_changes = changes is not None
        self.censored: Parts[slice] = exits.map(lambda own: own.blocks.censored)
        self.censored_step: Parts[Ints] = exits.map(lambda own: own.censored_step)

    @cached_property
    def _n_censored(self) -> Floats:
        return np.asarray(self.censored_step.bincount(None, len(self.steps.times)))

    def n_censored(self, counts: Parts[Floats] | None) -> Floats:
        """At each step, with each subject counted that many times."""
        if counts is None:
            return self._n_censored
        return np.asarray(self.censored_step.bincount(counts[self.censored], len(self.steps.times)))

    @cached_property
    def _n_at_risk(self) -> Floats:
        return self._subjects_at_risk(None)

    def subjects_at_risk(self, values: Parts[Floats] | None) -> Floats:
        """The sum of the subjects' values, or their number, at each step."""
        return self._n_at_risk if values is None else self._subjects_at_risk(values)

    def _subjects_at_risk(self, values: Parts[Floats] | None) -> Floats:
        def totals(exits: Exits, changes: Changes | None, own: Floats | None) -> Floats:
            if changes is None:
                return exits.totals(own)
            moving = None if own is None else own.take(changes.subject)
            return exits.totals(own) + changes.moved(moving, moving, exits.n_steps)

        return self.steps.at_risk(self.exits.map(totals, self._changes, values).total())

    def over_steps(
        self, by_step: Floats, if_censored: Floats, factors: Parts[Floats] | None, plus: Parts[Floats]
    ) -> Parts[Floats]:
        """Each subject's sum over their steps at risk and for their censoring, times any factor, plus their value."""
        running = self.steps.running(by_step)

        def summed(exits: Exits, changes: Changes | None, factor: Floats | None, start: Floats) -> Floats:
            sums = exits.of_subjects(running)
            sums[exits.blocks.censored] += if_censored.take(exits.censored_step)
            if changes:
                changes.fold(np.add, running.take(changes.left) - running.take(changes.joined), sums)
            if factor is not None:
                sums *= factor
            sums += start
            return sums

        return self.exits.map(summed, self._changes, factors, plus)

    def compounded(self, factors: Floats) -> Parts[Floats]:
        """Each subject's product over the steps at which they were at risk; 0 for the censored."""
        running = self.steps.running(factors, np.multiply)

        def multiplied(exits: Exits, changes: Changes | None) -> Floats:
            products = exits.of_subjects(running)
            if changes:
                changes.fold(np.multiply, running.take(changes.left) / running.take(changes.joined), products)
            products[exits.blocks.censored] = 0
            return products

        return self.exits.map(multiplied, self._changes)

    def plus_if_censored(self, by_subject: Parts[Floats], by_censored: Parts[Floats]) -> Parts[Floats]:
        def added(values: Floats, rows: slice, more: Floats) -> Floats:
            return np.append(values[: rows.start], values[rows] + more)

        return by_subject.map(added, self.censored, by_censored)

    def of_spells(self, by_subject: Parts[Floats]) -> Parts[Floats]:
        if self._changes is None:
            return by_subject
        return by_subject.map(lambda values, changes: np.append(values, values.take(changes.subject)), self._changes)

    def of_subjects(self, by_spell: Parts[Floats]) -> Parts[Floats]:
        """The sum over each subject's spells."""

        def summed(values: Floats, changes: Changes) -> Floats:
            changes.fold(np.add, values[changes.n :], totals := values[: changes.n].copy())
            return totals

        return by_spell if self._changes is None else by_spell.map(summed, self._changes)

    def _at_ends(self, by_step: np.ndarray) -> Parts[Any]:
        """The value at each spell's last step."""
        last = self.exits.map(Exits.of_subjects, by_step)
        if self._changes is None:
            return last
        return last.map(lambda own, changes: np.append(own, by_step.take(changes.left)), self._changes)

    def strata(self) -> Parts[Ints]:
        """Of each spell."""
        return self._at_ends(self.steps.strata)

    def spells_at_risk(self, values: Parts[Floats], factors: Parts[Floats] | None = None, spread: float = 0) -> Floats:
        """The sum of the spells' values, times any factors, at each step. spread: of their logarithms."""
        if self._changes is None:
            return self.steps.at_risk(self.exits.map(Exits.totals, values, factors).total())

        def totals(own: Floats, exits: Exits, changes: Changes) -> Floats:
            moved = changes.moved(own[changes.n :], own.take(changes.begun), exits.n_steps)
            return exits.totals(own[: changes.n]) + moved

        def summed(share: Parts[Floats]) -> Floats:
            return self.steps.at_risk(share.map(totals, self.exits, self._changes).total())

        return np.asarray(_without_cancelling(summed, values if factors is None else values * factors, spread))

    def accumulated(self, by_step: Floats, spread: float = 0) -> Parts[Floats]:
        """Each spell's sum over its steps."""
        if self._changes is None:
            return self._at_ends(self.steps.running(by_step))

        def since_begun(exits: Exits, changes: Changes, running: Floats) -> Floats:
            sums = np.append(exits.of_subjects(running), running.take(changes.left))
            sums[changes.begun] -= running.take(changes.joined)
            return sums

        def summed(share: Floats) -> Parts[Floats]:
            return self.exits.map(since_begun, self._changes, self.steps.running(share))

        return _without_cancelling(summed, by_step, spread)


def _without_cancelling(linear: Callable[[Any], Any], values: Any, spread: float) -> Any:
    """Adding a large value and taking it away again would drown the small ones, as when a Cox coefficient diverges.

    So the leading bits, whose sums are exact, are summed apart from the rest.
    """
    if (n_shares := ceil((spread - 8) / -np.log(_GRAIN))) <= 0:
        return linear(values)
    grain, leading = 2 ** np.ceil(np.log2(max(np.abs(values).max(), 1e-300))), []
    for _ in range(n_shares):
        grain = max(grain * _GRAIN, 1e-300)
        # Exact, as the grain is a power of two.
        rest = np.fmod(values, grain)
        leading.append(linear(values - rest))
        values = rest
    return sum(reversed(leading), linear(values))
