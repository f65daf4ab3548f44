"""What the censoring model sees of each subject between the landmark and their outcome."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lmduck.estimate.columns import Columns
from lmduck.numeric.arrays import Blocks, Floats, Ints
from lmduck.numeric.parts import Parts
from lmduck.numeric.spells import Changes, Spells
from lmduck.numeric.steps import find_steps
from lmduck.plan import Cell


@dataclass(frozen=True)
class Courses:
    """Each subject's spells, in the order of Spells: every last spell, and then the one that each change ends."""

    terms: Columns  # Each spell's `term_<i>`.
    state: Parts[Ints] | None  # 0 is from_state. None if nobody leaves it.
    subject: Parts[Ints]  # Of each change.
    elapsed: Parts[Floats]  # Of each change.
    begun: Parts[Ints]  # The spell that each change begins.
    changing: set[str]  # The terms that change for anyone.

    def of_spells(self, by_subject: Parts[Any]) -> Parts[Any]:
        return by_subject.map(np.append, by_subject.take(self.subject))

    def spells(self, elapsed: Parts[Floats], blocks: Parts[Blocks], cell: Cell, stratum: Parts[Ints] | None) -> Spells:
        """stratum: of each spell."""
        if stratum is None:
            stratum = self.of_spells(elapsed.map(np.zeros_like, np.intp))
        steps, exits = find_steps(elapsed, blocks, cell.horizon, cell.tolerance, stratum)
        # A change comes before a censoring at the same time.
        moments = np.maximum(self.elapsed - cell.tolerance, 0)
        ended = stratum[blocks.map(lambda own: slice(own.n, None))]
        left, joined = (steps.last_before(own, moments, cell.horizon) for own in (ended, stratum.take(self.begun)))
        return Spells(steps, exits, self.subject.map(Changes, left, joined, elapsed.map(len)).kept())


def _changes(first: Ints, n_changes: Ints) -> tuple[Ints, Ints, Ints]:
    """Each change's subject, its turn, and the spell that it begins."""
    movers = np.flatnonzero(n_changes)
    sizes = n_changes.take(movers)
    ends = np.cumsum(sizes)
    subject = np.repeat(movers, sizes)
    turn = np.repeat(first.take(movers) - (ends - sizes), sizes) + np.arange(len(subject))
    begun = len(first) + 1 + np.arange(len(subject))
    begun[ends - 1] = movers
    return subject, turn, begun


def _by_spell(at_landmark: np.ndarray, changes: tuple[Ints, Ints, Ints], after: np.ndarray | None) -> np.ndarray:
    subject, turn, begun = changes
    values = np.append(at_landmark, at_landmark.take(subject))
    if after is not None:
        values[begun] = after.take(turn)
    return values


def _differs(by_spell: np.ndarray, begun: Ints) -> np.ndarray:
    return np.asarray(by_spell[len(by_spell) - len(begun) :] != by_spell.take(begun))


def follow(columns: Columns, cell: Cell, n_terms: int) -> Courses | None:
    """None if everyone stays as they were at the landmark."""
    turns = columns.turns
    if not (turns and columns["n_changes"].any()):
        return None
    changes = columns["first_change"].map(_changes, columns["n_changes"]).kept()
    subject, turn, begun = changes[0], changes[1], changes[2]
    names = [f"term_{i}" for i in range(n_terms)]
    terms = Columns({name: columns[name].map(_by_spell, changes, turns.get(name)) for name in names}, columns.levels)
    changing = {name for name in names if name in turns and terms[name].map(_differs, begun).any()}
    state = columns["outcome"].map(np.zeros_like, np.intp).map(_by_spell, changes, turns["state"])
    if not (changing or state.any()):
        return None
    landmark = columns["landmark"].take(subject) if cell.landmark is None else cell.landmark
    return Courses(
        terms, state if state.any() else None, subject, turn.look_up(turns["time"]) - landmark, begun, changing
    )
