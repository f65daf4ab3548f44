"""What the results show, in sentences. Each verdict rests on an interval, widened for the number of looks taken."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from lmduck.catalogue import SCORED
from lmduck.compare.widening import widened
from lmduck.output import text, wording
from lmduck.output.places import Place, Row
from lmduck.output.shareable import Shareable
from lmduck.output.wording import figure, in_sentence, listed

_MOST_MODELS = 3
_MOST_NAMED = 3
_ENOUGH_EVENTS = 100
_CLOSE = 1.25  # A ratio within this factor of 1 is near enough to call right.
_UNSURE = "the data are too few to say"
_NO_INTERVAL = "cannot be judged, for lack of an interval"
# By the AUC's lower limit.
_GRADES = {0.8: "ranks well", 0.7: "ranks fairly well", 0.5: "ranks better than chance"}
_UNDECIDED = "gives risks that are not clearly too high or too low"
_AT_NEW_CENTRE = ("auc", "oe_ratio")
FAIRNESS = ("auc", "oe_ratio", "sensitivity", "specificity", "ppv", "events_caught", "alert_ppv")


def _ranking(lower: float, upper: float) -> str:
    for bound, verdict in _GRADES.items():
        if lower > bound:
            return "ranks only a little better than chance" if upper < 0.6 else verdict
    if upper < 0.5:
        return "ranks worse than chance"
    return "ranks little or no better than chance" if upper < 0.6 else "is not shown to rank better than chance"


def _in_the_large(lower: float, upper: float) -> str:
    is_close = lower > 1 / _CLOSE and upper < _CLOSE
    if upper < 1 or lower > 1:
        return f"gives risks that are {'slightly ' * is_close}too {'high' if upper < 1 else 'low'}"
    if is_close:
        return "gives risks that are about right on average"
    return _UNDECIDED


def _spread(lower: float, upper: float) -> str:
    if upper < 1 or lower > 1:
        return f"gives risks that are spread too {'widely' if upper < 1 else 'narrowly'}"
    return ""


def _against(reference: str) -> Callable[[float, float], str]:
    def judge(lower: float, upper: float) -> str:
        if lower > 0 or upper < 0:
            return f"ranks {'better' if lower > 0 else 'worse'} than “{reference}”"
        return f"is not shown to rank differently from “{reference}”"

    return judge


class Conclusions:
    """For one target. focus: the cell that speaks for thresholds and centres."""

    def __init__(self, view: Shareable, cells: list[Place], focus: Place) -> None:
        self.view, self.protocol, self.cells, self.focus = view, view.protocol, cells, focus
        self.level = view.protocol.uncertainty.level
        self.models = view.models[:_MOST_MODELS]
        varying = [name for name in ("landmark", "horizon") if len({getattr(each, name) for each in cells}) > 1]
        self._cells_are = "pairs of landmark and horizon" if len(varying) > 1 else "".join(varying) + "s"

    def by_topic(self) -> list[tuple[str, list[str]]]:
        topics = {
            "How well it ranks": self._ranks(),
            "Whether its risks are right": self._calibration(),
            "What acting on it would catch and cost": self._acting(),
            "Who fares worse": self._subgroups(),
            "What has changed": self._changes(),
            "At another centre": self._centres(),
        }
        return [(topic, found) for topic, sentences in topics.items() if (found := list(sentences))]

    def _name(self, model: str) -> str:
        return "The model" if self.view.models == ["model"] else f"“{model}”"

    def _where(self, place: Place) -> str:
        landmark = "" if place.landmark is None else f"landmark {text.time(place.landmark)} and "
        return f"at {landmark}horizon {wording.times(self.protocol, [place.horizon])}"

    def _some(self, n_cells: int) -> str:
        n_all = len(self.cells)
        return f"{n_cells} of {n_all}" if n_cells < n_all else "both" if n_all == 2 else f"all {n_all}"

    def _judged(self, model: str, metric: str, judge: Callable[[float, float], str], table: str = "metrics") -> str:
        """One sentence, with a clause for each verdict that some cell earns."""
        rows = [row for cell in self.cells for row in self.view.rows(table, cell, model=model, metric=metric)]
        rows = [row for row in rows if row["estimate"] is not None]
        by_verdict: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            if None not in (row["lower"], row["upper"]):
                by_verdict[judge(*widened(row, self.level, len(rows)))].append(row)
            elif judge is not _spread:  # The slope is spoken of only where it is clearly wrong.
                by_verdict[_NO_INTERVAL].append(row)
        # Each grade implies those below it, so the lowest can speak for all.
        for higher, lower in pairwise([grade for grade in _GRADES.values() if grade in by_verdict]):
            by_verdict[lower] += by_verdict.pop(higher)
        clauses: list[str] = []
        for verdict, own in sorted(by_verdict.items(), key=lambda item: -len(item[1])):
            where = f" at {self._some(len(own))} {self._cells_are * (not clauses)}".rstrip() * (len(self.cells) > 1)
            clauses += [f"{verdict}{where}: {self._evidence(own, verdict)}"] if verdict else []
        return f"{self._name(model)} {'. It '.join(clauses)}." if clauses else ""

    def _evidence(self, rows: list[Row], verdict: str) -> str:
        metric, estimates = rows[0]["metric"], [row["estimate"] for row in rows]
        name = in_sentence(metric) + " difference" * ("reference" in rows[0])
        size = f"{name} {figure(rows[0]) if len(rows) == 1 else wording.span(metric, estimates)}"
        if verdict != _UNDECIDED and verdict.endswith(("too high", "too low")) and min(estimates) > 0:
            factors = wording.span(metric, [1 / each for each in estimates])
            return f"it predicts {factors} times the observed risk, with {size}"
        if verdict == _UNDECIDED and len(rows) > 1:
            limits = [row[end] for row in rows for end in ("lower", "upper")]
            return f"{size}, with intervals that reach from {wording.span(metric, limits)}"
        return size

    def _or_why_not(self, sentences: Sequence[str], metric: str) -> list[str]:
        if any(sentences):
            return list(filter(None, sentences))
        if metric not in self.protocol.metric_names:
            return [f"Not assessed: the protocol's metrics leave out the {in_sentence(metric)}."]
        if metric == "oe_ratio" and all(wording.is_points(self.protocol, model) for model in self.models):
            return ["A score in points states no risk."]
        return [f"No conclusion: {_UNSURE}, with too few events or non-events, or too little follow-up."]

    def _not_assessed(self, metrics: Sequence[str]) -> str:
        """Why the protocol allows no comparison of these metrics, whatever the data. Empty if it allows one."""
        if self.protocol.uncertainty.method == "none":
            return "Not assessed: the protocol asks for no intervals."
        if not set(metrics) & set(self.protocol.metric_names):
            return "Not assessed: the protocol's metrics leave out those that are compared here."
        return ""

    def _ranks(self) -> list[str]:
        sentences = [self._judged(model, "auc", _ranking) for model in self.models]
        if reference := self.protocol.reference:
            sentences += [self._judged(model, "auc", _against(reference), "contrasts") for model in self.models]
        more = ["The other models are in the tables."] * (len(self.view.models) > _MOST_MODELS)
        return self._or_why_not(sentences, "auc") + more

    def _calibration(self) -> list[str]:
        sentences = [
            (self._judged(model, "oe_ratio", _in_the_large), self._judged(model, "calibration_slope", _spread))
            for model in self.models
        ]
        return self._or_why_not([sentence for pair in sentences for sentence in pair], "oe_ratio")

    def _acting(self) -> Iterator[str]:
        if not self.protocol.has_thresholds:
            yield "Not assessed: the protocol names no threshold for acting."
            return
        if len(self.cells) > 1:
            yield wording.prose(f"{self._where(self.focus)}:")
        for model in self.models:
            for threshold in wording.spread_out(self.view.thresholds(self.focus, model), max(3 // len(self.models), 1)):
                rows = self.view.rows("metrics", self.focus, model=model, threshold=threshold)
                found = {row["metric"]: row for row in rows if row["estimate"] is not None}
                start = f"{self._name(model)} at {wording.threshold(self.protocol, model, threshold)} or more"
                if effects := self._effects(found):
                    yield f"{start} {effects}.{self._benefit(found.get('net_benefit'))}"
                else:
                    yield f"{start}: {'see the tables' if found else 'too few people on some side of it to show'}."

    def _effects(self, found: dict[str, Row]) -> str:
        if found.keys() >= {"events_caught", "alerts_per_100_days"}:
            phrases = {
                "events_caught": "catches {} of the events that it could see",
                "lead_time": f", a median of {{}} {self.protocol.time_unit} ahead",
                "alerts_per_100_days": ", for {} alerts per 100 patient-days",
                "alert_ppv": ". Of its alerts, {} are true",
            }
        elif "sensitivity" in found:
            phrases = {
                "sensitivity": "catches {} of events",
                "flagged": ", and flags {} of " + ("predictions" if self.protocol.is_pooled else "subjects"),
                "ppv": ". Of those flagged, {} have the event",
            }
        else:
            return ""
        return "".join(phrase.format(figure(found[name])) for name, phrase in phrases.items() if name in found)

    def _benefit(self, row: Row | None) -> str:
        if row and row["upper"] is not None and row["upper"] < 0:
            return " By net benefit, that is worse than acting on nobody."
        return ""

    def _differences(self, groups: Sequence[str]) -> tuple[list[Row], list[Row]]:
        """Those that were tested, and those that stand out after Bonferroni's correction, the clearest first."""
        places = (place for cell in self.cells for group in groups for place in self.view.levels(cell, group))
        rows = [row for place in places for row in self.view.rows("subgroup_differences", place)]
        tested = [row for row in rows if row["metric"] in FAIRNESS and row["p_value"] is not None]
        clear = [row for row in tested if row["p_value"] < (1 - self.level) / len(tested)]
        return tested, sorted(clear, key=lambda row: row["p_value"])

    def _contrasted(self, clear: list[Row]) -> Iterator[str]:
        first: dict[tuple[str, ...], Row] = {}
        for row in clear:
            first.setdefault((row["model"], row["group"], row["metric"]), row)
        for row in list(first.values())[:_MOST_NAMED]:
            place, wanted = Place.of(row), {key: row[key] for key in ("model", "metric", "threshold")}
            sides = (place, place._replace(level=row["reference_level"]))
            own, other = (figure(self.view.rows("metrics", side, **wanted)[0], False) for side in sides)
            at = row["threshold"]
            at = "" if at is None else f" at {wording.threshold(self.protocol, row['model'], at)}"
            where = f", {self._where(place)}" * (len(self.cells) > 1)
            yield (
                f"{self._name(row['model'])}: {in_sentence(row['metric'])}{at} is "
                f"{'higher' if row['estimate'] > 0 else 'lower'} for {row['group']} “{row['level']}” than for "
                f"“{row['reference_level']}” ({own} against {other}{where})."
            )
        if len(first) > _MOST_NAMED:
            yield "There are more such differences: see the subgroups."

    def _subgroups(self) -> Iterator[str]:
        groups = [group for group in self.protocol.groups if group != "calendar"]
        tested, clear = self._differences(groups)
        if not groups:
            yield "Not assessed: the protocol names no subgroups of people."
        elif not tested:
            yield self._not_assessed(FAIRNESS) or f"No conclusion: by {listed(groups)}, {_UNSURE}."
        elif not clear:
            names = listed(list(dict.fromkeys(row["group"] for row in tested)))
            yield f"No difference by {names} is larger than chance could explain, though there may still be one."
        yield from self._contrasted(clear)

    def _changes(self) -> Iterator[str]:
        if self.protocol.monitor:
            yield from self._monitored()
        elif "calendar" in self.protocol.groups:
            tested, clear = self._differences(["calendar"])
            yield from self._contrasted(clear)
            if not tested:
                yield self._not_assessed(FAIRNESS) or f"No conclusion: {_UNSURE}."
            elif not clear:
                yield "No period differs by more than chance could explain."
        else:
            yield "Not assessed: the protocol compares no calendar periods."

    def _monitored(self) -> Iterator[str]:
        rows = [row for cell in self.cells for row in self.view.monitor(cell)]
        # The share with a score is the same for every model.
        changed: list[Row] = [
            row | {"model": None} if row["metric"] == SCORED else row for row in rows if row["verdict"] == "changed"
        ]
        for model in dict.fromkeys(row["model"] for row in changed):
            own = sorted((row for row in changed if row["model"] == model), key=lambda row: row["period"])
            # Each metric speaks through its latest change.
            latest = {row["metric"]: row for row in own if row["estimate"] is not None and row["baseline"] is not None}
            ranked = sorted(latest.values(), key=lambda row: (row["metric"] not in FAIRNESS, row["p_value"]))
            details = [
                f"{in_sentence(row['metric'])} from {wording.number(row['metric'], row['baseline'])} to "
                f"{figure(row, False)} in {row['period']}" + f" ({self._where(Place.of(row))})" * (len(self.cells) > 1)
                for row in ranked[:_MOST_NAMED]
            ]
            name = "The share with a score" if model is None else self._name(model)
            how = f": {'; '.join(details)}" * bool(details)
            yield f"{name} has changed since the baseline, first in {own[0]['period']}{how}."
        if not changed:
            is_judged = any(row["verdict"] == "stable" for row in rows)
            yield "No change from the baseline was found." if is_judged else f"No conclusion: {_UNSURE}."
        if n_unsure := sum(row["verdict"] == "too few" for row in rows):
            yield f"In {wording.percent(n_unsure / len(rows))} of comparisons {_UNSURE}."

    def _centres(self) -> Iterator[str]:
        rows = self.view.across_centres(self.focus) if self.protocol.centres else []
        rows = [row for row in rows if row["metric"] in _AT_NEW_CENTRE]
        for model in self.models:
            ranges = [
                f"{in_sentence(row['metric'])} {wording.at_new_centre(row)}" for row in rows if row["model"] == model
            ]
            if ranges:
                where = f", {self._where(self.focus)}" * (len(self.cells) > 1)
                yield f"{self._name(model)}: at a new centre like these, expect {listed(ranges)}{where}."
        if self.protocol.centres and not rows:
            yield self._not_assessed(_AT_NEW_CENTRE) or "No conclusion: too few centres have estimates."

    def limits(self) -> Iterator[str]:
        view, n_cells = self.view, len(self.cells)

        def at(places: Sequence[Place]) -> str:
            return f" at {self._some(len(places))} {self._cells_are}" * (n_cells > 1)

        if view.lacks_people:
            yield "The inputs could not be read again to count people, so nothing is shown. Validate again."
        if few := [cell for cell in self.cells if (view.n_events(cell) or 0) < _ENOUGH_EVENTS]:
            yield f"There are too few events for firm conclusions{at(few)}: under about {_ENOUGH_EVENTS}."
        if hidden := [cell for cell in self.cells if view.is_hidden(cell)]:
            yield f"Estimates rest on so few people that they are hidden{at(hidden)}."
        sizes = {name: view.size(self.focus, name) for name in ("n_eligible", "n_evaluable", "n_censored")}
        if (eligible := sizes["n_eligible"]) and (evaluable := sizes["n_evaluable"]):
            where = f" {self._where(self.focus)}" * (n_cells > 1)
            if (left_out := 1 - evaluable / eligible) >= 0.05:
                yield f"About {left_out:.0%} of the eligible had no usable prediction{where}, and may differ."
            if (lost := (sizes["n_censored"] or 0) / evaluable) >= 0.1:
                yield f"About {lost:.0%} were not followed to the horizon{where}. Weights stand in for them."
        if self.protocol.alerts and self.protocol.alerts.chooses_thresholds:
            yield "Thresholds were chosen on these data, so their results are somewhat optimistic."
        yield "These results do not show that using the model improves care."
