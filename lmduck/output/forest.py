"""The forest plot of centres, with their random-effects mean and the range to expect at a new one."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lmduck.catalogue import METRICS
from lmduck.findings import InputError, suggest
from lmduck.output.places import Place
from lmduck.output.shareable import Shareable
from lmduck.output.sheet import GREY, Sheet, plain, spread_out

_MOST_CENTRES = 60
_MOST_PANELS = 4
_IDEAL = {"oe_ratio": 1, "calibration_slope": 1, "calibration_intercept": 0}


def centres(view: Shareable, places: list[Place], metric: str = "auc", threshold: float | None = None) -> Figure:
    if not (group := view.protocol.centres):
        raise InputError("The result has no centres. Name their column with `centres`.")
    if metric not in METRICS:
        raise InputError(f"There is no metric `{metric}`. {suggest(metric, METRICS)}")
    if METRICS[metric].takes_threshold and threshold is None:
        raise InputError(f"A plot of `{metric}` needs a `threshold`.")
    places = [place._replace(group="all", level="all") for place in spread_out(places, _MOST_PANELS)]
    named = list(dict.fromkeys(place.level for place in view.places(*places[0][:2], group, None)))
    levels = spread_out(named, _MOST_CENTRES)
    labels = [*map(plain, levels), "Mean of centres", "At a new centre"]
    positions = [*range(len(levels)), len(levels) + 0.3, len(levels) + 1.3]
    height = (0.12 + 0.07 * len(view.models)) * (len(labels) + 0.3)
    sheet = Sheet(view, len(places), height=height, left=0.3 + 0.068 * max(map(len, labels)))
    for axes, place in sheet.panels(places):
        at_centres = [place._replace(group=group, level=level) for level in levels]
        for i, model in enumerate(view.models):
            shift = 0.7 * ((i + 0.5) / len(view.models) - 0.5)
            wanted: dict[str, Any] = {"model": model, "metric": metric, "threshold": threshold}
            for position, own in zip(positions, at_centres, strict=False):
                if rows := view.rows("metrics", own, **wanted):
                    sheet.points(axes, model, [position + shift], rows, across=True)
            for row in view.rows("heterogeneity", place, **wanted):
                if row["estimate"] is None:
                    continue
                mean, new = positions[-2] + shift, positions[-1] + shift
                colour, half = sheet.style(model)["color"], 0.33 / len(view.models)
                corners = [row[name] for name in ("lower", "estimate", "upper", "estimate")]
                axes.fill(corners, [mean, mean - half, mean, mean + half], color=colour)
                axes.hlines(new, row["prediction_lower"], row["prediction_upper"], color=colour, linewidth=3.5)
        for position, own in zip(positions, [*at_centres, place, place], strict=True):
            if view.is_hidden(own):
                across = axes.get_yaxis_transform()
                axes.text(0.5, position, "hidden", color=GREY, fontsize=7, ha="center", va="center", transform=across)
        if metric in _IDEAL:
            axes.axvline(_IDEAL[metric], **sheet.guide("Ideal"))
        axes.axhline(len(levels) - 0.35, color=GREY, linewidth=0.4)
        axes.set_yticks(positions, labels if axes is sheet.axes[0] else [""] * len(labels))
        axes.set_ylim(positions[-1] + 0.6, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator(3 if len(places) > 2 else 6))
    label = METRICS[metric].label + ("" if threshold is None else f" at {threshold:g}")
    return sheet.done(label + f" ({len(levels)} of {len(named)} centres are drawn)" * (len(levels) < len(named)))
