"""The report on combined results: one offline page, built only from what may be shared."""

from collections.abc import Iterator
from typing import Any

from lmduck.output import charts, text
from lmduck.output.blocks import Block, Pictures, Table, page
from lmduck.output.centres_text import HEADLINE
from lmduck.output.places import Place, Row
from lmduck.output.shareable import Shareable
from lmduck.output.wording import HIDDEN, bounds, figure, full_label

_LISTED = ("observed", "auc", "oe_ratio", "calibration_intercept", "calibration_slope", "brier")
_MOST_HORIZONS_DRAWN = 6
_RULE = "`target.eligible`"


def _landmark(view: Shareable, place: Place) -> str:
    return "all" if view.protocol.is_pooled else text.time(place.landmark)


def _range(row: Row, prefix: str = "prediction_") -> str:
    ends = [row[prefix + end] for end in ("lower", "upper")]
    return "undefined" if None in ends else " to ".join(figure(row | {"estimate": end}, False) for end in ends)


def _criteria(view: Shareable) -> Table:
    rows = []
    for row in view.criteria():
        stated = f"{full_label(row['metric'], row['threshold'])} {bounds(row)}"
        if row["target"] is None:
            rows.append([stated, "", "", "", "not computed", row["verdict"]])
            continue
        cell = [_landmark(view, Place.of(row)), text.time(row["horizon"]), row["model"]]
        rows.append([stated, *cell, "not shown" if row["lower"] is None else _range(row, ""), row["verdict"]])
    header = ["Criterion", "Landmark", "Horizon", "Model", "At a new centre", "Verdict"]
    return Table("A criterion is met, or not met, only if the whole range says so", header, rows)


def _summary(view: Shareable, places: list[Place]) -> Table:
    rows = []
    for place in places:
        own = view.rows("heterogeneity", place, threshold=None)
        rows += [[_landmark(view, place), "", "", "", HIDDEN, HIDDEN]] * view.is_hidden(place)
        rows += [
            [
                *(_landmark(view, place), row["model"], full_label(row["metric"], row["threshold"])),
                *(f"{row['n_centres']} of {row['n_centres'] + row['n_left_out']}", figure(row), _range(row)),
            ]
            for row in [row for row in own if row["metric"] in _LISTED] or own
        ]
    return Table("", ["Landmark", "Model", "Metric", "Centres used", "Mean of centres", "At a new centre"], rows)


def _blocks(view: Shareable, places: list[Place], is_drawn: bool) -> Iterator[Block]:
    yield _summary(view, places)
    if is_drawn:
        whole = next((place for place in places if not view.is_hidden(place)), places[0])
        pictures = [picture for metric in HEADLINE for picture in charts.centres(view, whole, metric)]
        yield Pictures(f"At each centre (landmark: {_landmark(view, whole)})", pictures)


def render(view: Shareable, question: dict[str, Any], provenance: dict[str, Any]) -> str:
    pairs = list(dict.fromkeys(place[:2] for place in view.every_place))
    if question.get(_RULE):
        question = question | {_RULE: "the same rule, which is not printed since it may hold ids"}
    context = {
        "min_cell": view.min_cell,
        "question": {label.replace("`", ""): value for label, value in question.items() if value},
        "criteria": _criteria(view),
        "sections": [
            (
                f"Target {target}, horizon {text.time(horizon)} {view.protocol.time_unit or ''}",
                list(_blocks(view, view.places(target, horizon), i < _MOST_HORIZONS_DRAWN)),
            )
            for i, (target, horizon) in enumerate(pairs)
        ],
        "provenance": provenance,
    }
    return page("combined.html", context)
