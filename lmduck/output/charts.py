"""The report's figures. Each gives a picture, or nothing where there is nothing that may be drawn."""

from collections.abc import Iterator, Mapping, Sequence

from lmduck.output import wording
from lmduck.output.blocks import Picture
from lmduck.output.places import Place, Row
from lmduck.output.shareable import Shareable
from lmduck.output.small_counts import Curve
from lmduck.output.svg import N_STYLES, Axis, Chart

_MOST_WITH_BARS = 16
_MOST_CENTRES = 40


def _picture(caption: str, chart: Chart) -> Picture:
    return Picture(caption, chart.drawn(caption), chart.legend)


def _style(view: Shareable, model: str) -> str:
    return f"m{view.models.index(model) % N_STYLES}"


def _curves(view: Shareable, place: Place, name: str) -> dict[str, Curve]:
    found = {model: view.curve(place, model, name) for model in view.models}
    return {model: curve for model, curve in found.items() if curve and len(curve["y"]) > 1}


def _with_lines(view: Shareable, chart: Chart, curves: dict[str, Curve]) -> Chart:
    for model, curve in curves.items():
        chart.line(curve["x"], curve["y"], _style(view, model), model)
    return chart


def calibration(view: Shareable, place: Place) -> Iterator[Picture]:
    curves, groups = (
        _curves(view, place, "calibration"),
        {model: view.risk_groups(place, model) for model in view.models},
    )
    reached = [curve[key].max() for curve in curves.values() for key in ("x", "y")]
    reached += [row[key] or 0 for rows in groups.values() for row in rows for key in ("predicted", "observed")]
    if not reached:
        return
    top = float(f"{min(1.15 * max(reached), 1):.2g}") or 1
    chart = Chart(Axis("Predicted risk", 0, top, True), Axis("Observed risk", 0, top, True))
    chart.line([0, top], [0, top], "guide", "perfect")
    for model, curve in curves.items():
        chart.band(curve["x"].tolist(), curve["lower"], curve["upper"], _style(view, model))
    for model, rows in groups.items():
        for row in (row for row in rows if None not in (row["predicted"], row["observed"])):
            chart.point(row["predicted"], row["observed"], row["lower"], row["upper"], _style(view, model), model)
    caption = "Calibration. Below the diagonal, risks are too high. Points are groups of similar risk."
    yield _picture(caption, _with_lines(view, chart, curves))


def risks(view: Shareable, place: Place) -> Iterator[Picture]:
    yield from _histograms(
        view, _curves(view, place, "risk_distribution"), "Predicted risk", "Where the risks lie.", True
    )


def lead_times(view: Shareable, place: Place) -> Iterator[Picture]:
    caption = "How long before each caught event the first alert came, at each model's lowest threshold."
    title = f"Lead time ({view.protocol.time_unit})"
    yield from _histograms(view, _curves(view, place, "lead_time_distribution"), title, caption, False)


def _histograms(
    view: Shareable, found: dict[str, Curve], title: str, caption: str, is_share: bool
) -> Iterator[Picture]:
    if found:
        top = max(bins["upper"][-1] for bins in found.values())
        chart = Chart(Axis(title, 0, top, is_share), Axis("Share up to this value", 0, 1, True))
        for model, bins in found.items():
            shares = bins["y"].cumsum() / bins["y"].sum()
            chart.line([bins["lower"][0], *bins["upper"]], [0, *shares], _style(view, model), model)
        yield _picture(caption, chart)


def roc(view: Shareable, place: Place) -> Iterator[Picture]:
    if curves := _curves(view, place, "roc"):
        chart = Chart(Axis("1 - specificity", 0, 1, True), Axis("Sensitivity", 0, 1, True))
        chart.line([0, 1], [0, 1], "guide", "chance")
        cut = " Corners that rest on few people are cut." * (view.min_cell > 1)
        yield _picture(f"ROC curve. Nearer the top left is better.{cut}", _with_lines(view, chart, curves))


def precision_recall(view: Shareable, place: Place) -> Iterator[Picture]:
    if curves := _curves(view, place, "precision_recall"):
        chart = Chart(Axis("Sensitivity (recall)", 0, 1, True), Axis("PPV (precision)", 0, 1, True))
        for row in view.rows("metrics", place, metric="observed")[:1]:
            chart.line([0, 1], [row["estimate"]] * 2, "guide", "chance")
        yield _picture("Precision-recall curve. Nearer the top right is better.", _with_lines(view, chart, curves))


def decision_curve(view: Shareable, place: Place) -> Iterator[Picture]:
    curves, everyone = _curves(view, place, "net_benefit"), next(iter(_curves(view, place, "treat_all").values()), None)
    if curves and everyone:
        peak = float(f"{max(everyone['y'][0], 0.001):.2g}")
        in_use = [1.3 * each for model in curves for each in view.thresholds(place, model)]
        reach = min(max(4 * peak, 0.02, *in_use), 0.9)
        chart = Chart(Axis("Risk threshold for acting", 0, reach, True), Axis("Net benefit", -0.15 * peak, 1.1 * peak))
        chart.line(everyone["x"], everyone["y"], "guide", "act on all")
        chart.line([0, 1], [0, 0], "floor", "act on none")
        yield _picture(
            "Decision curve. A model helps where it is above both grey lines.", _with_lines(view, chart, curves)
        )


def events_caught(view: Shareable, place: Place) -> Iterator[Picture]:
    if curves := _curves(view, place, "events_caught"):
        most = max(curve["x"].max() for curve in curves.values())
        chart = Chart(
            Axis("Alerts per 100 days", 0, float(f"{1.05 * most:.2g}") or 1), Axis("Events caught", 0, 1, True)
        )
        yield _picture("Events caught for the alerts raised, as the threshold falls.", _with_lines(view, chart, curves))


def along(
    view: Shareable,
    caption: str,
    title: str,
    names: Sequence[str],
    metric: str,
    series: Mapping[str, Sequence[Row | None]],
    is_forest: bool = False,
    at: Sequence[float] = (),
    bands: Mapping[str, Sequence[Row | None]] | None = None,
) -> Iterator[Picture]:
    """One metric for each name, and each model in `series`. at: the names' places on a scale of numbers."""
    known = [row for rows in series.values() for row in rows if row and row["estimate"] is not None]
    if len(known) < 2:
        return
    series = {model: rows for model, rows in series.items() if any(rows)}
    # The observed risk is no model's own, so it is drawn once and has no name.
    is_shared = metric == "observed"
    series = dict(list(series.items())[:1]) if is_shared else series
    estimates = [row["estimate"] for row in known]
    # One wild interval must not flatten the rest.
    reach = 3 * max(max(estimates) - min(estimates), 0.3 * max(map(abs, estimates)))
    limits = [row[key] for row in known for key in ("lower", "upper") if abs((row[key] or 0) - row["estimate"]) < reach]
    ideal = wording.IDEAL.get(metric)
    values = Axis.around(wording.label(metric), [*estimates, *limits, ideal], metric in wording.SHARES)
    places = Axis.around(title, at) if at else Axis.of_names("" if is_forest else title, names)
    chart, at = Chart(values, places) if is_forest else Chart(places, values), at or range(len(names))
    if ideal is not None:
        level, across = [ideal, ideal], [places.low, places.high]
        chart.line(level if is_forest else across, across if is_forest else level, "guide", "ideal")
    for i, (model, rows) in enumerate(series.items()):
        style, name = _style(view, model), "" if is_shared else model
        shift = ((i + 0.5) / len(series) - 0.5) * (0.6 if is_forest else 0.03 * (places.high - places.low))
        middle, lower, upper = ([row[key] if row else None for row in rows] for key in ("estimate", "lower", "upper"))
        if own := (bands or {}).get(model):
            chart.band(at, [(row or {}).get("lower") for row in own], [(row or {}).get("upper") for row in own], style)
        if len(names) > _MOST_WITH_BARS and not is_forest:
            chart.band(at, lower, upper, style)
            lower = upper = [None] * len(names)
            shift = 0
        if not is_forest:
            chart.line([each + shift for each in at], middle, style, name)
        for place, value, low, high in zip(at, middle, lower, upper, strict=True):
            if value is not None and len(names) <= 4 * _MOST_WITH_BARS:
                x, y = (value, place + shift) if is_forest else (place + shift, value)
                chart.point(x, y, low, high, style, name)
    yield _picture(caption, chart)


def centres(view: Shareable, whole: Place, metric: str) -> Iterator[Picture]:
    named = view.levels(whole, str(view.protocol.centres))
    places = wording.spread_out(named, _MOST_CENTRES)
    series = {}
    for model in view.models:
        rows = [next(iter(view.rows("metrics", place, model=model, metric=metric)), None) for place in places]
        for mean in view.rows("heterogeneity", whole, model=model, metric=metric):
            series[model] = [*rows, mean, mean | {"lower": mean["prediction_lower"], "upper": mean["prediction_upper"]}]
    some = f" {len(places)} of {len(named)} centres are drawn." * (len(places) < len(named))
    names = [*(place.level for place in places), "Mean of centres", "At a new centre"]
    yield from along(view, f"{wording.label(metric)} at each centre.{some}", "", names, metric, series, is_forest=True)
