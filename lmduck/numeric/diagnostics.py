"""Figures that say whether to trust the weights."""

import numpy as np

from lmduck.numeric.arrays import Blocks, Flags, Floats, Ints, ratio
from lmduck.numeric.parts import Parts, whole
from lmduck.numeric.quantiles import Distribution
from lmduck.numeric.spells import Spells

_QUANTILES = {"min": 0, "p25": 0.25, "p50": 0.5, "p75": 0.75, "p95": 0.95, "p99": 0.99, "max": 1}


def weight_summary(weights: Parts[Floats], sampling: Parts[Floats] | None, known: Parts[slice]) -> dict[str, float]:
    """Of those with known outcomes. The quantiles are of the censoring weights; the rest count sampling weights too."""
    spread = Distribution(weights[known])
    counted = (weights if sampling is None else weights * sampling)[known]
    total, squares = counted.map(lambda own: (own.sum(), np.dot(own, own))).total()
    values = spread.at(np.array([round(share * (spread.size - 1)) for share in _QUANTILES.values()]))
    top = (spread if sampling is None else Distribution(counted)).top_sum(int(np.ceil(spread.size / 100)))
    return {f"weight_{name}": value for name, value in zip(_QUANTILES, values, strict=True)} | {
        "effective_sample_size": total**2 / squares,
        "weight_sum_over_n": total / (weights.size() if sampling is None else sampling.sum()),
        "top_1_percent_weight_share": top / total,
    }


def _standardised(sums: Floats, squares: Floats, sizes: Floats) -> Floats:
    """Censored minus known, over the pooled standard deviation. The last axis is (known, censored)."""
    means = ratio(sums, sizes)
    variance = (ratio(squares, sizes) - means**2).mean(axis=-1)
    return ratio(means[..., 1] - means[..., 0], np.sqrt(np.maximum(variance, 0)))


def numeric_difference(centred: Parts[Floats], blocks: Parts[Blocks]) -> tuple[float, float]:
    """The standardised difference, and the standard deviation of all."""

    def moments(values: Floats, own: Blocks) -> Floats:
        return np.transpose([(each.sum(), np.dot(each, each), len(each)) for each in np.split(values, [own.n_known])])

    sums, squares, sizes = centred.map(moments, blocks).total()
    return float(_standardised(sums, squares, sizes)), float(np.sqrt(squares.sum() / sizes.sum()))


def level_differences(codes: Parts[Ints], n_levels: int, censored: Parts[Flags]) -> Floats:
    counts = (2 * codes + censored).bincount(None, 2 * n_levels).reshape(-1, 2)
    return _standardised(counts, counts, counts.sum(axis=0))


def censoring_trend(
    spells: Spells,
    centred: Parts[Floats],
    spread: float,
    relative: Parts[Floats] | None,
    sampling: Parts[Floats] | None,
    clusters: tuple[Parts[Ints], int] | None,
) -> tuple[float, float]:
    """A log-rank test for trend: does the hazard of censoring depend on a value, given the censoring model?

    Returns z, and the approximate log hazard ratio of censoring per standard deviation. Comparing the
    censored with the rest would not do: high risks leave early, and so are censored less often anyway.
    relative: each spell's relative hazard under a Cox model. clusters: each subject's, and how many there are.
    """
    if relative is None:
        sizes = spells.subjects_at_risk(sampling)
        sums = spells.subjects_at_risk(centred if sampling is None else centred * sampling)
    else:
        counted = relative if sampling is None else relative * spells.of_spells(sampling)
        sizes, sums = spells.spells_at_risk(counted), spells.spells_at_risk(spells.of_spells(centred), counted)
    means = ratio(sums, sizes, 0)
    excess = (centred[spells.censored] - spells.censored_step.look_up(means)).kept()
    counted_excess = excess if sampling is None else excess * sampling[spells.censored]
    score, information = counted_excess.sum(), counted_excess.dot(excess)
    if information <= 1e-18 * spread**2 * excess.size():
        return np.nan, np.nan
    variance = information
    if sampling is not None or clusters:
        # The robust score test: each independent unit's score residual counts once.
        hazard = ratio(spells.n_censored(sampling), sizes, 0)
        owed = spells.accumulated(hazard * means) - spells.of_spells(centred) * spells.accumulated(hazard)
        residual = spells.plus_if_censored(spells.of_subjects(owed if relative is None else owed * relative), excess)
        residual = residual if sampling is None else residual * sampling
        by_unit = whole(clusters[0].bincount(residual, clusters[1])) if clusters else residual
        variance = by_unit.map(lambda own: np.dot(own, own)).total()
    return float(ratio(score, np.sqrt(variance))), score / information * spread
