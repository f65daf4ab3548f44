"""Allowance for the number of intervals that were looked at."""

from math import isfinite, log
from typing import Any

import numpy as np

from lmduck.catalogue import METRICS
from lmduck.numeric.intervals import normal_quantile, wald


def widened(row: dict[str, Any], level: float, n_looks: int) -> tuple[float, float]:
    """Bonferroni's limits for one of so many intervals: its own, stretched on the scale that they were made on.

    row: of `metrics` or of `contrasts`, with both limits.
    """
    metric, estimate, tail = METRICS[row["metric"]], row["estimate"], (1 - level) / 2
    limits = np.array([row["lower"], row["upper"]])
    stretch = normal_quantile(1 - (1 - level) / n_looks) / normal_quantile(level)
    if "reference" in row:
        lower, upper = estimate + (limits - estimate) * stretch
    elif estimate in (metric.low, metric.high):
        # An exact limit, from an end of the range, grows with the logarithm of its tail.
        lower, upper = estimate + (limits - estimate) * log(tail / n_looks) / log(tail)
    else:
        with np.errstate(divide="ignore"):
            # On the logit or log scale, a step is the sum of the log ratios of the distances to the range's ends.
            ends = [(end, sign) for end, sign in ((metric.low, 1), (metric.high, -1)) if isfinite(end)]
            steps = sum(sign * np.log(np.abs((limits - end) / (estimate - end))) for end, sign in ends)
        margins = steps / sum(1 / abs(estimate - end) for end, _ in ends) if ends else limits - estimate
        lower, upper = wald(
            np.full(2, estimate), np.asarray(stretch * margins), np.array(metric.low), np.array(metric.high)
        )[1]
    return float(lower), float(upper)
