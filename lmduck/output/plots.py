"""Figures. They are drawn without pyplot, so they need no screen and leave no global state."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil, isclose
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lmduck.catalogue import METRICS
from lmduck.findings import InputError, suggest
from lmduck.output import text
from lmduck.output.shareable import Place, Shareable

T = TypeVar("T")

MOST_PANELS = 20
_MOST_FOREST_ROWS = 40
# Okabe and Ito's colours, backed by line styles and markers for print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^DvP"
_GREY = "#777777"
_WIDTH = 7.6
_IDEAL = {
    "oe_ratio": 1,
    "oe_ratio_all": 1,
    "calibration_slope": 1,
    "calibration_intercept": 0,
    "observed_minus_predicted": 0,
}


def spread_out(items: Sequence[T], most: int) -> list[T]:
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int))]


def _plain(label: str) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    return text.printable(label if len(label) <= 36 else label[:35] + "…").replace("$", r"\$")


class _Sheet:
    """A grid of panels, laid out in inches: automatic layout would take longer than the drawing."""

    def __init__(
        self, view: Shareable, n_panels: int, height: float | None = None, left: float = 0.75, most_columns: int = 5
    ) -> None:
        self.view = view
        self.columns = (
            n_panels if n_panels <= 3 else 2 if n_panels == 4 and height is None else 3 if n_panels <= 9 else 4
        )
        self.columns = min(self.columns if height is None else n_panels, most_columns)
        n_rows = ceil(n_panels / self.columns)
        width = _WIDTH if n_panels > 1 or height else 4.8
        panel = (width - left - 0.15) / (self.columns + 0.28 * (self.columns - 1))
        tall = height or min(panel * 0.9, 2.4 if n_panels > 1 else 3.6)
        self._top = 0.6 + 0.2 * (ceil((len(view.models) + 2) / 4) - 1)
        self._height = n_rows * (tall + 0.52) + self._top + 0.05
        self.figure = Figure((width, self._height), dpi=130)
        grid = self.figure.add_gridspec(
            n_rows,
            self.columns,
            left=left / width,
            right=1 - 0.15 / width,
            bottom=0.57 / self._height,
            top=1 - self._top / self._height,
            wspace=0.28,
            hspace=0.52 / tall,
        )
        self.axes = [self.figure.add_subplot(grid[divmod(i, self.columns)]) for i in range(n_panels)]
        self._legend: dict[str, Line2D] = {}
        for axes in self.axes:
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(labelsize=8, length=2)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))

    def panels(self, places: list[Place]) -> Iterator[tuple[Axes, Place]]:
        for axes, place in zip(self.axes, places, strict=True):
            unit = self.view.protocol.time_unit or ""
            axes.set_title(f"Landmark {text.time(place.landmark)} {unit}".strip(), fontsize=9, pad=3, y=1)
            yield axes, place

    def style(self, model: str) -> dict[str, Any]:
        i = self.view.models.index(model)
        style = {"color": _COLOURS[i % len(_COLOURS)], "linestyle": _DASHES[i % len(_DASHES)], "linewidth": 1.4}
        self._legend.setdefault(
            f"model {model}", Line2D([], [], label=_plain(model), marker=self.marker(model), markersize=4, **style)
        )
        return style

    def marker(self, model: str) -> str:
        return _MARKERS[self.view.models.index(model) % len(_MARKERS)]

    def guide(self, label: str, dashes: str = ":") -> dict[str, Any]:
        style: dict[str, Any] = {"color": _GREY, "linestyle": dashes, "linewidth": 1}
        self._legend.setdefault(label, Line2D([], [], label=label, **style))
        return style

    def points(
        self,
        axes: Axes,
        model: str,
        at: Sequence[float],
        rows: list[dict[str, Any]],
        value: str = "estimate",
        across: bool = False,
    ) -> None:
        middle, lower, upper = (np.array([row[key] for row in rows], float) for key in (value, "lower", "upper"))
        colour = self.style(model)["color"]
        (axes.hlines if across else axes.vlines)(at, lower, upper, color=colour, linewidth=0.9)
        axes.plot(*((middle, at) if across else (at, middle)), self.marker(model), color=colour, markersize=3.8)

    def blank(self, axes: Axes, place: Place) -> None:
        observed = self.view.rows("metrics", place, metric="observed")
        is_undefined = self.view.min_cell == 1 or (observed and observed[0]["lower"] is None)
        reason = "Undefined" if is_undefined else "Hidden:\nsmall counts"
        axes.text(
            0.5,
            0.5,
            reason,
            ha="center",
            va="center",
            color=_GREY,
            fontsize=9,
            transform=axes.transAxes,
            backgroundcolor="white",
        )

    def percent(self, *names: str) -> None:
        for axes in self.axes:
            for name in names:
                getattr(axes, f"{name}axis").set_major_formatter(lambda share, _: f"{100 * share:.3g}%")

    def done(self, x_label: str, y_label: str = "") -> Figure:
        self.figure.supxlabel(x_label, fontsize=9, y=0.06 / self._height)
        self.figure.supylabel(y_label, fontsize=9, x=0.008)
        if handles := list(self._legend.values()):
            labels = [str(handle.get_label()) for handle in handles]
            self.figure.legend(
                handles, labels, loc="upper center", ncols=4, frameon=False, fontsize=8.5, handlelength=2.6
            )
        return self.figure


def _bars(axes: Axes, bins: dict[str, Any], height: float, bottom: float = 0, **style: Any) -> None:
    density = bins["y"] / (bins["upper"] - bins["lower"])
    axes.stairs(
        bottom + height * density / density.max(), np.append(bins["lower"], bins["upper"][-1]), baseline=bottom, **style
    )


def calibration(view: Shareable, places: list[Place]) -> Figure:
    sheet = _Sheet(view, len(places))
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
        axes.axhline(0, color=_GREY, linewidth=0.4)
        ticks = [tick for tick in MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(0, top) if 0 <= tick <= top]
        axes.set(xticks=ticks, yticks=ticks, xlim=(0, top), ylim=(-0.17 * top, top))
        if not reached:
            sheet.blank(axes, place)
    sheet.percent("x", "y")
    return sheet.done("Predicted risk (bars: where the predictions lie)", "Observed risk")


def _curve_panels(
    view: Shareable, places: list[Place], name: str, finish: Callable[[_Sheet, Axes, Place], None]
) -> _Sheet:
    sheet = _Sheet(view, len(places))
    for axes, place in sheet.panels(places):
        curves = {model: curve for model in view.models if (curve := view.curve(place, model, name))}
        for model, curve in curves.items():
            axes.plot(curve["x"], curve["y"], **sheet.style(model))
        finish(sheet, axes, place)
        if not curves:
            sheet.blank(axes, place)
    return sheet


def roc(view: Shareable, places: list[Place]) -> Figure:
    def finish(sheet: _Sheet, axes: Axes, place: Place) -> None:
        axes.plot([0, 1], [0, 1], **sheet.guide("Chance"))
        axes.set(xlim=(-0.01, 1), ylim=(0, 1.01))

    sheet = _curve_panels(view, places, "roc", finish)
    sheet.percent("x", "y")
    return sheet.done("Non-events flagged (1 - specificity)", "Events flagged (sensitivity)")


def precision_recall(view: Shareable, places: list[Place]) -> Figure:
    def finish(sheet: _Sheet, axes: Axes, place: Place) -> None:
        for row in view.rows("metrics", place, metric="observed")[:1]:
            axes.axhline(row["estimate"] or 0, **sheet.guide("Chance"))
        axes.set(xlim=(0, 1), ylim=(0, 1.01))

    sheet = _curve_panels(view, places, "precision_recall", finish)
    sheet.percent("x", "y")
    return sheet.done("Events flagged (recall)", "Flags that are events (precision)")


def decision_curve(view: Shareable, places: list[Place]) -> Figure:
    def finish(sheet: _Sheet, axes: Axes, place: Place) -> None:
        everyone = next(filter(None, (view.curve(place, model, "treat_all") for model in view.models)), None)
        if everyone:
            axes.plot(everyone["x"], everyone["y"], **sheet.guide("Treat all", "--"))
            axes.axhline(0, **sheet.guide("Treat none", "-"))
            peak, deployed = max(everyone["y"][0], 0.001), [c for c in view.protocol.thresholds if c < 1]
            axes.set(
                xlim=(0, min(max([4 * peak, 0.02, *(1.3 * c for c in deployed)]), 0.9)), ylim=(-0.15 * peak, 1.1 * peak)
            )

    sheet = _curve_panels(view, places, "net_benefit", finish)
    sheet.percent("x")
    return sheet.done("Risk threshold for acting", "Net benefit")


def _threshold_of(view: Shareable, name: str, threshold: float | None) -> float | None:
    if name not in view.protocol.metric_names:
        raise InputError(f"The result has no metric `{name}`. {suggest(name, view.protocol.metric_names)}")
    return (
        None if METRICS[name].family != "threshold" else view.protocol.thresholds[0] if threshold is None else threshold
    )


def _label(name: str, threshold: float | None) -> str:
    return METRICS[name].label + ("" if threshold is None else f" at {threshold:g}")


def metric_over_landmarks(
    view: Shareable, places: list[Place], metric: str = "auc", threshold: float | None = None
) -> Figure:
    threshold = _threshold_of(view, metric, threshold)
    sheet = _Sheet(view, 1, height=2.0)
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
            limits = (
                np.array([row[key] for row in along("bands", model, reference=None)], float)
                for key in ("lower", "upper")
            )
            axes.fill_between(at, *limits, color=sheet.style(model)["color"], alpha=0.13, linewidth=0)
    if not axes.lines:
        sheet.blank(axes, places[0])
    if metric in _IDEAL or metric.startswith("auc"):
        axes.axhline(_IDEAL.get(metric, 0.5), **sheet.guide("Ideal" if metric in _IDEAL else "Chance"))
    ticks = (
        spread_out(landmarks.tolist(), 12) if len(landmarks) <= 12 else landmarks[:: ceil(len(landmarks) / 12)].tolist()
    )
    axes.set_xticks(ticks, [text.time(tick) for tick in ticks])
    axes.set_xlim(landmarks[0] - gap / 2, landmarks[-1] + gap / 2)
    return sheet.done(
        f"Landmark ({unit})" if (unit := view.protocol.time_unit) else "Landmark", _label(metric, threshold)
    )


def subgroups(view: Shareable, places: list[Place], metric: str = "auc", threshold: float | None = None) -> Figure:
    threshold, places = _threshold_of(view, metric, threshold), spread_out(places, 4)
    if not view.protocol.by:
        raise InputError("The result has no subgroups. Name them with `by`.")
    found = (each[3:] for group in view.protocol.by for each in view.places(*places[0][:2], group, None))
    levels = [("all", "all"), *dict.fromkeys(found)][:_MOST_FOREST_ROWS]
    labels = [_plain("Everyone" if group == "all" else f"{group}: {level}") for group, level in levels]
    row_height = 0.14 + 0.08 * len(view.models)
    sheet = _Sheet(
        view, len(places), height=max(row_height * len(levels), 0.9), left=0.3 + 0.068 * max(map(len, labels))
    )
    for axes, place in sheet.panels(places):
        for i, model in enumerate(view.models):
            for position, (group, level) in enumerate(levels):
                rows = view.rows(
                    "metrics", place._replace(group=group, level=level), model=model, metric=metric, threshold=threshold
                )
                if rows:
                    sheet.points(
                        axes, model, [position + 0.7 * ((i + 0.5) / len(view.models) - 0.5)], rows, across=True
                    )
                elif i == 0 and view.is_hidden(place._replace(group=group, level=level)):
                    axes.text(
                        0.5,
                        position,
                        "hidden",
                        color=_GREY,
                        fontsize=7,
                        ha="center",
                        va="center",
                        transform=axes.get_yaxis_transform(),
                    )
        if metric in _IDEAL:
            axes.axvline(_IDEAL[metric], **sheet.guide("Ideal"))
        axes.set_yticks(range(len(levels)), labels if axes is sheet.axes[0] else [""] * len(levels))
        axes.set_ylim(len(levels) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return sheet.done(_label(metric, threshold))


def flow(view: Shareable, places: list[Place]) -> Figure:
    places = spread_out(places, 12)
    lines = [{line["status"]: line["n"] for line in view.flow(place)} for place in places]
    statuses = view.statuses(places)
    sheet = _Sheet(view, len(places), height=max(0.24 * len(statuses), 0.7), left=1.9, most_columns=3)
    renamed = {"in another state": "competing event before"} if view.protocol.followup else {}
    labels = [renamed.get(status, status).capitalize() for status in statuses]
    longest = max((n or 0 for line in lines for n in line.values()), default=1) or 1
    for (axes, _), counts in zip(sheet.panels(places), lines, strict=True):
        sizes = [counts.get(status, 0) for status in statuses]
        colours = [_COLOURS[0] if status == "evaluable" else "#BBBBBB" for status in statuses]
        bars = axes.barh(range(len(statuses)), [size or 0 for size in sizes], color=colours)
        axes.bar_label(bars, ["hidden" if size is None else f"{size:,}" for size in sizes], fontsize=8, padding=2)
        is_first = sheet.axes.index(axes) % sheet.columns == 0
        axes.set_yticks(range(len(statuses)), [label * is_first for label in labels])
        axes.set(xlim=(0, 1.5 * longest), ylim=(len(statuses) - 0.4, -0.6), xticks=[])
        axes.spines["bottom"].set_visible(False)
    return sheet.done("Subjects")


def censoring(view: Shareable, places: list[Place]) -> Figure:
    sheet = _Sheet(view, 2, height=2.1)
    survival, weights = sheet.axes
    for i, place in enumerate(spread_out(places, len(_COLOURS))):
        style = {"color": _COLOURS[i], "linestyle": _DASHES[i % len(_DASHES)], "linewidth": 1.3}
        times, values = view.censoring_survival(place)
        if len(times):
            survival.plot(times, values, label=f"Landmark {text.time(place.landmark)}", **style)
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
        for place in view.cells
        if target in (None, place.target)
        and (horizon is None or isclose(horizon, place.horizon))
        and (not landmarks or any(isclose(each, place.landmark or 0) for each in landmarks))
        and place[3:] == (group, str(level))
    ]
    if not places:
        raise InputError("No cell has that target, horizon, landmark and subgroup. `metrics` lists them.")
    return [place for place in places if place[:2] == places[0][:2]]
