"""What to compute in each cell. Holds no data and no connection, so that it can travel to an executor."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lmduck import limits
from lmduck.catalogue import METRICS
from lmduck.cohort.cells import Cell
from lmduck.cohort.tally import Tally
from lmduck.numeric.arrays import Flags
from lmduck.numeric.units import Units
from lmduck.protocol import Calibration, Censoring, Report, Uncertainty

_MOST_BUCKETS = 1 << 17
_BUCKET_BYTES = 1 << 29


class Quantity(NamedTuple):
    metric: str
    threshold: float | None


class Subgroup(NamedTuple):
    group: str
    level: str


@dataclass(frozen=True)
class Plan:
    target: str
    cells: list[Cell]
    models: list[str]
    is_points: list[bool]
    reference: str | None
    levels: dict[str, list[str]]  # Of each grouping, the whole cohort first.
    metrics: list[str]
    thresholds: list[float]
    risks_are_float32: bool
    censoring: Censoring
    uncertainty: Uncertainty
    units: Units | None
    replicates: range
    calibration: Calibration
    subgroup_curves: bool
    min_cell: int
    wants_estimates: bool = True
    wants_details: bool = False

    def wanting(self, estimates: bool, details: bool) -> "Plan":
        return replace(
            self,
            wants_estimates=estimates,
            wants_details=details,
            replicates=self.replicates if estimates else range(0),
        )

    @cached_property
    def subgroups(self) -> list[Subgroup]:
        return [Subgroup(group, level) for group, levels in self.levels.items() for level in levels]

    @cached_property
    def quantities(self) -> list[Quantity]:
        fixed = [Quantity(name, None) for name in self.metrics if METRICS[name].family != "threshold"]
        varying = [name for name in self.metrics if METRICS[name].family == "threshold"]
        return fixed + [Quantity(name, threshold) for threshold in self.thresholds for name in varying]

    @cached_property
    def applies(self) -> Flags:
        """For each model and quantity, whether it has a meaning."""
        return np.array(
            [
                [
                    not METRICS[name].needs_risks if is_points else 0 <= (threshold or 0) <= 1
                    for name, threshold in self.quantities
                ]
                for is_points in self.is_points
            ],
            bool,
        ).reshape(len(self.models), -1)

    def places(self, family: str, threshold: float | None = None) -> dict[str, int]:
        """The index among the quantities of each wanted metric of a family."""
        return {
            name: index
            for index, (name, own) in enumerate(self.quantities)
            if METRICS[name].family == family and own == threshold
        }

    def cutoff(self, threshold: float) -> float:
        """A threshold as precise as the risks, since a float32's 0.7 is less than 0.7."""
        return float(np.float32(threshold)) if self.risks_are_float32 else threshold

    @cached_property
    def n_buckets(self) -> int:
        """Cells that share units are correlated through their influence values, summed into this many buckets.

        Units are in random order, so with more units than buckets, each bucket is a random batch of them.
        """
        if not self.units or self.uncertainty.method != "influence":
            return 0
        if not (self.uncertainty.across_landmarks or len(self.subgroups) > 1):
            return 0
        n_landmarks = len({cell.landmark for cell in self.cells})
        n_values = n_landmarks * len(self.subgroups) * len(self.models) * max(len(self.quantities), 1)
        return min(self.units.n, _MOST_BUCKETS, max(_BUCKET_BYTES // (8 * n_values), 1024))

    def keys(self, cell: Cell, subgroup: Subgroup, model: int | None = None) -> dict[str, Any]:
        """The leading columns of every result table."""
        name = None if model is None else self.models[model]
        return {
            "target": self.target,
            "landmark": cell.landmark,
            "horizon": cell.horizon,
            "model": name,
            **subgroup._asdict(),
        }


def make_plan(tally: Tally) -> Plan:
    cohort, protocol = tally.cohort, tally.context.protocol
    assert cohort.placed
    if protocol.uncertainty.across_landmarks:
        n_landmarks = len({cell.landmark for cell in cohort.cells})
        limits.require_at_most(
            limits.LANDMARKS_COMPARED, n_landmarks, "landmarks to compare", "List fewer `landmarks`."
        )
    return Plan(
        target=cohort.target.label,
        cells=cohort.cells,
        models=cohort.models,
        is_points=[model in cohort.placed.points for model in cohort.models],
        reference=protocol.reference,
        levels=tally.levels,
        metrics=protocol.metric_names,
        thresholds=protocol.thresholds,
        risks_are_float32=cohort.context.inputs[cohort.placed.label].kinds["risk"] == "float32",
        censoring=protocol.censoring,
        uncertainty=protocol.uncertainty.model_copy(update={"refit": None}),
        units=tally.scored.units,
        replicates=range(protocol.uncertainty.replicates if protocol.uncertainty.method == "bootstrap" else 0),
        calibration=protocol.calibration,
        subgroup_curves=protocol.subgroup_curves,
        min_cell=(protocol.report or Report()).min_cell,
    )
