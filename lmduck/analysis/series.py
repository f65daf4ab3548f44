"""Result tables for one horizon: each cell's estimates, and comparisons of models, landmarks and subgroups."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pyarrow as pa

from lmduck.analysis import lines, tables
from lmduck.analysis.cell import FinishedCell
from lmduck.analysis.estimates import Estimates
from lmduck.analysis.lines import Line
from lmduck.analysis.plan import Plan, Subgroup
from lmduck.catalogue import COUNTS, METRICS
from lmduck.cohort.cells import Cell
from lmduck.findings import Finding
from lmduck.numeric.arrays import Floats

# The six counts, by cell number and subgroup.
Counts = dict[tuple[int, Subgroup], tuple[int, ...]]
_NOBODY = (0,) * len(COUNTS)


@dataclass
class Output:
    tables: dict[str, list[pa.Table]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    replicates: list[tuple[pa.Table, Floats]] = field(default_factory=list)

    def add(self, name: str, *parts: pa.Table) -> None:
        self.tables.setdefault(name, []).extend(parts)

    def absorb(self, other: "Output") -> None:
        for name, parts in other.tables.items():
            self.add(name, *parts)
        self.findings += other.findings
        self.replicates += other.replicates


class _Series:
    def __init__(self, plan: Plan, counts: Counts, horizon: float, finished: Iterable[FinishedCell]) -> None:
        self.plan, self.counts, self.output = plan, counts, Output()
        self.cells = [cell for cell in plan.cells if cell.horizon == horizon]
        self.by_number = {each.cell.number: each for each in finished}
        self.singles: dict[tuple[Subgroup, int], list[Line]] = {}
        self.contrasts: dict[tuple[Subgroup, int], list[Line]] = {}
        self.rows: dict[str, list[Line]] = {
            name: [] for name in ("metrics", "contrasts", "landmark_differences", "subgroup_differences")
        }
        self.model_dependent = np.array([METRICS[name].depends_on_model for name, _ in plan.quantities], bool)

    def add_cell(self, cell: Cell) -> None:
        plan, finished = self.plan, self.by_number.get(cell.number, FinishedCell(cell))
        own: dict[Subgroup, dict[int, Line]] = {}
        for subgroup in plan.subgroups:
            estimates = finished.estimates.get(subgroup) or Estimates.empty(plan, "Nobody is evaluable.")
            self.output.findings += estimates.findings
            own[subgroup] = {
                model: self._line(cell, subgroup, model, estimates) for model in cell.models or range(len(plan.models))
            }
            for model, line in own[subgroup].items():
                self.rows["metrics"].append(line)
                self.singles.setdefault((subgroup, model), []).append(line)
            self._add_contrasts(subgroup, own[subgroup], estimates)
        if not finished.estimates:
            problem = "Nobody is evaluable" if cell.models else "There is no prediction for this landmark and horizon"
            keys = plan.keys(cell, plan.subgroups[0])
            self.output.findings.append(
                Finding("warning", "empty_cell", problem, "The `flow` table shows why.", **keys)
            )
        for group in list(plan.levels)[1:]:
            self.rows["subgroup_differences"] += self._subgroup_differences(group, own)

    def _line(self, cell: Cell, subgroup: Subgroup, model: int, estimates: Estimates) -> Line:
        counts = self.counts.get((cell.number, subgroup), _NOBODY)
        named = dict(zip(COUNTS, counts, strict=True))
        draws = estimates.replicates if self.plan.replicates else estimates.buckets
        return Line(
            self.plan.keys(cell, subgroup, model),
            self.plan.applies[model],
            estimates.value[model],
            estimates.covariance[model, model],
            None if draws is None else draws[model],
            not (named["n_target"] and named["n_competing"] + named["n_event_free"]),
            estimates.fault,
            {place: note for (owner, place), note in estimates.notes.items() if owner == model},
            counts,
        )

    def _add_contrasts(self, subgroup: Subgroup, by_model: dict[int, Line], estimates: Estimates) -> None:
        plan = self.plan
        if plan.reference not in plan.models or (reference := plan.models.index(plan.reference)) not in by_model:
            return
        for model, line in by_model.items():
            if model != reference:
                covariance = estimates.covariance[np.ix_([model, reference], [model, reference])].transpose(2, 0, 1)
                contrast = lines.combine(
                    plan, [line, by_model[reference]], [1, -1], covariance, reference=plan.reference
                )
                contrast = lines.only(contrast, self.model_dependent)
                self.rows["contrasts"].append(contrast)
                self.contrasts.setdefault((subgroup, model), []).append(contrast)

    def _subgroup_differences(self, group: str, own: dict[Subgroup, dict[int, Line]]) -> Iterator[Line]:
        """Each level minus the largest."""
        subgroups = [Subgroup(group, level) for level in self.plan.levels[group]]
        if not subgroups:
            return
        largest = max(
            subgroups, key=lambda each: sum(self.counts.get((cell.number, each), _NOBODY)[1] for cell in self.cells)
        )
        for subgroup in subgroups:
            for model, line in own[subgroup].items() if subgroup != largest else ():
                pair = [line, own[largest][model]]
                covariance = lines.covariance_between(pair, lines.correlation_between(self.plan, pair))
                yield lines.combine(self.plan, pair, [1, -1], covariance, reference_level=largest.level)

    def add_across_landmarks(self) -> None:
        plan = self.plan
        for table, collected in (("metrics", self.singles), ("contrasts", self.contrasts)):
            for series in collected.values():
                correlation = lines.correlation_between(plan, series)
                covariance = lines.covariance_between(series, correlation)
                # A model that skips a landmark has no mean over them all.
                share = 1 / len(series) if len(series) == len(self.cells) else np.nan
                self.rows[table].append(lines.combine(plan, series, [share] * len(series), covariance, landmark=None))
                if plan.uncertainty.method != "none":
                    self.output.add("bands", lines.band(plan, series, correlation, is_difference=table == "contrasts"))
                for earlier, later in combinations(range(len(series)), 2) if table == "metrics" else ():
                    pair, between = (
                        [series[later], series[earlier]],
                        covariance[:, [later, earlier]][:, :, [later, earlier]],
                    )
                    difference = lines.combine(
                        plan, pair, [1, -1], between, reference_landmark=pair[1].keys["landmark"]
                    )
                    self.rows["landmark_differences"].append(difference)

    def diagnostics(self) -> pa.Table:
        keys, block, rows = [], [], []
        for finished in self.by_number.values():
            for subgroup, estimates in finished.estimates.items():
                keys.append(self.plan.keys(finished.cell, subgroup))
                block += [len(keys) - 1] * len(estimates.diagnostics)
                rows += estimates.diagnostics
        names = ("model", "diagnostic", "variable", "time", "value")
        columns = {name: [row[i] for row in rows] for i, name in enumerate(names)}
        columns["model"] = [None if model is None else self.plan.models[model] for model in columns["model"]]
        return tables.from_blocks("diagnostics", keys, np.array(block, int), columns)


def summarise_series(plan: Plan, counts: Counts, horizon: float, finished: Iterable[FinishedCell]) -> Output:
    series = _Series(plan, counts, horizon, sorted(finished, key=lambda each: each.cell.number))
    for each in series.by_number.values():
        for name, parts in each.details.items():
            series.output.add(name, *parts)
    if not plan.wants_estimates:
        return series.output
    for cell in series.cells:
        series.add_cell(cell)
    if plan.replicates:
        series.output.replicates.append(lines.packed_replicates(plan, series.rows["metrics"]))
    if plan.uncertainty.across_landmarks:
        series.add_across_landmarks()
    for name, rows in series.rows.items():
        series.output.add(name, lines.as_table(name, plan, rows))
    series.output.add("diagnostics", series.diagnostics())
    return series.output
