"""The one step from a result's tables to what may be shared: it rounds every count, and hides what rests on few people.

Plots and the report read only this. docs/report.md states what it promises.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from lmduck.catalogue import COUNTS, SCORED
from lmduck.numeric.arrays import Floats, ratio
from lmduck.output.finished import FinishedTables
from lmduck.output.places import ByPlace, Place, Row
from lmduck.output.small_counts import Count, Curve, SmallCountRule
from lmduck.protocol import BASELINE, PERIODS
from lmduck.tables import ALL_COUNTS, ALL_SUBJECTS, ENTRY_MONTH, NEW_CENTRE

_OUTCOMES = ("n_target", "n_competing", "n_event_free", "n_censored")
_PLACE_COUNTS = (*COUNTS, "n_subjects", "n_events")
_OF_EVENTS_CAUGHT = ("events_caught", "lead_time", "alerts_per_100_days")
_FIGURES = ("estimate", "lower", "upper")


@dataclass(frozen=True)
class _Size:
    """Of one risk set. In a pool, or where subjects are clustered by person, one person can have several rows."""

    rows: dict[str, int]
    people: dict[str, int]
    n_others: int  # People known not to have had the target.

    @property
    def classes(self) -> tuple[int, int, int]:
        """The people in all, with the target, and known to be without it. None of the three may be small."""
        return self.people["n"], self.people["n_target"], self.n_others


def _people_in(share: float, n_people: int) -> float:
    """Estimated from a share of their rows. Any row at all is somebody's."""
    return max(share * n_people, min(n_people, 1)) if share > 1e-12 else 0


class Shareable:
    """A result's tables, read through the rule on small counts."""

    def __init__(self, finished: FinishedTables, min_cell: int) -> None:
        self._finished, self.min_cell, self.protocol = finished, min_cell, finished.protocol
        self.rule = SmallCountRule(min_cell)
        self.models: list[str] = sorted(finished.tables["metrics"]["model"].unique().to_pylist())
        self._tables: dict[str, ByPlace] = {}
        self._hidden_splits: dict[tuple[Any, ...], set[Place]] = {}
        is_counted = bool(len(finished.tables.get("people", ())))
        self._repeats = self.protocol.repeats_people and (min_cell > 1 or is_counted)
        self.lacks_people = self._repeats and not is_counted
        self._sizes = self._sizes_by_place()
        self.every_place = list(self._sizes)
        self._levels: dict[tuple[Place, str], list[Place]] = defaultdict(list)
        for place in self.every_place:
            self._levels[place.whole, place.group].append(place)
        self._hidden = {
            place
            for places in self._levels.values()
            for place in self.rule.withheld_levels({place: self._sizes[place].classes for place in places}, set())
        }

    @property
    def states(self) -> list[str]:
        return self._finished.tables["states"]["name"].to_pylist() if "states" in self._finished.tables else []

    def _table(self, name: str) -> ByPlace:
        if name not in self._tables:
            self._tables[name] = ByPlace(self._finished.tables[name])
        return self._tables[name]

    def _sizes_by_place(self) -> dict[Place, _Size]:
        metrics, counts = self._finished.tables["metrics"], defaultdict[Place, dict[str, int]](dict)
        wanted = metrics.filter(pc.field("metric").isin(_PLACE_COUNTS)).select([*Place._fields, "metric", "estimate"])
        for *keys, metric, estimate in zip(*wanted.to_pydict().values(), strict=True):
            if keys[2] is not None or self.protocol.is_pooled:
                counts[Place(*keys)][metric] = int(estimate or 0)
        sizes = {}
        for place, rows in counts.items():
            people = self._people(place, "evaluable", rows | {"n": rows["n_evaluable"]})
            others = people["n_competing"], people["n_event_free"]
            # One person can have rows of both kinds.
            sizes[place] = _Size(rows, people, max(others) if self._repeats else sum(others))
        return sizes

    def _people(self, place: Place, status: str, rows: Row) -> dict[str, int]:
        """The people on a line of the flow. Where they could not be counted, all its rows might be one person's."""
        found = [row for row in self._table("people")[place] if row["status"] == status] if self._repeats else [rows]
        return {name: found[0][name] or 0 if found else min(rows[name] or 0, 1) for name in ("n", *_OUTCOMES)}

    # Risk sets.

    def is_named(self, place: Place) -> bool:
        """A subgroup of few people is not even named."""
        return place in self._sizes and (place.group == "all" or self._sizes[place].people["n"] >= self.min_cell)

    def places(self, target: str, horizon: float, group: str = "all", level: str | None = "all") -> list[Place]:
        return [
            place
            for place in self.every_place
            if place[:2] == (target, horizon) and place.group == group and level in (None, place.level)
            if self.is_named(place)
        ]

    def levels(self, whole: Place, group: str) -> list[Place]:
        return list(filter(self.is_named, self._levels.get((whole, group), [])))

    def is_hidden(self, place: Place) -> bool:
        if place.landmark is None and not self.protocol.is_pooled:
            return any(each._replace(landmark=None) == place for each in self._hidden)
        return place not in self._sizes or place in self._hidden or place.whole in self._hidden

    def counts(self, place: Place) -> dict[str, Count]:
        """Empty for a mean over landmarks."""
        names = self._sizes[place].rows if place in self._sizes else ()
        return {name: Count.of(self.size(place, name)) for name in names}

    def size(self, place: Place, name: str) -> int | None:
        """One of the place's counts, rounded."""
        rows, people = self._sizes[place].rows, self._sizes[place].people
        return self.rule.rounded(rows[name], people.get("n_target" if name == "n_events" else name, people["n"]))

    def n_events(self, place: Place) -> int | None:
        """Rounded. In a pool, several rows precede one event."""
        return self.rule.rounded(self._sizes[place].people["n_target"])

    def flow(self, place: Place) -> list[Row]:
        shown = []
        for row in self._table("flow")[place]:
            # A pool's lines of subjects and events that were left out have no rows to count people in.
            is_of_rows = row["n_target"] is not None or not self.protocol.is_pooled
            people = self._people(place, row["status"], row) if is_of_rows else row
            counts = {
                name: self.rule.count(row[name], people[name]) for name in ("n", "n_target") if row[name] is not None
            }
            shown.append({"status": row["status"], "size": self.rule.rounded(row["n"], people["n"])} | counts)
        return shown

    def statuses(self, places: list[Place]) -> list[str]:
        """The statuses that occur, in the flow's order."""
        found = {row["status"] for place in places for row in self._table("flow")[place]}
        return [status for status in self._finished.statuses if status in found]

    # Estimates.

    def rows(self, table: str, place: Place, **wanted: Any) -> list[Row]:
        """The rows of a result table that may be shown. Counts are not among them."""
        if self.is_hidden(place):
            return []
        if table in ("diagnostics", "sensitivity") and self.rule.is_small(self._sizes[place].people["n_censored"]):
            return []
        return [
            row for row in self._table(table)[place] if wanted.items() <= row.items() and self._may_show(place, row)
        ]

    def _may_show(self, place: Place, row: Row) -> bool:
        if row.get("method") == "all_eligible":
            counts = self._sizes[place].rows
            return not self.rule.is_small(counts["n_eligible"] - counts["n_evaluable"])
        sides = [(place, row["model"], row.get("threshold"))]
        if row.get("reference_level"):
            sides.append((place._replace(level=row["reference_level"]), *sides[0][1:]))
        if row.get("reference"):
            sides.append((place, row["reference"], row.get("reference_threshold", row["threshold"])))
        metric = row.get("metric")
        return metric not in ALL_COUNTS and not any(self._hides_metric(metric, *side) for side in sides)

    def _hides_metric(self, metric: str | None, place: Place, model: str, threshold: float | None) -> bool:
        if self.is_hidden(place):
            return True
        if threshold is None or not self._hides_threshold(place, model, threshold):
            return False
        return not (metric in _OF_EVENTS_CAUGHT and self._catches_many(place, model, threshold))

    def _catches_many(self, place: Place, model: str, threshold: float) -> bool:
        """Whether the people caught, the people missed and the false alerts are all sure not to be few."""
        if place.group != "all" or place not in self._sizes:
            return False
        found, size = self._estimates_at(place, model, threshold), self._sizes[place]
        if any(found.get(name) is None for name in ("events_caught", "n_alerts", "alert_ppv")):
            return False
        n_missed = size.people["n_target"] - round(size.rows["n_events"] * found["events_caught"])
        n_false_alerts = round(found["n_alerts"] * (1 - found["alert_ppv"]))
        return min(self._fewest_caught(place, found["events_caught"]), n_missed, n_false_alerts) >= self.min_cell

    def _estimates_at(self, place: Place, model: str, threshold: float | None) -> Row:
        rows = self._table("metrics")[place]
        return {
            row["metric"]: row["estimate"] for row in rows if (row["model"], row["threshold"]) == (model, threshold)
        }

    def thresholds(self, place: Place, model: str) -> list[float]:
        """Stated or chosen."""
        return sorted({row["threshold"] for row in self._table("metrics")[place] if row["model"] == model} - {None})

    def _split(self, place: Place, model: str, threshold: float) -> list[float]:
        """The people in a threshold's two-by-two table, and those whose events its alerts caught and missed."""
        shares = self._estimates_at(place, model, threshold)
        n_all, n_targets, n_others = self._sizes[place].classes
        parts = [float(n_all)]
        # Periods have no two-by-two table. Elsewhere a split that is not known might be small.
        for name, n in (("sensitivity", n_targets), ("specificity", n_others)) if place.group != PERIODS else ():
            share = shares[name] if name in shares else self._share_on_curve(place, model, name, threshold)
            if share is None:
                parts += [min(n, 1)] * 2
                continue
            # Where people have many rows, a share of the rows can come to less than one person, or than were caught.
            n_known = self._fewest_caught(place, shares.get("events_caught")) if name == "sensitivity" else 0
            parts += [max(_people_in(share, n), n_known), _people_in(1 - share, n)]
        for name, n in (("events_caught", n_targets), ("flagged_all", n_all)):
            parts += [0, 0] if (share := shares.get(name)) is None else [n * share, n * (1 - share)]
        return parts

    def _fewest_caught(self, place: Place, share_caught: float | None) -> int:
        """A lower bound on the people with a hit: the alert that catches an event is a flagged row before it."""
        size, levels = self._sizes[place], self._levels[place.whole, place.group]
        # An event is in the level of its last row, and the alert may have come in another.
        changes_level = sum(self._sizes[each].people["n"] for each in levels) != self._sizes[place.whole].people["n"]
        if not share_caught or changes_level or self.protocol.sampling_weight:
            return 0
        # At worst, each event that was missed is the only one of its person.
        return size.people["n_target"] - round(size.rows["n_events"] * (1 - share_caught))

    def _share_on_curve(self, place: Place, model: str, name: str, threshold: float) -> float | None:
        curve = self._curve(place, model, name) if "curves" in self._finished.tables else None
        return next(iter(curve["y"][curve["threshold"] == threshold]), None) if curve else None

    def _hides_threshold(self, place: Place, model: str, threshold: float) -> bool:
        if self.min_cell == 1 or place not in self._sizes:
            return self.min_cell > 1
        key = place.whole, place.group, model, threshold
        if key not in self._hidden_splits:
            splits = {each: self._split(each, model, threshold) for each in self._levels[key[:2]]}
            self._hidden_splits[key] = self.rule.withheld_levels(splits, self._hidden)
        return place in self._hidden_splits[key]

    def hidden_of_whole_cohort(self) -> tuple[int, int]:
        """How many cells are hidden, and how many thresholds in some other cell, wholly or in part."""
        cells = [place for place in self.every_place if place.group == "all"]
        shown = [cell for cell in cells if not self.is_hidden(cell)]
        thresholds = {
            (model, threshold)
            for cell in shown
            for model in self.models
            for threshold in self.thresholds(cell, model)
            if self._hides_threshold(cell, model, threshold)
        }
        return len(cells) - len(shown), len(thresholds)

    def criteria(self) -> list[Row]:
        """Each keeps its verdict. `count` or the figures are added where they may be shown."""
        shown = []
        for row in self._finished.tables["criteria"].to_pylist():
            place, own = Place.of(row), row | dict.fromkeys(_FIGURES) | {"is_hidden": True}
            if row["level"] == NEW_CENTRE:
                own = row if self._may_show(place.whole, row) else own
            elif row["target"] and row["group"] != "all" and not self.is_named(place):
                own["level"] = "(few people)"
            elif row["metric"] in _PLACE_COUNTS and place in self._sizes:
                own["count"] = self.counts(place)[row["metric"]]
            elif row["metric"] == "n_alerts" and row["estimate"] is not None and self.min_cell == 1:
                own["count"] = self.rule.count(row["estimate"])  # The people behind alerts are not counted.
            elif row["target"] and self._may_show(place, row):
                own = row
            shown.append({"is_hidden": False} | own)
        return shown

    def monitor(self, whole: Place) -> list[Row]:
        """Each keeps its verdict. One that `is_hidden` loses its figures."""
        blank = dict.fromkeys((*_FIGURES, "baseline", "margin", "p_value", "note"))
        blank |= dict.fromkeys(("difference", "difference_lower", "difference_upper"))
        shown = []
        for row in self._table("monitor")[whole]:
            sides = ((row["period"], row["estimate"]), (BASELINE, row["baseline"]))
            is_hidden = any(self._hides_period(whole._replace(group=PERIODS, level=at), row, own) for at, own in sides)
            shown.append(row | (blank if is_hidden else {}) | {"is_hidden": is_hidden})
        return shown

    def _hides_period(self, place: Place, row: Row, value: float | None) -> bool:
        """Whether it rests on few people, or is a share that leaves few on one side."""
        if self.min_cell == 1 or self.is_hidden(place):
            return self.min_cell > 1
        size, metric = self._sizes[place], row["metric"]
        own = {
            each["metric"]: each["estimate"] or 0
            for each in self._table("metrics")[place]
            if (each["model"], each["threshold"]) == (row["model"], row["threshold"])
        }
        n_flagged = size.people["n"] * own.get("flagged_all", 1)
        n_alerted = min(size.people["n"], own.get("n_alerts", 0))
        n_caught = size.people["n_target"] * own.get("events_caught", 0) * (metric == "alert_ppv")
        n_eligible = size.rows["n_eligible"] * float(ratio(size.people["n"], size.rows["n_evaluable"], 1))
        totals = {SCORED: n_eligible, "flagged_all": size.people["n"], "alert_ppv": n_alerted}
        total, share = (totals | {"events_caught": size.people["n_target"]}).get(metric, 0), value or 0
        return self.rule.is_small(n_flagged, n_caught, total * share, total * (1 - share))

    def across_centres(self, whole: Place) -> list[Row]:
        rows = self.rows("heterogeneity", whole, threshold=None)
        return [row for row in rows if row["estimate"] is not None]

    def cohort(self, target: str) -> list[Row]:
        """Who the subjects are. Categories of few people are merged, and only the first and last month are kept."""
        # A covariate with bands has both categories and quartiles.
        found: dict[tuple[str, bool], list[Row]] = defaultdict(list)
        for row in self._finished.tables["cohort"].filter(pc.field("target") == target).to_pylist():
            found[row["characteristic"], row["median"] is not None].append(row)
        if not found or self.rule.is_small(found[ALL_SUBJECTS, False][0]["n_people"]):
            return []
        total, shown = self.rule.rounded(found[ALL_SUBJECTS, False][0]["n"]), list[Row]()
        for (name, is_number), rows in found.items():
            if name == ENTRY_MONTH:
                shown.append({"characteristic": name, "months": (rows[0]["category"], rows[-1]["category"])})
            elif is_number:
                # Each quarter must hold enough people.
                if rows[0]["n_people"] >= 4 * (self.min_cell - 1):
                    quartiles = [rows[0][key] for key in ("lower_quartile", "median", "upper_quartile")]
                    shown.append({"characteristic": name, "quartiles": quartiles})
            else:
                rare = [row for row in rows if self.rule.is_small(row["n_people"])]
                lines = [(row["category"], row["n"], row["n_people"]) for row in rows if row not in rare]
                if rare:
                    lines.append(("(others)", sum(row["n"] for row in rare), max(row["n_people"] for row in rare)))
                for category, n, people in lines:
                    # From the rounded counts, so that a share tells no more than they do.
                    size = self.rule.rounded(n, people)
                    own = {"n": self.rule.count(n, people), "share": size / total if size and total else None}
                    shown.append(
                        {"characteristic": name, "category": category, "people": self.rule.count(people)} | own
                    )
        return shown

    # Curves.

    def risk_groups(self, place: Place, model: str) -> list[Row]:
        groups = self.rows("merged_calibration" if self.min_cell > 1 else "calibration", place, model=model)
        if not groups:
            return []
        sizes = np.array(
            [(row["n"], row["n_target"], row["n"] - row["n_target"] - row["n_censored"]) for row in groups]
        )
        withheld = self.rule.withheld((ratio(sizes, sizes.sum(axis=0), 0) * self._sizes[place].classes).tolist())
        names = ("predicted", "observed", "lower", "upper")
        return [{name: row[name] for name in names} for i, row in enumerate(groups) if i not in withheld]

    @cached_property
    def _curves(self) -> tuple[ByPlace, Curve]:
        table = self._finished.tables["curves"]
        columns = {name: table[name].to_numpy() for name in ("threshold", "x", "y", "lower", "upper")}
        return ByPlace(table, "model", "curve"), columns

    def has_curve(self, place: Place, model: str, name: str) -> bool:
        return (*place, model, name) in self._curves[0].index

    def _curve(self, place: Place, model: str, name: str) -> Curve | None:
        if not self.has_curve(place, model, name):
            return None
        rows = self._curves[0].numbers((*place, model, name)).to_numpy()
        return {key: values[rows] for key, values in self._curves[1].items()}

    def _flagged_apart(self, place: Place, thresholds: Floats, model: str, *shares: Floats) -> list[int]:
        """shares: of the targets, and perhaps of the others, that each threshold flags."""
        totals = np.array(self._sizes[place].classes[1 : 1 + len(shares)])
        counts = np.vstack([0 * totals, np.nan_to_num(np.stack(shares, axis=1)) * totals, totals])
        stated = np.flatnonzero(np.isin(thresholds, self.thresholds(place, model))) + 1
        return [point - 1 for point in self.rule.apart(counts, stated.tolist()) if 0 < point <= len(thresholds)]

    def curve(self, place: Place, model: str, name: str, threshold: float | None = None) -> Curve | None:
        """threshold: for the distribution of lead times, which has one histogram for each."""
        curve = None if self.is_hidden(place) else self._curve(place, model, name)
        if curve is None:
            return None
        kept: Any = slice(None)
        size = self._sizes[place]
        if name == "roc":
            kept = self._flagged_apart(place, curve["threshold"], model, curve["y"], curve["x"])
            # With too few points of the ROC curve left, a good model would look like chance.
            if len(kept) < min(4, len(curve["y"])):
                return None
        elif name == "precision_recall":
            if (corners := self.curve(place, model, "roc")) is None:
                return None
            kept = np.isin(curve["threshold"], corners["threshold"])
        elif name in ("net_benefit", "sensitivity", "specificity"):
            caught, cleared = (self._curve(place, model, each) or curve for each in ("sensitivity", "specificity"))
            kept = self._flagged_apart(place, curve["threshold"], model, caught["y"], 1 - cleared["y"])
        elif name == "events_caught":
            kept = self._flagged_apart(place, curve["threshold"], model, curve["y"])
        elif name == "lead_time_distribution":
            threshold = curve["threshold"][0] if threshold is None else threshold
            own = {key: values[curve["threshold"] == threshold] for key, values in curve.items()}
            if self._hides_threshold(place, model, threshold):
                return None
            return self.rule.merged_bins(own, size.people["n_target"] / max(size.rows["n_events"], 1))
        elif name.endswith("distribution"):
            if name.startswith("weight") and self.rule.is_small(size.people["n_censored"]):
                return None
            return self.rule.merged_bins(curve, size.people["n"] / size.rows["n_evaluable"])
        return {key: values[kept] for key, values in curve.items()}

    def censoring_survival(self, place: Place) -> tuple[Floats, Floats]:
        rows = self.rows("diagnostics", place, diagnostic="censoring_survival")
        times, survival = (np.array([row[name] for row in rows], float) for name in ("time", "value"))
        if not rows:
            return times, survival
        lost = ratio(1 - survival, 1 - survival[-1], 0) * self._sizes[place].people["n_censored"]
        kept = self.rule.apart(lost[:, None])
        return times[kept], survival[kept]
