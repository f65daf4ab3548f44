"""Figures, times and names as the report prints them."""

import re
from collections.abc import Sequence
from math import floor, isfinite, log10
from typing import TypeVar

import numpy as np

from lmduck.catalogue import METRICS
from lmduck.output import text
from lmduck.output.places import Place, Row
from lmduck.protocol import PERIODS, Protocol

T = TypeVar("T")

HIDDEN = "hidden"
SHARES = {
    *("observed", "predicted", "predicted_all", "sensitivity", "specificity", "ppv", "npv", "flagged", "flagged_all"),
    *("alert_ppv", "events_caught", "share_scored"),
}
# The value that a perfectly calibrated model has.
IDEAL = dict.fromkeys(("oe_ratio", "oe_ratio_all", "calibration_slope"), 1.0) | dict.fromkeys(
    ("calibration_intercept", "observed_minus_predicted"), 0.0
)
_DECIMALS = dict.fromkeys(("brier", "net_benefit", "ici", "e50", "e90", "emax"), 3) | dict.fromkeys(
    ("alerts_per_100", "missed_per_100", "number_needed_to_evaluate", "alerts_per_100_days", "lead_time"), 1
)
_MOST_DECIMALS = 6
_LABELS = {
    "ppv": "PPV",
    "npv": "NPV",
    "predicted_all": "Mean predicted risk",
    "flagged_all": "Share flagged",
    "share_scored": "Share with a score",
    "events_caught": "Events caught",
    "alert_ppv": "Alerts that are true",
}


def spread_out(items: Sequence[T], most: int) -> list[T]:
    """Evenly spaced, with the first and the last."""
    n = min(most, len(items))
    return [items[round(i * (len(items) - 1) / max(n - 1, 1))] for i in range(n)]


def listed(items: Sequence[str], joiner: str = "and", most: int | None = None) -> str:
    if most and len(items) > most:
        items = [*items[: most - 1], "others"]
    return f"{', '.join(items[:-1])} {joiner} {items[-1]}" if len(items) > 1 else "".join(items)


def quoted(names: Sequence[str], joiner: str = "and", most: int | None = None) -> str:
    return listed([f"“{name}”" for name in names], joiner, most)


def abridged(name: str, most: int) -> str:
    """To `most` letters. Long names tend to differ at their ends, so the middle goes."""
    n_first = most // 3
    return name if len(name) <= most else f"{name[:n_first]}…{name[n_first + 1 - most :]}"


def prose(sentence: str) -> str:
    """A message written for a terminal, as a sentence for a page."""
    starts_with_column = re.match(r"\w+\.\w", sentence)
    return re.sub("`(.*?)`", r"“\1”", sentence if starts_with_column else sentence[:1].upper() + sentence[1:])


def times(protocol: Protocol, values: Sequence[float], joiner: str = "and") -> str:
    shown = [text.time(value) for value in values]
    span = listed(shown, joiner) if len(shown) <= 8 else f"{len(shown)} times from {shown[0]} to {shown[-1]}"
    return f"{span} {protocol.time_unit or 'time units'}"


def label(metric: str) -> str:
    return _LABELS.get(metric) or (METRICS[metric].label if metric in METRICS else metric)


def in_sentence(metric: str) -> str:
    name = label(metric)
    return name if name[:2].isupper() else name[0].lower() + name[1:]


def landmark(protocol: Protocol, place: Place) -> str:
    return "all pooled" if protocol.is_pooled else text.time(place.landmark)


def subgroup(place: Place) -> str:
    return (
        "Everyone" if place.group == "all" else f"{'period' if place.group == PERIODS else place.group}: {place.level}"
    )


def horizon_title(protocol: Protocol, place: Place, has_targets: bool) -> str:
    return f"{place.target}, " * has_targets + times(protocol, [place.horizon])


def count_labels(protocol: Protocol) -> dict[str, str]:
    if not protocol.is_pooled:
        return {"n_evaluable": "Subjects", "n_target": "Events"}
    events = {"n_events": "Events"} if protocol.alerts else {"n_target": "Rows before an event"}
    return {"n_subjects": "Subjects", "n_evaluable": "Rows"} | events


def is_points(protocol: Protocol, model: str) -> bool:
    risks = protocol.predictions or protocol.scores
    return bool(risks and (risks.points is True or model in (risks.points or ())))


def threshold(protocol: Protocol, model: str, value: float) -> str:
    """In full if it was stated or is whole. One taken from the data is some subject's risk, and gets three digits."""
    digits = 6 if value in protocol.all_thresholds or value % 1 == 0 else 3
    scale, unit = (1, "") if is_points(protocol, model) else (100, "%")
    return np.format_float_positional(scale * value, digits, fractional=False, trim="-") + unit


def label_at(protocol: Protocol, metric: str, model: str, value: float | None) -> str:
    return label(metric) + ("" if value is None else f" at {threshold(protocol, model, value)}")


def full_label(metric: str, value: float | None) -> str:
    """For where the model is not known, and so neither is whether the threshold is a risk."""
    return METRICS[metric].label + ("" if value is None else f" at {value:g}")


def bounds(criterion: Row) -> str:
    stated = (("at least", criterion["min"]), ("at most", criterion["max"]))
    return " and ".join(f"{word} {bound:g}" for word, bound in stated if bound is not None)


def _numbers(metric: str, values: Sequence[float]) -> list[str]:
    """To the same decimals: the metric's own, or more where the largest would have under two digits."""
    scale, decimals = (100, 0) if metric in SHARES else (1, _DECIMALS.get(metric, 2))
    largest = max((abs(value) * scale for value in values if isfinite(value)), default=0)
    if largest:
        decimals = min(max(decimals, 1 - floor(log10(largest))), _MOST_DECIMALS)
    estimate, *limits = (value * scale for value in values)
    is_inside = metric in SHARES and 0 < round(estimate, _MOST_DECIMALS) < 100
    # Limits that differ must not print alike, nor a share as all or none unless it is.
    while decimals < _MOST_DECIMALS and (
        len({round(limit, decimals) for limit in limits}) < len(set(limits))
        or (is_inside and round(estimate, decimals) in (0, 100))
    ):
        decimals += 1
    return [f"{value:z,.{decimals}f}" for value in (estimate, *limits)]


def number(metric: str, value: float) -> str:
    return _numbers(metric, [value])[0] + "%" * (metric in SHARES)


def percent(share: float) -> str:
    """To a whole number, unless that would say all or none."""
    return f"{share:.0%}" if 0.005 < share < 0.995 else number("observed", share)


def span(metric: str, values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(number(metric, value) for value in (min(values), max(values))))


def at_new_centre(row: Row) -> str:
    return span(row["metric"], [row["prediction_lower"], row["prediction_upper"]])


def figure(row: Row, with_interval: bool = True) -> str:
    if row["estimate"] is None:
        return "undefined"
    if row.get("lower") is None or row.get("upper") is None or not with_interval:
        return number(row["metric"], row["estimate"])
    estimate, lower, upper = _numbers(row["metric"], [row[key] for key in ("estimate", "lower", "upper")])
    return f"{estimate}{'%' * (row['metric'] in SHARES)} " + f"({lower} to {upper})".replace(" ", "\N{NO-BREAK SPACE}")
