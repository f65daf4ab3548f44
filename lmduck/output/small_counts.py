"""The arithmetic of disclosure control: which numbers of people are small, and what must be withheld with them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from lmduck.numeric.arrays import Floats
from lmduck.output.places import Place
from lmduck.protocol import AND

Curve = dict[str, Floats]


class Count(str):
    """A count as it may be printed."""

    @classmethod
    def of(cls, rounded: int | None) -> "Count":
        return cls("few" if rounded is None else f"{rounded:,}")


class SmallCountRule:
    """A number of people is small from 1 to `min_cell` - 1."""

    def __init__(self, min_cell: int) -> None:
        self.min_cell = min_cell
        # Sums and differences of multiples of this step are never small.
        self.step = next(n for power in range(20) for k in (1, 2, 5) if (n := k * 10**power) >= min_cell)

    def is_small(self, *people: float) -> bool:
        """Numbers worked out from weighted shares are not whole, so they are rounded."""
        return any(0.5 <= n < self.min_cell - 0.5 for n in people)

    def rounded(self, n: float, people: float | None = None) -> int | None:
        """None if the count, or the number of people behind it, is under one step. Zero is not told from a few."""
        if self.step > 1 and min(n, n if people is None else people) < self.step:
            return None
        return int((n + self.step // 2) // self.step * self.step)

    def count(self, n: float, people: float | None = None) -> Count:
        return Count.of(self.rounded(n, people))

    def withheld(self, parts: Sequence[Sequence[float]], already: Iterable[int] = ()) -> set[int]:
        """Of the parts of a whole: the small ones, and then the smallest others until together they are not small."""
        hidden = {i for i, part in enumerate(parts) if self.is_small(*part)}.union(already)
        for i in sorted(range(len(parts)), key=lambda i: parts[i][0]) if hidden else ():
            if not self.is_small(*np.sum([parts[each] for each in hidden], axis=0)):
                break
            hidden.add(i)
        return hidden

    def withheld_levels(self, parts: Mapping[Place, Sequence[float]], already: set[Place]) -> set[Place]:
        """The levels of one group add up to the cohort, and those of an intersection also add up along each margin."""
        sums: dict[tuple[Any, ...], list[Place]] = defaultdict(list)
        for place in parts:
            names = place.level.split(AND) if AND in place.group else [place.level]
            for n_fixed in range(len(names)):
                for margin in combinations(enumerate(names), n_fixed):
                    sums[margin].append(place)
        hidden, n_before = already & parts.keys(), -1
        while len(hidden) > n_before:
            n_before = len(hidden)
            for places in sums.values():
                known = (i for i, place in enumerate(places) if place in hidden)
                hidden |= {places[i] for i in self.withheld([parts[place] for place in places], known)}
        return hidden

    def apart(self, running_counts: Floats, first: Sequence[int] = ()) -> list[int]:
        """Points of a curve whose counts never differ by a small number. Its ends have first claim, then `first`."""
        if self.min_cell == 1:
            return list(range(len(running_counts)))
        kept, is_free = [], np.ones(len(running_counts), bool)
        for point in [0, len(running_counts) - 1, *first, *range(len(running_counts))]:
            if is_free[point]:
                gaps = np.abs(running_counts - running_counts[point])
                is_free &= ~((gaps >= 0.5) & (gaps < self.min_cell - 0.5)).any(axis=1)
                is_free[point] = False
                kept.append(point)
        return sorted(kept)

    def merged_bins(self, histogram: Curve, people_per_row: float) -> Curve | None:
        """Widen bins until none holds few people, and round their counts."""
        ends = np.array(self.apart(np.append(0, np.cumsum(histogram["y"]))[:, None] * min(people_per_row, 1)))
        if len(ends) < 2 or not histogram["y"].any():
            return None
        counts = np.add.reduceat(histogram["y"][: ends[-1]], ends[:-1])
        rounded = np.array([self.rounded(max(n, self.step)) if n else 0 for n in counts], float)
        return {"lower": histogram["lower"][ends[:-1]], "upper": histogram["upper"][ends[1:] - 1], "y": rounded}
