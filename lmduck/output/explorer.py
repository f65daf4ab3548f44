"""The data behind the page's controls: figures as they would be printed, and curves as coarse as they are drawn."""

import json
from typing import Any

import numpy as np

from lmduck.output import wording
from lmduck.output.places import Place
from lmduck.output.shareable import Shareable
from lmduck.output.small_counts import Curve
from lmduck.output.wording import count_labels, horizon_title

_FIGURE_BYTES, _CURVE_BYTES = 1_200_000, 700_000
_MOST_POINTS, _MOST_STOPS = 30, 40
_METRICS = ("observed", "predicted", "oe_ratio", "calibration_slope", "auc", "c_index", "brier", "ipa")
_AT_THRESHOLDS = ("sensitivity", "specificity", "ppv", "flagged", "events_caught", "alerts_per_100_days")


def _points(curve: Curve | None) -> list[list[float]]:
    points = np.stack([curve["x"], curve["y"]], axis=1) if curve else np.empty((0, 2))
    known = points[np.isfinite(points).all(axis=1)].tolist()
    return [[float(f"{value:.3g}") for value in point] for point in wording.spread_out(known, _MOST_POINTS)]


def _stops(view: Shareable, place: Place, model: str, observed: float | None) -> dict[str, Any]:
    """The slider's stops, each a threshold, what it catches and what it costs, in words and as a point."""
    if curve := view.curve(place, model, "events_caught"):
        thresholds, caught, cost = curve["threshold"], curve["y"], curve["x"]
        names = "events_caught", "alerts_per_100_days"
    else:
        hits, clears = (view.curve(place, model, name) for name in ("sensitivity", "specificity"))
        if hits and clears:
            thresholds, caught, false = hits["threshold"], hits["y"], 1 - clears["y"]
        elif roc := view.curve(place, model, "roc"):
            thresholds, caught, false = (roc[name][::-1] for name in ("threshold", "y", "x"))
        else:
            return {}
        cost = 100 * (caught * (observed or np.nan) + false * (1 - (observed or 0)))
        names = "sensitivity", "alerts_per_100"
    known, stated = np.flatnonzero(np.isfinite(thresholds + caught + cost)), view.thresholds(place, model)
    is_stated = np.isin(thresholds, stated)
    moving = [i for k, i in enumerate(known) if not k or (caught[i], cost[i]) != (caught[i - 1], cost[i - 1])]
    kept = sorted({*wording.spread_out(moving, _MOST_STOPS), *known[is_stated[known]]})
    stops = [
        [
            wording.threshold(view.protocol, model, thresholds[i]),
            wording.number(names[0], caught[i]),
            wording.number(names[1], cost[i]),
        ]
        for i in kept
    ]
    start = next((k for k, i in enumerate(kept) if is_stated[i]), len(kept) // 2)
    return {"stops": stops, "start": start, "slides": [wording.label(name) for name in names]} if stops else {}


def _figures(view: Shareable, place: Place, model: str, labels: dict[str, int]) -> dict[int, str]:
    """By the number of their label, which is added to `labels` if it is new."""
    found = {}
    for row in view.rows("metrics", place, model=model):
        if row["metric"] in _METRICS or (row["metric"] in _AT_THRESHOLDS and row["estimate"] is not None):
            label = wording.label_at(view.protocol, row["metric"], model, row["threshold"])
            found[labels.setdefault(label, len(labels))] = wording.figure(row)
    return found


def _size(value: Any) -> int:
    return len(json.dumps(value, separators=(",", ":")))


def embedded(view: Shareable, drawn: list[Place]) -> dict[str, Any]:
    """If not everything fits, the whole cohort goes first, and then the subgroups of the cells that are `drawn`."""
    protocol, counted = view.protocol, count_labels(view.protocol)
    named = list(filter(view.is_named, view.every_place))
    has_targets = len({place.target for place in named}) > 1
    choices: dict[str, dict[str, int]] = {name: {} for name in ("horizon", "landmark", "subgroup")}
    keys = {}
    for place in named:
        words = horizon_title(protocol, place, has_targets), wording.landmark(protocol, place), wording.subgroup(place)
        numbers = (own.setdefault(word, len(own)) for own, word in zip(choices.values(), words, strict=True))
        keys[place] = ",".join(map(str, numbers))
    labels: dict[str, int] = {}
    places: dict[str, Any] = {}
    figure_bytes = curve_bytes = 0
    for place in sorted(named, key=lambda place: (place not in drawn, place.group != "all", place.whole not in drawn)):
        if figure_bytes > _FIGURE_BYTES:
            break
        counts = view.counts(place)
        own: dict[str, Any] = {"counts": [counts[name] for name in counted]}
        if not view.is_hidden(place):
            own["figures"] = [_figures(view, place, model, labels) for model in view.models]
        figure_bytes += _size(own) + 15
        if "figures" in own and curve_bytes < _CURVE_BYTES:
            observed = next((row["estimate"] for row in view.rows("metrics", place, metric="observed")), None)
            own["curves"] = [
                {name: _points(view.curve(place, model, name)) for name in ("calibration", "roc")}
                | _stops(view, place, model, observed)
                for model in view.models
            ]
            curve_bytes += _size(own["curves"])
        places[keys[place]] = own
    return {
        "choices": {name: list(own) for name, own in choices.items()} | {"model": view.models},
        "start": keys[drawn[0]],
        "counted": list(counted.values()),
        "labels": list(labels),
        "places": places,
        "is_whole": len(places) == len(named),
    }
