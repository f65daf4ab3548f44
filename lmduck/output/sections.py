"""The report's sections: the tables and pictures of each, for one target and horizon."""

from collections.abc import Iterator, Sequence

from lmduck.catalogue import METRICS, SCORED, WATCHED
from lmduck.output import charts, methods, text, wording
from lmduck.output.blocks import MOST_PRINTED_ROWS, MOST_ROWS, Block, Picture, Pictures, Table, shortened
from lmduck.output.centres_text import HEADLINE
from lmduck.output.conclusions import FAIRNESS
from lmduck.output.places import Place, Row
from lmduck.output.shareable import Shareable
from lmduck.output.wording import HIDDEN, figure, label, spread_out

_MOST_IN_FOREST = 14
_MOST_FLOW_COLUMNS = 6
_WEIGHT_FIGURES = {
    "censoring_survival_min": "Lowest chance of being followed",
    "weight_max": "Largest weight",
    "effective_sample_size": "Effective sample size",
}
_OTHER_WEIGHTS = {
    "kaplan_meier": "Risk with Kaplan-Meier weights",
    "complete_case": "Risk without the censored",
    "all_eligible": "Risk among all the eligible",
}


class HorizonSections:
    """One target and horizon. Each public method gives the blocks of the section of its name."""

    def __init__(self, view: Shareable, cells: list[Place], title: str, n_horizons: int) -> None:
        self.view, self.protocol, self.cells, self.title = view, view.protocol, cells, title
        self._most_rows = MOST_ROWS // min(n_horizons, 4)
        # The cell whose curves and subgroups are shown.
        self.focus = next((cell for cell in cells if not view.is_hidden(cell)), cells[0])
        self._at = f", at landmark {text.time(self.focus.landmark)}" * (len(cells) > 1)
        self._has_models = len(view.models) > 1

    def _table(
        self,
        caption: str,
        places: Sequence[Place],
        names: Sequence[str],
        table: str = "metrics",
        counts: bool = False,
        on_paper: bool = True,
    ) -> Iterator[Table]:
        """A row for each place and model, and for each threshold if the metrics have one."""
        view, protocol = self.view, self.protocol
        names = [name for name in names if name in protocol.metric_names]
        if not (names or counts):
            return
        has_groups = any(place.group != "all" for place in places)
        has_landmarks = not (has_groups or protocol.is_pooled)
        has_thresholds = any(METRICS[name].takes_threshold for name in names)
        counted = wording.count_labels(protocol) if counts else {}
        runs = []
        for place in places:
            keys = [wording.subgroup(place)] * has_groups + [text.time(place.landmark)] * has_landmarks
            sizes = [view.counts(place).get(name, "") for name in counted]
            run = []
            for model in (model for model in view.models if table == "metrics" or model != protocol.reference):
                for threshold in view.thresholds(place, model) if has_thresholds else [None]:
                    found = {row["metric"]: row for row in view.rows(table, place, model=model, threshold=threshold)}
                    missing = "" if found or view.min_cell == 1 else HIDDEN
                    series = [model] * self._has_models
                    series += [] if threshold is None else [wording.threshold(protocol, model, threshold)]
                    figures = [figure(found[name], name != "predicted") if name in found else missing for name in names]
                    run.append([*keys, *sizes, *series, *figures])
                    keys, sizes = [""] * len(keys), [""] * len(sizes)
            runs.append(run)
        header = ["Subgroup"] * has_groups + ["Landmark"] * has_landmarks + list(counted.values())
        header += ["Model"] * self._has_models + ["Threshold"] * has_thresholds + [label(name) for name in names]
        # Some landmarks can stand for the rest, but no subgroup can stand for another.
        most_printed = 2 * _MOST_IN_FOREST if has_groups else MOST_PRINTED_ROWS
        yield from shortened(caption, header, runs, most_printed * on_paper, self._most_rows)

    def _series(self, places: Sequence[Place], table: str = "metrics", **wanted: object) -> dict[str, list[Row | None]]:
        return {
            model: [next(iter(self.view.rows(table, place, model=model, **wanted)), None) for place in places]
            for model in self.view.models
        }

    def flow(self) -> Iterator[Block]:
        view, protocol = self.view, self.protocol
        cells = spread_out(self.cells, _MOST_FLOW_COLUMNS)
        lines = [{row["status"]: row for row in view.flow(cell)} for cell in cells]
        rows = []
        for status in view.statuses(cells):
            name = methods.status_words(view, cells[0].target, status)
            rows.append([name, *(line[status]["n"] if status in line else view.rule.count(0) for line in lines)])
        for count, name in methods.outcome_labels(view, cells[0].target).items():
            rows.append([f"\N{EM SPACE}{name}", *(view.counts(cell)[count] for cell in cells)])
        some = f", at {len(cells)} of the {len(self.cells)} landmarks" * (len(cells) < len(self.cells))
        if protocol.is_pooled:
            caption = "A row is one subject at one landmark. Lines count rows, unless they name a subject or an event"
            yield Table(caption, ["", "Number"], rows)
        else:
            header = ["Landmark", *(text.time(cell.landmark) for cell in cells)]
            yield Table(f"Where every subject stood, and what became of the evaluable{some}", header, rows)

    def performance(self) -> Iterator[Block]:
        view, protocol = self.view, self.protocol
        places = self.cells + [self.focus._replace(landmark=None)] * protocol.uncertainty.across_landmarks
        main = ["observed", "predicted", "oe_ratio", "calibration_slope", "auc"]
        yield from self._table("Calibration and discrimination", places, main, counts=True)
        draws = (charts.calibration, charts.roc, charts.precision_recall, charts.risks)
        pictures = [picture for draw in draws for picture in draw(view, self.focus)]
        yield Pictures(f"Curves{self._at}", pictures, range(3))
        names, at = [text.time(cell.landmark) for cell in self.cells], [cell.landmark or 0 for cell in self.cells]
        pictures = []
        for metric in ("auc", "oe_ratio", "observed") if len(self.cells) > 1 else ():
            bands = self._series(self.cells, "bands", metric=metric, reference=None)
            caption = f"{label(metric)} at each landmark."
            caption += " A shaded band holds at all landmarks at once." * protocol.uncertainty.across_landmarks
            series = self._series(self.cells, metric=metric)
            pictures += charts.along(view, caption, "Landmark", names, metric, series, at=at, bands=bands)
        yield Pictures("Over landmarks", pictures)
        if protocol.reference and self._has_models:
            caption = f"Each model minus “{protocol.reference}”, on the same subjects"
            yield from self._table(caption, places, ["auc", "brier", "ipa"], "contrasts")
        rest = [name for name in protocol.metric_names if name not in main and not METRICS[name].takes_threshold]
        rest = [name for name in rest if METRICS[name].family != "count" and not name.endswith("_all")]
        for first in range(0, len(rest), 5):
            names = rest[first : first + 5]
            yield from self._table("; ".join(map(label, names)), places, names, on_paper=False)

    def acting(self) -> Iterator[Block]:
        view = self.view
        if alerts := self.protocol.alerts:
            names = ["events_caught", "lead_time", "alerts_per_100_days", "alert_ppv"]
            silence = (
                f"silent for {wording.times(self.protocol, [alerts.snooze])} after each"
                if alerts.snooze
                else "never silent"
            )
            caption = f"Alerts, {silence}. Events that no evaluable row precedes are not counted here, but in the flow"
            yield from self._table(caption, self.cells, names)
        names = ["flagged", "sensitivity", "specificity", "ppv", "npv", "net_benefit"]
        yield from self._table("Flagging each prediction at or above the threshold", self.cells, names)
        draws = (charts.events_caught, charts.lead_times, charts.decision_curve)
        yield Pictures(f"At other thresholds{self._at}", [each for draw in draws for each in draw(view, self.focus)])

    def subgroups(self) -> Iterator[Block]:
        view, groups = self.view, list(self.protocol.groups)
        levels = {group: view.levels(self.focus, group) for group in groups}
        # Short groups share their tables and figures.
        short = [place for own in levels.values() if len(own) <= _MOST_IN_FOREST // 2 for place in own]
        parts = [short[i : i + _MOST_IN_FOREST] for i in range(0, len(short), _MOST_IN_FOREST)]
        parts += [own for own in levels.values() if len(own) > _MOST_IN_FOREST // 2]
        fair = ["events_caught", "alert_ppv"] if self.protocol.alerts else []
        fair += ["flagged", "sensitivity", "specificity", "ppv"]
        for i, places in enumerate(parts):
            by = f"By {wording.listed(list(dict.fromkeys(place.group for place in places)))}{self._at}"
            is_forest, on_paper = len(places) <= _MOST_IN_FOREST, i < 2
            names = [wording.subgroup(place) if is_forest else place.level for place in places]
            pictures: list[Picture] = []
            for metric in ("auc", "oe_ratio"):
                series, caption = self._series(places, metric=metric), f"{label(metric)} in each subgroup."
                pictures += charts.along(view, caption, places[0].group, names, metric, series, is_forest)
            yield Pictures(by, pictures, None if i < 3 else ())
            on_paper &= is_forest
            yield from self._table(by, places, ["observed", "oe_ratio", "auc"], counts=True, on_paper=on_paper)
            yield from self._table(f"{by}: fairness at the thresholds in use", places, fair, on_paper=on_paper)
            yield from self._differences(f"{by}: each against its reference level", places)

    def _differences(self, caption: str, places: list[Place]) -> Iterator[Table]:
        runs: list[list[list[str]]] = [[] for _ in places]
        for run, place in zip(runs, places, strict=True):
            for row in (row for row in self.view.rows("subgroup_differences", place) if row["metric"] in FAIRNESS):
                name = wording.label_at(self.protocol, row["metric"], row["model"], row["threshold"])
                limits = {"lower": row["ratio_lower"], "upper": row["ratio_upper"]}
                ratio = "" if row["ratio"] is None else figure({"metric": "ratio", "estimate": row["ratio"]} | limits)
                run.append([wording.subgroup(place), row["reference_level"], row["model"], name, figure(row), ratio])
        yield from shortened(
            caption, ["Subgroup", "Against", "Model", "Metric", "Difference", "Ratio"], runs, 0, self._most_rows
        )

    def monitoring(self) -> Iterator[Block]:
        view, rows = self.view, self.view.monitor(self.focus)
        periods = sorted({row["period"] for row in rows})
        series: dict[tuple[str, str, float | None], dict[str, Row]] = {}
        for row in sorted(rows, key=lambda row: list(WATCHED).index(row["metric"])):
            model = view.models[0] if row["metric"] == SCORED else row["model"]
            series.setdefault((row["metric"], model, row["threshold"]), {})[row["period"]] = row
        lines, pictures = [], list[Picture]()
        for (metric, model, threshold), own in series.items():
            name = wording.label_at(self.protocol, metric, model, threshold)
            judged = [own[period] for period in sorted(own) if own[period]["verdict"] != "too few"]
            last = judged[-1] if judged else own[max(own)]
            changed = [row["period"] for row in judged if row["verdict"] == "changed"]
            baseline = next((row["baseline"] for row in own.values() if row["baseline"] is not None), None)
            lines.append(
                [
                    *(name, *[model * (metric != SCORED)] * self._has_models),
                    "" if baseline is None else wording.number(metric, baseline),
                    *(last["period"], HIDDEN if last["is_hidden"] else figure(last), last["verdict"]),
                    changed[0] if changed else "",
                ]
            )
        for metric in ("oe_ratio", "auc", "alerts_per_100_days", "predicted_all", "flagged_all", SCORED):
            # At each model's lowest threshold.
            drawn = {key[1]: list(map(own.get, periods)) for key, own in reversed(series.items()) if key[0] == metric}
            caption = f"{label(metric)} in each period."
            pictures += charts.along(view, caption, "Period", periods, metric, dict(sorted(drawn.items())))
        header = [
            "Metric",
            *["Model"] * self._has_models,
            "Baseline",
            "Last judged",
            "Result",
            "Verdict",
            "First changed",
        ]
        caption = f"Each period against the baseline{self._at}"
        yield from shortened(caption, header, [lines], 2 * MOST_PRINTED_ROWS)
        yield Pictures(f"Over time{self._at}", pictures, range(3))

    def centres(self) -> Iterator[Block]:
        rows = [
            [
                *(label(row["metric"]), *[row["model"]] * self._has_models),
                f"{row['n_centres']} of {row['n_centres'] + row['n_left_out']}",
                figure(row),
                wording.at_new_centre(row),
            ]
            for row in self.view.across_centres(self.focus)
            if row["metric"] in ("observed", *HEADLINE)
        ]
        header = ["Metric", *["Model"] * self._has_models, "Centres used", "Mean of centres", "At a new centre"]
        yield from shortened(f"Pooled by random effects{self._at}", header, [rows], MOST_PRINTED_ROWS)
        metrics = HEADLINE if rows else ()
        yield Pictures(
            f"At each centre{self._at}",
            [each for name in metrics for each in charts.centres(self.view, self.focus, name)],
        )

    def weights(self) -> Iterator[Block]:
        view, runs = self.view, []
        for cell in self.cells:
            found = {row["diagnostic"]: row["value"] for row in view.rows("diagnostics", cell, model=None)}
            risks = {row["method"]: figure(row) for row in view.rows("sensitivity", cell, metric="observed")}
            weights = [
                "" if (value := found.get(name)) is None
                else view.rule.count(round(value)) if name == "effective_sample_size"
                else f"{value:.2f}"
                for name in _WEIGHT_FIGURES
            ]  # fmt: skip
            figures = [*weights, *(risks.get(method, "") for method in _OTHER_WEIGHTS)]
            runs.append([[wording.landmark(self.protocol, cell), *figures]] * any(figures))
        header = ["Landmark", *_WEIGHT_FIGURES.values(), *_OTHER_WEIGHTS.values()]
        yield from shortened(
            "The weights, and the observed risk by other methods", header, runs, MOST_PRINTED_ROWS // 2
        )


# Each section's heading, its name in the contents bar, and how to read it.
SECTIONS = {
    "flow": (
        "Who was evaluated",
        "Patients",
        "A subject is evaluable if at risk at the landmark, with a prediction from every model.",
    ),
    "performance": (
        "Are the risks right, and well ranked?",
        "Performance",
        "Ideally, observed / expected and the slope are 1. A ratio under 1 means that risks are too high, and a slope "
        "under 1 that they are too extreme. The AUC is the chance that someone who had the event was given a higher "
        "risk than someone who did not: 0.5 is chance, and 1 is perfect.",
    ),
    "acting": (
        "Would acting on it help?",
        "Acting",
        "Sensitivity is the share of events that are flagged, and specificity the share of non-events that are not. "
        "PPV is the share of flags that are right, and NPV the share of all-clears. Net benefit counts the events "
        "caught, less the false alarms at the rate that the threshold implies.",
    ),
    "subgroups": (
        "Who fares worse?",
        "Subgroups",
        "Each subgroup is weighted on its own. Those of few people are not listed.",
    ),
    "monitoring": (
        "What has changed?",
        "Monitoring",
        "A period has changed only if it differs from the baseline by more than chance, and by enough to matter.",
    ),
    "centres": (
        "Will it hold at another centre?",
        "Centres",
        "The range at a new centre is where the true value at one more centre like these is expected to lie.",
    ),
    "weights": (
        "Can the censoring weights be trusted?",
        "Weights",
        "Subjects with known outcomes stand in for those lost to follow-up. With large weights, few stand for many.",
    ),
}
