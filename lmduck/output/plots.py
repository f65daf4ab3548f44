"""Matplotlib figures for `Result.plot_*`, each of one target and horizon. The report's own are in charts.py."""

from collections.abc import Callable, Sequence
from math import ceil, isclose
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lmduck.catalogue import METRICS
from lmduck.findings import InputError, suggest
from lmduck.output import methods, text, wording
from lmduck.output.places import Place
from lmduck.output.shareable import Shareable
from lmduck.output.sheet import COLOURS, DASHES, GREY, Sheet, plain
from lmduck.output.wording import IDEAL, spread_out

_MOST_PANELS = 20


def _bars(axes: Axes, bins: dict[str, Any], height: float, bottom: float = 0, **style: Any) -> None:
    density = bins["y"] / (bins["upper"] - bins["lower"])
    axes.stairs(
        bottom + height * density / density.max(), np.append(bins["lower"], bins["upper"][-1]), baseline=bottom, **style
    )


def calibration(view: Shareable, places: list[Place]) -> Figure:
    places = spread_out(places, _MOST_PANELS)
    sheet = Sheet(view, len(places))
    for axes, place in sheet.panels(places):
        curves = {model: view.curve(place, model, "calibration") for model in view.models}
        groups = {model: view.risk_groups(place, model) for model in view.models}
        reached = [curve[key].max() for curve in curves.values() if curve for key in ("x", "y")]
        reached += [
            row[key] or 0 for rows in groups.values() for row in rows for key in ("predicted", "observed", "upper")
        ]
        top = min(1.08 * max(reached, default=1), 1) or 1
        for model in view.models:
            if curve := curves[model]:
                axes.plot(curve["x"], curve["y"], **sheet.style(model))
                axes.fill_between(
                    curve["x"],
                    curve["lower"],
                    curve["upper"],
                    color=sheet.style(model)["color"],
                    alpha=0.13,
                    linewidth=0,
                )
            if rows := groups[model]:
                sheet.points(axes, model, [row["predicted"] for row in rows], rows, "observed")
            if bins := view.curve(place, model, "risk_distribution"):
                _bars(axes, bins, 0.14 * top, -0.17 * top, fill=True, alpha=0.4, color=sheet.style(model)["color"])
        axes.plot([0, top], [0, top], **sheet.guide("Perfect calibration"))
        axes.axhline(0, color=GREY, linewidth=0.4)
        ticks = [tick for tick in MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(0, top) if 0 <= tick <= top]
        axes.set(xticks=ticks, yticks=ticks, xlim=(0, top), ylim=(-0.17 * top, top))
        if not reached:
            sheet.blank(axes, place)
    sheet.percent("x", "y")
    return sheet.done("Predicted risk (bars: where the predictions lie)", "Observed risk")


def _curve_panels(
    view: Shareable, places: list[Place], name: str, finish: Callable[[Sheet, Axes, Place], None]
) -> Sheet:
    places = spread_out(places, _MOST_PANELS)
    sheet = Sheet(view, len(places))
    for axes, place in sheet.panels(places):
        curves = {model: curve for model in view.models if (curve := view.curve(place, model, name))}
        for model, curve in curves.items():
            axes.plot(curve["x"], curve["y"], **sheet.style(model))
        finish(sheet, axes, place)
        hidden = [model for model in view.models if model not in curves and view.has_curve(place, model, name)]
        if not curves:
            sheet.blank(axes, place)
        elif hidden:
            axes.text(
                0.98,
                0.03,
                plain(f"Hidden: {', '.join(hidden)}"),
                ha="right",
                color=GREY,
                fontsize=8,
                transform=axes.transAxes,
            )
    return sheet


def roc(view: Shareable, places: list[Place]) -> Figure:
    def finish(sheet: Sheet, axes: Axes, place: Place) -> None:
        axes.plot([0, 1], [0, 1], **sheet.guide("Chance"))
        axes.set(xlim=(-0.01, 1), ylim=(0, 1.01))

    sheet = _curve_panels(view, places, "roc", finish)
    sheet.percent("x", "y")
    return sheet.done("Non-events flagged (1 - specificity)", "Events flagged (sensitivity)")


def precision_recall(view: Shareable, places: list[Place]) -> Figure:
    def finish(sheet: Sheet, axes: Axes, place: Place) -> None:
        for row in view.rows("metrics", place, metric="observed")[:1]:
            axes.axhline(row["estimate"] or 0, **sheet.guide("Chance"))
        axes.set(xlim=(0, 1), ylim=(0, 1.01))

    sheet = _curve_panels(view, places, "precision_recall", finish)
    sheet.percent("x", "y")
    return sheet.done("Events flagged (recall)", "Flags that are events (precision)")


def decision_curve(view: Shareable, places: list[Place]) -> Figure:
    def finish(sheet: Sheet, axes: Axes, place: Place) -> None:
        everyone = next(filter(None, (view.curve(place, model, "treat_all") for model in view.models)), None)
        if everyone:
            axes.plot(everyone["x"], everyone["y"], **sheet.guide("Treat all", "--"))
            axes.axhline(0, **sheet.guide("Treat none", "-"))
            peak, deployed = max(everyone["y"][0], 0.001), [c for c in view.protocol.all_thresholds if c < 1]
            axes.set(
                xlim=(0, min(max([4 * peak, 0.02, *(1.3 * c for c in deployed)]), 0.9)), ylim=(-0.15 * peak, 1.1 * peak)
            )

    sheet = _curve_panels(view, places, "net_benefit", finish)
    sheet.percent("x")
    return sheet.done("Risk threshold for acting", "Net benefit")


def threshold_of(view: Shareable, place: Place, name: str, threshold: float | None) -> float | None:
    if name not in view.protocol.metric_names:
        raise InputError(f"The result has no metric `{name}`. {suggest(name, view.protocol.metric_names)}")
    if not METRICS[name].takes_threshold:
        return None
    in_use = (each for model in view.models for each in view.thresholds(place, model))
    return min(in_use, default=None) if threshold is None else threshold


def metric_over_landmarks(
    view: Shareable, places: list[Place], metric: str = "auc", threshold: float | None = None
) -> Figure:
    if view.protocol.is_pooled:
        raise InputError('A pooled run has one cell for all landmarks. Use by = ["landmark"] and `plot_subgroups`.')
    threshold = threshold_of(view, places[0], metric, threshold)
    sheet = Sheet(view, 1, height=2.0)
    (axes,), landmarks = sheet.axes, np.array([place.landmark for place in places], float)
    gap = min(np.diff(landmarks).min(initial=np.inf), np.ptp(landmarks) / 4 or 1)

    def along(table: str, model: str, **wanted: Any) -> list[dict[str, Any]]:
        nothing = [dict.fromkeys(("estimate", "lower", "upper"))]
        return [
            (view.rows(table, place, model=model, metric=metric, threshold=threshold, **wanted) or nothing)[0]
            for place in places
        ]

    for i, model in enumerate(view.models):
        rows, at = along("metrics", model), landmarks + gap * 0.06 * (i - (len(view.models) - 1) / 2)
        if any(row["estimate"] is not None for row in rows):
            axes.plot(at, np.array([row["estimate"] for row in rows], float), **sheet.style(model))
            sheet.points(axes, model, at.tolist(), rows)
            lower, upper = (
                np.array([row[key] for row in along("bands", model, reference=None)], float)
                for key in ("lower", "upper")
            )
            axes.fill_between(at, lower, upper, color=sheet.style(model)["color"], alpha=0.13, linewidth=0)
    if not axes.lines:
        sheet.blank(axes, places[0])
    if metric in IDEAL or metric.startswith("auc"):
        axes.axhline(IDEAL.get(metric, 0.5), **sheet.guide("Ideal" if metric in IDEAL else "Chance"))
    ticks = landmarks[:: ceil(len(landmarks) / 12)].tolist()
    axes.set_xticks(ticks, [text.time(tick) for tick in ticks])
    axes.set_xlim(landmarks[0] - gap / 2, landmarks[-1] + gap / 2)
    return sheet.done(
        f"Landmark ({unit})" if (unit := view.protocol.time_unit) else "Landmark", wording.full_label(metric, threshold)
    )


def flow(view: Shareable, places: list[Place]) -> Figure:
    places = spread_out(places, 12)
    by_place = [{row["status"]: row["size"] for row in view.flow(place)} for place in places]
    statuses = view.statuses(places)
    sheet = Sheet(view, len(places), height=max(0.24 * len(statuses), 0.7), left=2.4, most_columns=3)
    labels = [plain(methods.status_words(view, places[0].target, status)) for status in statuses]
    longest = max((n or 0 for counts in by_place for n in counts.values()), default=1) or 1
    for (axes, _), counts in zip(sheet.panels(places), by_place, strict=True):
        sizes = [counts.get(status, view.rule.rounded(0)) for status in statuses]
        colours = [COLOURS[0] if status == "evaluable" else "#BBBBBB" for status in statuses]
        bars = axes.barh(range(len(statuses)), [size or 0 for size in sizes], color=colours)
        axes.bar_label(bars, ["few" if size is None else f"{size:,}" for size in sizes], fontsize=8, padding=2)
        is_first = sheet.axes.index(axes) % sheet.columns == 0
        axes.set_yticks(range(len(statuses)), [label * is_first for label in labels])
        axes.set(xlim=(0, 1.5 * longest), ylim=(len(statuses) - 0.4, -0.6), xticks=[])
        axes.spines["bottom"].set_visible(False)
    return sheet.done("Rows, unless a line names a subject or an event" if view.protocol.is_pooled else "Subjects")


def censoring(view: Shareable, places: list[Place]) -> Figure:
    sheet = Sheet(view, 2, height=2.1)
    survival, weights = sheet.axes
    for i, place in enumerate(spread_out(places, len(COLOURS))):
        style: dict[str, Any] = {"color": COLOURS[i], "linestyle": DASHES[i % len(DASHES)], "linewidth": 1.3}
        times, values = view.censoring_survival(place)
        if len(times):
            survival.plot(times, values, label=f"Landmark {wording.landmark(view.protocol, place)}", **style)
        if bins := next(filter(None, (view.curve(place, model, "weight_distribution") for model in view.models)), None):
            weights.plot(
                np.append(bins["lower"][0], bins["upper"]),
                np.append(0, np.cumsum(bins["y"]) / bins["y"].sum()),
                **style,
            )
    if survival.lines:
        sheet.figure.legend(loc="upper center", ncols=4, frameon=False, fontsize=8)
    for axes, title, label in (
        (
            survival,
            "Chance of still being followed",
            f"Time since the landmark ({view.protocol.time_unit or 'as given'})",
        ),
        (weights, "Known outcomes with at most this weight", "Weight"),
    ):
        axes.set_title(title, fontsize=9, pad=3, y=1)
        axes.set_xlabel(label, fontsize=9)
        axes.set_ylim(0, 1.03)
        if not axes.lines:
            sheet.blank(axes, places[0])
    sheet.percent("y")
    return sheet.done("")


def choose(
    view: Shareable,
    target: str | None = None,
    horizon: float | None = None,
    landmark: float | Sequence[float] | None = None,
    group: str = "all",
    level: str = "all",
) -> list[Place]:
    """The cells of one target and horizon: by default the first."""
    landmarks = np.atleast_1d([] if landmark is None else landmark).tolist()
    places = [
        place
        for place in view.every_place
        if target in (None, place.target)
        and (horizon is None or isclose(horizon, place.horizon))
        and (not landmarks or any(isclose(each, place.landmark or 0) for each in landmarks))
        and place[3:] == (group, str(level))
    ]
    if not places:
        raise InputError("No cell has that target, horizon, landmark and subgroup. `metrics` lists them.")
    return [place for place in places if place[:2] == places[0][:2]]
