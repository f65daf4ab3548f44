"""What every censoring model offers, and the two that estimate nothing."""

from abc import ABC, abstractmethod

import numpy as np

from lmduck.numeric.arrays import Counts, Flags, Floats, Ints


class CensoringModel(ABC):
    weights: Floats  # Of each subject; 0 if censored.

    @abstractmethod
    def to_influence(self, residuals: Floats) -> None:
        """Turn residuals, in place, into each subject's influence on their sum, allowing for estimated weights.

        A residual is a subject's weight times a term that does not depend on the weights.
        """

    @abstractmethod
    def resampled(self, counts: Counts) -> tuple[Floats, Ints]:
        """Refit in each replicate. Subject i weighs table[row[i], replicate], NaN if undefined."""

    def table_rows(self) -> int:
        """The height of that table, for sizing blocks of replicates."""
        return len(self.weights)


class Supplied(CensoringModel):
    def __init__(self, survival: Floats, censored: Flags) -> None:
        self.weights = np.divide(1, survival, out=np.zeros(len(survival)), where=~censored)

    def to_influence(self, residuals: Floats) -> None:
        """Known weights add nothing."""

    def resampled(self, counts: Counts) -> tuple[Floats, Ints]:
        return np.repeat(self.weights[:, None], counts.shape[1], axis=1), np.arange(len(counts))


class Truncated(CensoringModel):
    """Another model's weights, capped."""

    def __init__(self, model: CensoringModel, cap: float) -> None:
        self._model, self._cap = model, cap
        self.capped = model.weights > cap
        self.weights = np.minimum(model.weights, cap)

    def to_influence(self, residuals: Floats) -> None:
        # A capped weight no longer moves with the fit.
        fixed = residuals * self.capped
        residuals -= fixed
        self._model.to_influence(residuals)
        residuals += fixed

    def resampled(self, counts: Counts) -> tuple[Floats, Ints]:
        table, row = self._model.resampled(counts)
        return np.minimum(table, self._cap), row

    def table_rows(self) -> int:
        return self._model.table_rows()
