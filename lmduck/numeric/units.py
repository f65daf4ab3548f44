"""The independent units of the data: subjects, or clusters of them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lmduck.numeric.arrays import Floats, Ints, Multiplicities
from lmduck.numeric.parts import Parts

POISSON_FROM = 1000


@dataclass(frozen=True)
class Units:
    """Units are numbered from 0 in the order of a hash of their id, stratum after stratum."""

    bounds: Ints  # Stratum k owns the units from bounds[k] to before bounds[k + 1].
    is_stratified: bool

    @property
    def n(self) -> int:
        return int(self.bounds[-1])

    def draw(self, unit: Ints, seed: int, replicates: range) -> Multiplicities:
        """How often each row's unit is drawn. It depends on nothing but the seed, replicate and unit."""
        from lmduck.numeric import kernels

        if self.n >= POISSON_FROM and not self.is_stratified:
            return kernels.poisson_counts(unit, seed, replicates.start, len(replicates))
        return kernels.multinomial_counts(unit, self.bounds, seed, replicates.start, len(replicates))

    def gather(self, unit: Parts[Ints], influence: Iterable[Parts[Floats]]) -> tuple[Ints, Floats]:
        """Add up each statistic's influence values within units. Gives those units, and a row for each statistic."""
        present: Ints = np.arange(self.n)
        if not self.is_stratified and self.n >= 8 * unit.size():
            present, position = np.unique(unit.joined(), return_inverse=True)
            unit = unit.like(position)
        return present, self.centred(np.stack([unit.bincount(values, len(present)) for values in influence]))

    def centred(self, totals: Floats) -> Floats:
        """Within the strata, if there are any. totals has a column for every unit."""
        if not self.is_stratified:
            return totals
        sizes = np.diff(self.bounds)
        return np.asarray(totals - np.repeat(np.add.reduceat(totals, self.bounds[:-1], axis=1) / sizes, sizes, axis=1))
