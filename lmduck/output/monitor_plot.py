"""Each monitored metric over calendar time, with its baseline and verdicts."""

from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from lmduck.catalogue import SCORED, WATCHED
from lmduck.findings import InputError, suggest
from lmduck.output.places import Place, Row
from lmduck.output.shareable import Shareable
from lmduck.output.sheet import COLOURS, GREY, plain
from lmduck.output.wording import full_label

_MOST_PANELS = 24
_MOST_TICKS = 6
_BAND = "#E8E8E8"
_MARKS: dict[str, dict[str, Any]] = {
    "Stable": {"marker": "o", "color": COLOURS[0]},
    "Changed": {"marker": "D", "color": COLOURS[1]},
    "Too few": {"marker": "x", "color": GREY},
    "Outcomes not all in": {"marker": "o", "color": GREY, "markerfacecolor": "white"},
}


def _draw(axes: Axes, periods: list[str], rows: list[Row]) -> None:
    for row in (row for row in rows if row["is_hidden"]):
        place = periods.index(row["period"]), 0.5
        style: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "center", "fontsize": 6, "color": GREY}
        axes.text(*place, f"hidden, {row['verdict']}", transform=axes.get_xaxis_transform(), **style)
    rows = [row for row in rows if not row["is_hidden"]]
    for row in rows[:1]:
        if (baseline := row["baseline"]) is not None:
            axes.axhspan(baseline - row["margin"], baseline + row["margin"], color=_BAND, linewidth=0)
            axes.axhline(baseline, color=GREY, linewidth=0.8, linestyle="--")
    for row in rows:
        is_pending = row["outcomes"] == "incomplete" and WATCHED[row["metric"]].needs_outcomes
        mark = _MARKS["Outcomes not all in" if is_pending else row["verdict"].capitalize()]
        at, (estimate, *limits) = periods.index(row["period"]), (row[key] for key in ("estimate", "lower", "upper"))
        axes.plot([at, at], np.array(limits, float), color=mark["color"], linewidth=0.9)
        axes.plot(at, np.array(estimate, float), markersize=4, **mark)
    step = ceil(len(periods) / _MOST_TICKS)
    ticks = range((len(periods) - 1) % step, len(periods), step)
    axes.set_xticks(ticks, [periods[tick] for tick in ticks])
    axes.set_xlim(-0.6, len(periods) - 0.4)
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=7, length=2)


def _title(view: Shareable, metric: str, model: str, threshold: float | None) -> str:
    if metric == SCORED:
        return "Share of the eligible with a score"
    return full_label(metric, threshold) + f": {plain(model)}" * (len(view.models) > 1)


def over_periods(view: Shareable, place: Place, metric: str | None = None, model: str | None = None) -> Figure:
    """One panel for each metric, model and threshold of a cell."""
    if metric not in (None, *WATCHED):
        raise InputError(f"`{metric}` is not monitored. {suggest(str(metric), WATCHED)}")
    rows = [row for row in view.monitor(place) if metric in (None, row["metric"]) and model in (None, row["model"])]
    if not rows:
        raise InputError("No period was monitored for that cell, metric and model. The `monitor` table lists them.")
    periods, series = sorted({row["period"] for row in rows}), dict[tuple[str, str, float | None], dict[str, Row]]()
    for row in sorted(rows, key=lambda row: list(WATCHED).index(row["metric"])):
        # The share with a score is the same for every model.
        key = row["metric"], "" if row["metric"] == SCORED else row["model"], row["threshold"]
        series.setdefault(key, {})[row["period"]] = row
    panels = list(series)[:_MOST_PANELS]
    n_columns = min(len(panels), 2)
    n_rows = ceil(len(panels) / n_columns)
    height = 1.7 * n_rows + 0.7
    figure = Figure((7.6, height), dpi=130)
    grid = figure.add_gridspec(
        n_rows, n_columns, left=0.07, right=0.97, bottom=0.4 / height, top=1 - 0.7 / height, hspace=0.5, wspace=0.2
    )
    for i, key in enumerate(panels):
        axes = figure.add_subplot(grid[divmod(i, n_columns)])
        axes.set_title(_title(view, *key), fontsize=9, pad=3, y=1)
        _draw(axes, periods, list(series[key].values()))
    if len(series) > len(panels):
        figure.supxlabel(f"{len(panels)} of {len(series)} panels: choose a metric or model", fontsize=8, y=0)
    handles = [Line2D([], [], linestyle="", markersize=4, **mark) for mark in _MARKS.values()]
    labels = ["Baseline and margin", *_MARKS]
    figure.legend([Patch(color=_BAND), *handles], labels, loc="upper center", ncols=5, frameon=False, fontsize=8)
    return figure
