"""One subject's scores, thresholds, alerts and moves, drawn to be laid beside their chart."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from lmduck.output import text
from lmduck.output.places import Row
from lmduck.output.sheet import COLOURS, GREY, plain
from lmduck.protocol import Protocol

_MOST_PANELS = 12
_SCORE: dict[str, Any] = {"color": COLOURS[0], "marker": "o", "markersize": 4, "linestyle": "none"}
_MARKS: dict[str, dict[str, Any]] = {
    "Score": _SCORE | {"markerfacecolor": "white"},
    "Score, target within the horizon": _SCORE,
    "Not evaluable": _SCORE | {"color": GREY, "marker": "x"},
    "Alert": _SCORE | {"color": COLOURS[1], "marker": "^", "markersize": 7},
}
_AWAY = "#E6E6E6"


def _scores(axes: Axes, rows: list[Row], when: str, thresholds: list[float]) -> None:
    rows = [row for row in rows if row["risk"] is not None]
    # A line joins only the scores of one stay.
    for _, stay in groupby(
        rows, lambda row: None if row["sojourn"] is None else f"{row['landmark'] - row['sojourn']:z.6f}"
    ):
        axes.plot(
            *zip(*((row[when], row["risk"]) for row in stay), strict=True), color=COLOURS[0], linewidth=0.6, alpha=0.5
        )
    for kind, label in enumerate(list(_MARKS)[:3]):
        own = [row for row in rows if kind == (row["outcome"] == "target" if row["status"] == "evaluable" else 2)]
        axes.plot([row[when] for row in own], [row["risk"] for row in own], **_MARKS[label])
    for threshold in thresholds:
        axes.axhline(threshold, color=COLOURS[1], linestyle="--", linewidth=0.8)
        name = text.time(threshold)
        axes.text(1.005, threshold, name, transform=axes.get_yaxis_transform(), va="center", size=8, color=COLOURS[1])
        fired = [row[when] for row in rows if name in (row.get("alerts_at") or "").split()]
        axes.plot(fired, [threshold] * len(fired), label=f"Alerts at {name}", **_MARKS["Alert"])
    axes.set_ylim(bottom=min([0, *thresholds, *(row["risk"] for row in rows)]))


def _moves(axes: Axes, stays: list[Row], start: str, stop: str, from_state: str | None, is_named: bool) -> None:
    moves = [(stays[0][start], stays[0]["state"])]
    for stay, following in zip(stays, [*stays[1:], None], strict=True):
        if from_state and stay["state"] != from_state:
            axes.axvspan(stay[start], stay[stop], color=_AWAY, linewidth=0, zorder=0)
        has_gap = following is None or following[start] > stay[stop]
        if stay["to_state"] or has_gap:
            moves.append((stay[stop], stay["to_state"] or "follow-up ends"))
        if following and has_gap:
            moves.append((following[start], following["state"]))
    for moment, name in moves:
        axes.axvline(moment, color="black", linewidth=0.7)
        if is_named:
            place = {"transform": axes.get_xaxis_transform(), "rotation": 40, "rotation_mode": "anchor"}
            axes.text(moment, 1.03, plain(name), size=8, **place)  # type: ignore[arg-type]


def draw(protocol: Protocol, stories: Sequence[tuple[str, pa.Table, pa.Table, dict[str, list[float]]]]) -> Figure:
    """Each story is a target, the subject's rows and stays, and each model's thresholds."""
    panels = [
        (target, rows.filter((pc.field("model") == model) & (pc.field("horizon") == horizon)), stays, model, own)
        for target, rows, stays, thresholds in stories
        for horizon in sorted(rows["horizon"].unique().to_pylist()) or [0]
        for model, own in thresholds.items()
    ]
    figure = Figure((9, 1.5 + 1.9 * len(panels[:_MOST_PANELS])), dpi=130, layout="constrained")
    column = figure.subplots(len(panels[:_MOST_PANELS]), sharex=True, squeeze=False)[:, 0]
    history, unit = stories[0][2], protocol.time_unit or ""
    is_dated = "start_at" in history.column_names and not history["start_at"].null_count
    when, start, stop = ("calendar", "start_at", "stop_at") if is_dated else ("landmark", "start", "stop")
    for axes, (target, rows, stays, model, thresholds) in zip(column, panels, strict=False):
        if not stays[start].null_count:
            from_state = target.partition(" -> ")[0] if " -> " in target else None
            _moves(axes, stays.to_pylist(), start, stop, from_state, axes is column[0])
        _scores(axes, rows.to_pylist(), when, thresholds)
        horizon = [f"within {text.time(row['horizon'])} {unit}" for row in rows.slice(0, 1).to_pylist()]
        axes.set_ylabel("\n".join(map(plain, [model, target, *horizon])), size=8.5)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    if is_dated:
        column[-1].xaxis.set_major_locator(locator := AutoDateLocator())
        column[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        column[-1].set_xlabel(f"Time on the landmarks' clock{f', in {unit}' * bool(unit)}", size=9)
    cut = f" (the first {_MOST_PANELS} of {len(panels)} panels)" * (len(panels) > _MOST_PANELS)
    figure.suptitle(plain(f"Subject {history['subject_id'][0]}") + cut, size=11)
    marks = [
        Line2D([], [], label=name, **style) for name, style in _MARKS.items() if name != "Alert" or protocol.alerts
    ]
    away = Patch(color=_AWAY, label="In another state")
    figure.legend(handles=[*marks, away], loc="outside lower center", ncols=5, frameon=False, fontsize=8.5)
    return figure
