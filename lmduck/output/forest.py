"""Forest plots in Matplotlib: of subgroups, and of centres with their mean and the range to expect at a new one."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lmduck.catalogue import METRICS
from lmduck.findings import InputError, suggest
from lmduck.output.places import Place
from lmduck.output.plots import threshold_of
from lmduck.output.shareable import Shareable
from lmduck.output.sheet import GREY, Sheet, plain
from lmduck.output.wording import HIDDEN, IDEAL, full_label, spread_out, subgroup

_MOST_CENTRES = 60
_MOST_PANELS = 4


def _sheet(view: Shareable, n_panels: int, labels: list[str], height: float) -> Sheet:
    return Sheet(view, n_panels, height=height, left=0.3 + 0.068 * max(map(len, labels)))


def _shift(view: Shareable, model: str) -> float:
    return 0.7 * ((view.models.index(model) + 0.5) / len(view.models) - 0.5)


def _estimates(sheet: Sheet, axes: Axes, places: list[Place], metric: str, threshold: float | None) -> None:
    """One line of the forest for each place, from the top."""
    for model in sheet.view.models:
        for position, place in enumerate(places):
            if rows := sheet.view.rows("metrics", place, model=model, metric=metric, threshold=threshold):
                sheet.points(axes, model, [position + _shift(sheet.view, model)], rows, across=True)


def _label_lines(
    sheet: Sheet, axes: Axes, positions: Sequence[float], places: list[Place], labels: list[str], metric: str
) -> None:
    for position, place in zip(positions, places, strict=True):
        if sheet.view.is_hidden(place):
            across = axes.get_yaxis_transform()
            axes.text(0.5, position, HIDDEN, color=GREY, fontsize=7, ha="center", va="center", transform=across)
    if metric in IDEAL:
        axes.axvline(IDEAL[metric], **sheet.guide("Ideal"))
    axes.set_yticks(positions, labels if axes is sheet.axes[0] else [""] * len(labels))
    axes.set_ylim(positions[-1] + 0.6, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(3 if len(sheet.axes) > 2 else 6))


def subgroups(view: Shareable, places: list[Place], metric: str = "auc", threshold: float | None = None) -> Figure:
    threshold, places = threshold_of(view, places[0], metric, threshold), spread_out(places, _MOST_PANELS)
    if not view.protocol.by:
        raise InputError("The result has no subgroups. Name them with `by`.")
    found = (each[3:] for group in view.protocol.groups for each in view.places(*places[0][:2], group, None))
    levels = [("all", "all"), *dict.fromkeys(found)]
    labels = [plain(subgroup(places[0]._replace(group=group, level=level))) for group, level in levels]
    sheet = _sheet(view, len(places), labels, max((0.14 + 0.08 * len(view.models)) * len(levels), 0.9))
    for axes, place in sheet.panels(places):
        lines = [place._replace(group=group, level=level) for group, level in levels]
        _estimates(sheet, axes, lines, metric, threshold)
        _label_lines(sheet, axes, range(len(lines)), lines, labels, metric)
    return sheet.done(full_label(metric, threshold))


def centres(view: Shareable, places: list[Place], metric: str = "auc", threshold: float | None = None) -> Figure:
    if not (group := view.protocol.centres):
        raise InputError("The result has no centres. Name their column with `centres`.")
    if metric not in METRICS:
        raise InputError(f"There is no metric `{metric}`. {suggest(metric, METRICS)}")
    if METRICS[metric].takes_threshold and threshold is None:
        raise InputError(f"A plot of `{metric}` needs a `threshold`.")
    places = [place.whole for place in spread_out(places, _MOST_PANELS)]
    named = list(dict.fromkeys(place.level for place in view.places(*places[0][:2], group, None)))
    levels = spread_out(named, _MOST_CENTRES)
    labels = [*map(plain, levels), "Mean of centres", "At a new centre"]
    positions = [*range(len(levels)), len(levels) + 0.3, len(levels) + 1.3]
    sheet = _sheet(view, len(places), labels, (0.12 + 0.07 * len(view.models)) * (len(labels) + 0.3))
    for axes, place in sheet.panels(places):
        at_centres = [place._replace(group=group, level=level) for level in levels]
        _estimates(sheet, axes, at_centres, metric, threshold)
        for row in view.rows("heterogeneity", place, metric=metric, threshold=threshold):
            if row["estimate"] is not None:
                mean, new = (position + _shift(view, row["model"]) for position in positions[-2:])
                colour, half = sheet.style(row["model"])["color"], 0.33 / len(view.models)
                corners = [row[name] for name in ("lower", "estimate", "upper", "estimate")]
                axes.fill(corners, [mean, mean - half, mean, mean + half], color=colour)
                axes.hlines(new, row["prediction_lower"], row["prediction_upper"], color=colour, linewidth=3.5)
        _label_lines(sheet, axes, positions, [*at_centres, place, place], labels, metric)
        axes.axhline(len(levels) - 0.35, color=GREY, linewidth=0.4)
    some = f" ({len(levels)} of {len(named)} centres are drawn)" * (len(levels) < len(named))
    return sheet.done(full_label(metric, threshold) + some)
