"""Centres pooled from the results that they saved, with no patient's row."""

import hashlib
import os
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from lmduck import tables
from lmduck.catalogue import COUNTS, METRICS
from lmduck.compare import centres, criteria
from lmduck.findings import InputError
from lmduck.output import centres_text, files, text
from lmduck.output.finished import FinishedTables
from lmduck.output.places import Place
from lmduck.output.provenance import FORMAT_VERSION
from lmduck.output.shareable import Shareable
from lmduck.protocol import Criterion, Protocol, Report, Uncertainty
from lmduck.saved import SavedResult, differences

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GROUP = "centre"


def _centre_rows(result: SavedResult, is_alone: bool) -> list[dict[str, Any]]:
    """A result with `centres` brings each of them, and any other is one centre."""
    group = result.setting("centres", "all")

    def name(level: str) -> str:
        if group == "all":
            return result.name
        return level if is_alone or level == centres.UNNAMED else f"{result.name}: {level}"

    own = result.metrics.filter(pc.field("group") == group).to_pylist()
    return [row | {"group": _GROUP, "level": name(row["level"])} for row in own]


def _totals(metrics: pa.Table) -> list[dict[str, Any]]:
    """The counts over all centres, which decide whether a summary may be shown."""
    counts = [*COUNTS, *(name for name, metric in METRICS.items() if metric.family == "count")]
    keys = ["target", "landmark", "horizon", "model", "metric", "threshold"]
    sums = metrics.filter(pc.field("metric").isin(counts)).group_by(keys, use_threads=False)
    return [
        row | {"group": "all", "level": "all", "estimate": row["estimate_sum"]}
        for row in sums.aggregate([("estimate", "sum")]).to_pylist()
    ]


def _people(metrics: pa.Table) -> pa.Table:
    """The people behind a pool's rows. Where they were not counted, each has the average number of rows."""
    found: dict[Place, dict[str, float]] = {}
    for row in metrics.filter(pc.starts_with(pc.field("metric"), "n_")).to_pylist():
        found.setdefault(Place.of(row), {})[row["metric"]] = row["estimate"] or 0
    rows = []
    for place, counts in found.items():
        n_people = counts.get("n_subjects", 0)
        people = {name: ceil(counts[name] * n_people / max(counts["n_evaluable"], 1)) for name in COUNTS[2:]}
        people |= {"n_target": int(counts["n_events"])} if "n_events" in counts else {}
        rows.append(place._asdict() | people | {"status": "evaluable", "n": int(n_people)})
    return tables.from_rows("flow", rows)


class Combination:
    """`heterogeneity`, `criteria` and each centre's `metrics`, as Arrow tables. See docs/centres.md."""

    def __init__(self, results: list[SavedResult]) -> None:
        self._results = results
        rows = [row for result in results for row in _centre_rows(result, len(results) == 1)]
        self.metrics = tables.from_rows("metrics", rows)
        if (n_centres := len({row["level"] for row in rows} - {centres.UNNAMED})) < centres.FEWEST_CENTRES:
            raise InputError(f"Pooling needs at least {centres.FEWEST_CENTRES} centres, and there are {n_centres}.")
        levels = {result.setting("uncertainty.level") for result in results}
        self.level: float = levels.pop() if len(levels) == 1 else Uncertainty().level
        self.heterogeneity = centres.heterogeneity(self.metrics, _GROUP, self.level)
        self.warnings = differences(results, lambda result: result.methods) + [
            f"The files of {result.name} have been edited since they were saved."
            for result in results
            if result.is_edited
        ]

    @cached_property
    def criteria(self) -> pa.Table:
        """The verdict on the range at a new centre, for each criterion that any centre set for its whole cohort."""
        stated = (Criterion(**each) for result in self._results for each in result.setting("criteria", []))
        wanted = centres.for_new_centre(list(dict.fromkeys(stated)), _GROUP)
        return criteria.judge(wanted, centres.at_new_centre(self.heterogeneity, _GROUP), self.level)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        hashes = sorted(result.provenance["protocol_sha256"] for result in self._results)
        return {
            "format_version": FORMAT_VERSION,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "protocol_sha256": hashlib.sha256("".join(hashes).encode()).hexdigest(),
            "centres": {
                result.name: {key: result.provenance.get(key) for key in ("created", "protocol_sha256", "versions")}
                for result in self._results
            },
            "level": self.level,
            "warnings": self.warnings,
            "versions": {"lmduck": version("lmduck")},
        }

    def _view(self, min_cell: int | None = None) -> Shareable:
        """By default as strict as the strictest centre."""
        first = self._results[0]
        protocol = Protocol.model_construct(
            time_unit=first.setting("time_unit"),
            pooled=first.is_pooled,
            by=[_GROUP],
            centres=_GROUP,
            uncertainty=Uncertainty(level=self.level),
        )
        metrics = tables.joined("metrics", [tables.from_rows("metrics", _totals(self.metrics)), self.metrics])
        named = {name: tables.joined(name, []) for name in tables.SCHEMAS}
        named |= {"metrics": metrics, "heterogeneity": self.heterogeneity, "criteria": self.criteria}
        named["people"] = _people(metrics) if first.is_pooled else named["flow"]
        strictest = max(result.setting("report.min_cell", Report().min_cell) for result in self._results)
        return Shareable(FinishedTables(protocol, named, (), (), (), None), min_cell or strictest)

    def plot_centres(self, metric: str = "auc", *, min_cell: int | None = None, **where: Any) -> "Figure":
        """A forest plot. `target`, `horizon` and `landmark` choose its cells."""
        from lmduck.output import forest, plots

        view = self._view(min_cell)
        return forest.centres(view, plots.choose(view, **where), metric)

    def report(self) -> str:
        """The report, as one self-contained HTML page."""
        from lmduck.output.combined import render

        return render(self._view(), self._results[0].question, self.provenance)

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Save heterogeneity.csv, criteria.csv, report.html and provenance.json."""
        if (Path(folder) / "metrics.csv").exists():
            raise InputError(f"{folder} holds the results of a validation. Save the combination to another folder.")
        saved = {"heterogeneity": self.heterogeneity, "criteria": self.criteria}
        files.write(Path(folder), saved, self.provenance, self.report(), [])

    def _blocks(self) -> list[text.Block]:
        verdicts = [f"At a new centre. {text.overall_verdict(self.criteria)}"] if len(self.criteria) else []
        return [*centres_text.summary(self.heterogeneity, self._results[0].is_pooled), *verdicts]

    def __repr__(self) -> str:
        return text.as_text(self._blocks())

    def _repr_html_(self) -> str:
        return text.as_html(self._blocks())
