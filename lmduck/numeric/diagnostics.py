"""Figures that say whether to trust the weights."""

import numpy as np

from lmduck.numeric.arrays import Flags, Floats, Ints, dot, ratio
from lmduck.numeric.steps import Steps


def weight_summary(weights: Floats) -> dict[str, float]:
    """Of those with known outcomes."""
    ordered = np.sort(weights)
    known = ordered[np.searchsorted(ordered, 0, "right") :]
    total = known.sum()
    quantiles = {"min": 0, "p25": 0.25, "p50": 0.5, "p75": 0.75, "p95": 0.95, "p99": 0.99, "max": 1}
    return {f"weight_{name}": known[round(share * (len(known) - 1))] for name, share in quantiles.items()} | {
        "effective_sample_size": total**2 / dot(known, known),
        "weight_sum_over_n": total / len(weights),
        "top_1_percent_weight_share": known[-int(np.ceil(len(known) / 100)) :].sum() / total,
    }


def _standardised(sums: Floats, squares: Floats, sizes: Floats) -> Floats:
    """Censored minus known, over the pooled standard deviation. The last axis is (known, censored)."""
    means = ratio(sums, sizes)
    variance = (ratio(squares, sizes) - means**2).mean(axis=-1)
    return ratio(means[..., 1] - means[..., 0], np.sqrt(np.maximum(variance, 0)))


def numeric_difference(centred: Floats, censored_rows: Ints) -> float:
    among = centred.take(censored_rows)
    totals = np.array(
        [[centred.sum(), dot(centred, centred), len(centred)], [among.sum(), dot(among, among), len(among)]]
    )
    totals[0] -= totals[1]
    return float(_standardised(*totals.T))


def level_differences(codes: Ints, n_levels: int, censored: Flags) -> Floats:
    counts = np.bincount(2 * codes + censored, minlength=2 * n_levels).reshape(-1, 2).astype(float)
    return _standardised(counts, counts, counts.sum(axis=0))


def censoring_trend(steps: Steps, centred: Floats, censored_rows: Ints, relative: Floats | None) -> tuple[float, float]:
    """A score test for censoring that still depends on a value, given the censoring model.

    Returns z, and the approximate log hazard ratio of censoring per standard deviation. Comparing the
    censored with the rest would not do: high risks leave early, and so are censored less often anyway.
    """
    if relative is None:
        sizes, sums = steps.slot_sizes[::2] + steps.slot_sizes[1::2], steps.totals(centred)
    else:
        sizes, sums = steps.totals(relative), steps.totals(centred * relative)
    expected = ratio(steps.at_risk(sums), steps.at_risk(sizes), 0)
    excess = centred.take(censored_rows) - expected.take(steps.step.take(censored_rows))
    score, variance = excess.sum(), dot(excess, excess)
    spread = np.sqrt(dot(centred, centred) / len(centred))
    if variance <= 1e-18 * spread**2 * len(excess):
        return np.nan, np.nan
    return score / np.sqrt(variance), score / variance * spread
