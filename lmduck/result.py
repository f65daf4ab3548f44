"""What a validation returns."""

import os
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from lmduck import tables
from lmduck.compare import centres, criteria, monitor
from lmduck.output import centres_text, files, monitor_text, provenance, text
from lmduck.output.finished import FinishedTables
from lmduck.output.shareable import Shareable
from lmduck.protocol import Report
from lmduck.recalibration import recalibrated
from lmduck.run.flow import status_order
from lmduck.run.rows import subject_rows
from lmduck.run.validation import Run, all_eligible_of, description_of, details_of
from lmduck.tables import TableParts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_CORE_TABLES = (
    "metrics",
    "contrasts",
    "landmark_differences",
    "subgroup_differences",
    "monitor",
    "bands",
    "flow",
    "diagnostics",
    "heterogeneity",
    "criteria",
)
_DETAIL_TABLES = ("calibration", "merged_calibration", "curves", "sensitivity")
_PLOTS_OF_CORE_TABLES = ("metric_over_landmarks", "flow")


class Result:
    """Arrow tables, described in docs/results.md, and ways to show and save them.

    `calibration`, `curves` and `sensitivity` are computed when first used.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.protocol = run.protocol
        self.findings = run.parts.findings
        self.absorbing = run.absorbing
        self.metrics = self._joined("metrics")
        self.contrasts = self._joined("contrasts")
        self.landmark_differences = self._joined("landmark_differences")
        self.subgroup_differences = self._joined("subgroup_differences")
        self.monitor = monitor.with_verdicts(self._joined("monitor"), self.protocol.monitor)
        self.bands = self._joined("bands")
        self.flow = run.flow
        self.diagnostics = self._joined("diagnostics")
        self.checks = tables.checks_table(self.findings)

    def _joined(self, name: str) -> pa.Table:
        return tables.joined(name, self._run.parts.tables.get(name, []))

    @cached_property
    def _details(self) -> TableParts:
        return self._run.parts if "sensitivity" in self._run.parts.tables else details_of(self._run)

    def _detail(self, name: str) -> pa.Table:
        """A table that is computed on first use."""
        parts = self._details.tables.get(name, [])
        return tables.joined(
            name.removeprefix("merged_"), [*parts, self._all_eligible] if name == "sensitivity" else parts
        )

    @cached_property
    def _all_eligible(self) -> pa.Table:
        return tables.joined("sensitivity", self._details.tables.get("all_eligible") or [all_eligible_of(self._run)])

    @cached_property
    def _description(self) -> dict[str, pa.Table]:
        """Taken from an earlier pass over the inputs if one gathered it, since a new pass reads them again."""
        known = (parts for parts in (self._run.parts, vars(self).get("_details")) if parts and "cohort" in parts.tables)
        parts = next(known, None) or description_of(self._run)
        return {name: parts.tables[name][0] for name in ("cohort", "people", "states")}

    @property
    def cohort(self) -> pa.Table:
        """Who was evaluated: their number, months of origin, length of follow-up, and the covariates in use."""
        return self._description["cohort"]

    @cached_property
    def calibration(self) -> pa.Table:
        """Observed against predicted risk, by risk group."""
        return self._detail("calibration")

    @cached_property
    def curves(self) -> pa.Table:
        """Points of the smooth calibration, ROC, precision-recall and decision curves."""
        return self._detail("curves")

    @cached_property
    def sensitivity(self) -> pa.Table:
        """Complete-case and pooled Kaplan-Meier estimates beside the chosen ones, and the risk of all the eligible."""
        return self._detail("sensitivity")

    @cached_property
    def heterogeneity(self) -> pa.Table:
        """The random-effects summary over `centres`, and the range to expect at a new one."""
        return centres.heterogeneity(self.metrics, self.protocol.centres, self.protocol.uncertainty.level)

    @cached_property
    def criteria(self) -> pa.Table:
        """The verdict on each prespecified criterion."""
        stated, group = self.protocol.criteria, self.protocol.centres
        judged = tables.joined("metrics", [self.metrics, centres.at_new_centre(self.heterogeneity, group)])
        wanted = [*stated, *centres.for_new_centre(stated, group)]
        return criteria.judge(wanted, judged, self.protocol.uncertainty.level)

    @property
    def alarms(self) -> list[str]:
        """Each criterion that is not met, and each change in the latest period: what `--strict` acts on."""
        failed = [row for row in self.criteria.to_pylist() if row["verdict"] == "not met"]
        return [monitor_text.alarm(row) for row in (*failed, *monitor.latest_changes(self.monitor))]

    @property
    def replicates(self) -> pa.Table:
        """Every bootstrap replicate of every estimate."""
        parts = []
        for keys, values in self._run.parts.replicates:
            row, replicate = np.divmod(np.arange(values.size), values.shape[1])
            columns = {name: keys[name].take(row) for name in keys.column_names}
            columns |= {"replicate": replicate, "estimate": values.ravel()}
            parts.append(tables.from_blocks("replicates", [], row[:0], columns))
        return tables.joined("replicates", parts)

    @property
    def intervals_cover(self) -> str | None:
        """'validation' for a fixed model, 'development and validation' with `refit`, None without intervals."""
        stated = self.protocol.uncertainty
        return None if stated.method == "none" else "development and validation" if stated.refit else "validation"

    @cached_property
    def provenance(self) -> dict[str, Any]:
        return provenance.describe(
            self.protocol, self._run.fingerprints.describe(), self._run.engine, self.absorbing, self.intervals_cover
        )

    def _finished(self, with_details: bool, is_shared: bool = True) -> FinishedTables:
        """Details may mean reading the inputs again, so they are included only where they are shown.

        So may the counts of people, which are needed to hide small ones in whatever `is_shared`.
        """
        named = {name: getattr(self, name) for name in _CORE_TABLES}
        named |= {name: self._detail(name) for name in _DETAIL_TABLES if with_details}
        named |= self._description if with_details or (is_shared and self.protocol.repeats_people) else {}
        return FinishedTables(
            self.protocol,
            MappingProxyType(named),
            tuple(self.findings),
            status_order(),
            tuple(self.absorbing),
            self.intervals_cover,
        )

    def rows(self) -> pa.Table:
        """Each subject's status, risk, score age, outcome and weight. Patient-level data; reads the inputs again."""
        return subject_rows(self._run)

    def recalibrate(self, predictions: Any) -> pa.Table:
        """Other `predictions`, with the intercept and slope of each cell and model applied to the log odds.

        Judge the returned table on subjects whom this result did not see.
        """
        return recalibrated(self._run, predictions)

    def write(self, folder: str | os.PathLike[str], *, rows: bool = False, replicates: bool = False) -> None:
        """Save the tables as CSV files, with provenance.json and report.html. Earlier results stay whole on failure."""
        names = [name for name in tables.SCHEMAS if name != "replicates" or replicates]
        saved = {name: getattr(self, name) for name in names} | ({"rows": self.rows()} if rows else {})
        report = self.report() if self.protocol.report else None
        files.write(Path(folder), saved, self.provenance, report, self._run.fingerprints.paths)

    def report(self) -> str:
        """The report, as one self-contained HTML page."""
        from lmduck.output.report import render

        return render(self._finished(with_details=True), self.provenance)

    def _view(self, min_cell: int | None, with_details: bool = False) -> Shareable:
        return Shareable(self._finished(with_details), min_cell or (self.protocol.report or Report()).min_cell)

    def _plot(self, name: str, *options: Any, min_cell: int | None = None, **where: Any) -> "Figure":
        from lmduck.output import plots

        view = self._view(min_cell, with_details=name not in _PLOTS_OF_CORE_TABLES)
        return getattr(plots, name)(view, plots.choose(view, **where), *options)

    def plot_calibration(self, **where: Any) -> "Figure":
        """Smooth curve, risk groups and the distribution of risks.

        Every plot takes `target`, `horizon`, `landmark`, `group` and `level` to choose its cells, and hides
        small counts as the report does unless `min_cell=1`.
        """
        return self._plot("calibration", **where)

    def plot_metric(self, metric: str = "auc", threshold: float | None = None, **where: Any) -> "Figure":
        """A metric over landmarks, with its simultaneous band if there is one."""
        return self._plot("metric_over_landmarks", metric, threshold, **where)

    def plot_roc(self, **where: Any) -> "Figure":
        return self._plot("roc", **where)

    def plot_precision_recall(self, **where: Any) -> "Figure":
        return self._plot("precision_recall", **where)

    def plot_decision_curve(self, **where: Any) -> "Figure":
        return self._plot("decision_curve", **where)

    def plot_subgroups(
        self, metric: str = "auc", threshold: float | None = None, *, min_cell: int | None = None, **where: Any
    ) -> "Figure":
        """A forest plot."""
        from lmduck.output import forest, plots

        view = self._view(min_cell)
        return forest.subgroups(view, plots.choose(view, **where), metric, threshold)

    def plot_monitor(
        self, metric: str | None = None, model: str | None = None, *, min_cell: int | None = None, **where: Any
    ) -> "Figure":
        """Each monitored metric of one cell over calendar time, with its baseline and verdicts."""
        from lmduck.output import monitor_plot, plots

        view = self._view(min_cell)
        return monitor_plot.over_periods(view, plots.choose(view, **where)[0], metric, model)

    def plot_centres(
        self, metric: str = "auc", threshold: float | None = None, *, min_cell: int | None = None, **where: Any
    ) -> "Figure":
        """A forest plot of `centres`, with their mean and the range to expect at a new one."""
        from lmduck.output import forest, plots

        view = self._view(min_cell)
        return forest.centres(view, plots.choose(view, **where), metric, threshold)

    def plot_flow(self, **where: Any) -> "Figure":
        return self._plot("flow", **where)

    def plot_censoring(self, **where: Any) -> "Figure":
        """Censoring survival and the weights."""
        return self._plot("censoring", **where)

    def _blocks(self) -> list[text.Block]:
        *estimates, notes = text.summary(self._finished(with_details=False, is_shared=False))
        return [*estimates, *centres_text.summary(self.heterogeneity, self.protocol.is_pooled), notes]

    def __repr__(self) -> str:
        return text.as_text(self._blocks())

    def _repr_html_(self) -> str:
        return text.as_html(self._blocks())
