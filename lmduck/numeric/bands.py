"""Bands of landmarks. In a pool, censoring differs between early and late rows, so its model is stratified by them."""

import numpy as np

from lmduck.numeric.arrays import Blocks, Floats, Ints
from lmduck.numeric.parts import Parts
from lmduck.numeric.quantiles import groups_of

_N_BANDS = 10


def _last_exits(place: Ints, elapsed: Floats, blocks: Blocks, n_places: int) -> Floats:
    """With a known outcome, and censored. The event-free are followed past any censoring."""
    known, censored = last = np.full((2, n_places), -np.inf)
    resolved = slice(blocks.n_event_free, blocks.n_known)
    np.maximum.at(known, place[resolved], elapsed[resolved])
    np.maximum.at(censored, place[blocks.censored], elapsed[blocks.censored])
    known[place[: blocks.n_event_free]] = np.inf
    return last


def landmark_bands(
    landmark: Parts[Floats],
    elapsed: Parts[Floats],
    blocks: Parts[Blocks],
    tolerance: float,
    stratum: Parts[Ints] | None,
    sampling: Parts[Floats] | None,
) -> Parts[Ints] | None:
    """Each row's band, from 0: tenths of the rows by landmark, joined wherever follow-up would run out in a stratum.

    None if they all join.
    """
    tenth = groups_of(landmark, _N_BANDS, [], sampling).kept()
    n_strata = 1 if stratum is None else int(stratum.max()) + 1
    place = tenth if stratum is None else tenth * np.intp(n_strata) + stratum
    last = place.map(_last_exits, elapsed, blocks, _N_BANDS * n_strata).reduced(np.maximum)
    known, censored = last.reshape(2, _N_BANDS, n_strata)

    def runs_out(bands: list[int]) -> bool:
        last_censored = censored[bands].max(axis=0)
        return bool((np.isfinite(last_censored) & (last_censored >= known[bands].max(axis=0) - tolerance)).any())

    groups = [[each] for each in np.flatnonzero(np.maximum(known, censored).max(axis=1) > -np.inf).tolist()]
    for i in reversed(range(1, len(groups))):
        if runs_out(groups[i]):
            groups[i - 1] += groups.pop(i)
    while len(groups) > 1 and runs_out(groups[0]):
        groups[0] += groups.pop(1)
    joined = np.zeros(_N_BANDS, np.int8)
    for number, members in enumerate(groups):
        joined[members] = number
    if len(groups) == 1:
        return None
    return tenth if len(groups) == _N_BANDS else tenth.look_up(joined).kept()
