"""What every model for inverse probability of censoring weights (IPCW) offers, and those that fit nothing."""

from abc import ABC, abstractmethod

import numpy as np

from lmduck.numeric.arrays import Flags, Floats, Ints, Multiplicities, ratio
from lmduck.numeric.parts import Parts, whole
from lmduck.numeric.spells import Spells


class CensoringModel(ABC):
    weights: Parts[Floats]  # 1 / P(uncensored until the outcome was known); 0 if censored.

    @abstractmethod
    def corrected(self, influence: Parts[Floats]) -> Parts[Floats]:
        """Add the term of the influence function that comes from having estimated the weights.

        Each value is a subject's influence with the weights held fixed: their weight times a term that does not
        depend on the weights.
        """

    @abstractmethod
    def resampled(self, counts: Multiplicities) -> tuple[Floats, Ints]:
        """Refit in each replicate, on a single part. Subject i weighs table[row[i], replicate], NaN if undefined."""

    def table_rows(self) -> int:
        """The height of that table, for sizing blocks of replicates."""
        return self.weights.size()


class Fitted(CensoringModel):
    """A model fitted to spells of follow-up, in which each subject counts as often as their sampling weight says.

    balance: how far the mean weight may lie from 1.
    """

    def __init__(self, spells: Spells, sampling: Parts[Floats] | None, balance: float) -> None:
        self.spells, self.sampling, self._balance = spells, sampling, balance

    @abstractmethod
    def refitted(self, counts: Parts[Floats]) -> Parts[Floats] | None:
        """The weights if each subject counts that many times; None if the fit fails."""

    def is_balanced(self, mean_weight: float) -> bool:
        return abs(mean_weight - 1) <= self._balance

    def resampled(self, counts: Multiplicities) -> tuple[Floats, Ints]:
        table = np.full(counts.shape, np.nan)
        for replicate, drawn in enumerate(counts.T):
            own = whole(drawn.astype(float) if self.sampling is None else drawn * self.sampling.whole)
            weights = self.refitted(own) if (total := own.sum()) else None
            if weights is not None and self.is_balanced(weights.dot(own) / total):
                table[:, replicate] = weights.whole
        return table, np.arange(len(counts))


class Supplied(CensoringModel):
    """Weights from a censoring survival that the user gives."""

    def __init__(self, survival: Parts[Floats], censored: Parts[Flags]) -> None:
        self.weights = survival.map(lambda own, is_lost: ratio(1, np.where(is_lost, 0, own), 0), censored).kept()

    def corrected(self, influence: Parts[Floats]) -> Parts[Floats]:
        """Known weights add nothing."""
        return influence

    def resampled(self, counts: Multiplicities) -> tuple[Floats, Ints]:
        return np.repeat(self.weights.whole[:, None], counts.shape[1], axis=1), np.arange(len(counts))


class Truncated(CensoringModel):
    """Another model's weights, capped."""

    def __init__(self, model: CensoringModel, cap: float) -> None:
        self._model, self._cap = model, cap
        self.capped = model.weights > cap
        self.weights = model.weights.map(np.minimum, cap).kept()

    def corrected(self, influence: Parts[Floats]) -> Parts[Floats]:
        # A capped weight does not depend on the fitted model.
        return self._model.corrected(influence * ~self.capped).map(np.add, influence * self.capped)

    def resampled(self, counts: Multiplicities) -> tuple[Floats, Ints]:
        table, row = self._model.resampled(counts)
        return np.minimum(table, self._cap), row

    def table_rows(self) -> int:
        return self._model.table_rows()


class Sampled(CensoringModel):
    """Another model's weights, times the sampling weights."""

    def __init__(self, model: CensoringModel, sampling: Parts[Floats]) -> None:
        self._model, self._sampling = model, sampling
        self.weights = (model.weights * sampling).kept()

    def corrected(self, influence: Parts[Floats]) -> Parts[Floats]:
        return self._model.corrected(influence)

    def resampled(self, counts: Multiplicities) -> tuple[Floats, Ints]:
        table, row = self._model.resampled(counts)
        return table.take(row, axis=0) * self._sampling.whole[:, None], np.arange(len(counts))
