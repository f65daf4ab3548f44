"""What every metric that needs a sort or a regression offers: estimates, influence values and replicates."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from lmduck.catalogue import Estimator
from lmduck.estimate.risk_set import RiskSet
from lmduck.numeric.arrays import Floats, Ints, Multiplicities
from lmduck.numeric.parts import Parts

E = TypeVar("E", bound=Estimator)
# The index of a quantity, its estimate, and its influence values if it has any.
Fitted = tuple[int, float, Parts[Floats] | None]

_CHUNK_BYTES = 1 << 20


class Resample(NamedTuple):
    """A block of replicates. In replicate r, subject i is drawn counts[i, r] times and weighs table[row[i], r]."""

    counts: Multiplicities
    table: Floats
    row: Ints

    def chunks(self) -> Iterator[tuple[slice, Floats, Multiplicities]]:
        """As many replicates at a time as fit the CPU cache, with a row of weights and of multiplicities for each."""
        width = max(_CHUNK_BYTES // (8 * len(self.row)), 1)
        for first in range(0, self.counts.shape[1], width):
            own = slice(first, first + width)
            yield own, self.table[:, own].T.take(self.row, axis=1), np.ascontiguousarray(self.counts[:, own].T)

    def singly(self) -> Iterator[tuple[int, Floats, Multiplicities]]:
        for own, weights, drawn in self.chunks():
            yield from zip(range(own.start, own.stop), weights, drawn, strict=False)


class Fit(ABC, Generic[E]):
    """The wanted metrics of one series that share a class of estimator."""

    transforms_risk = False  # And so leaves out risks of exactly 0 or 1.
    holds_weights_fixed = True  # Its influence values still lack the term for the censoring model.

    def __init__(self, risk_set: RiskSet, model: int, wanted: dict[int, E]) -> None:
        self.risk_set, self.model, self.risk = risk_set, model, risk_set.risks[model]
        self.wanted = wanted  # By the index of the quantity.

    @abstractmethod
    def estimates(self) -> Iterator[Fitted]: ...

    def prepare_resampling(self) -> None:
        """Work that all replicates share, done once before threads call `resample`."""

    @abstractmethod
    def resample(self, resample: Resample, into: Floats) -> None:
        """Fill into[quantity, replicate], and leave NaN where a replicate is undefined."""
