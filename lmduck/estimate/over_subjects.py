"""The metrics of a pool that count subjects, events, stays or alerts, where the others count rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lmduck.catalogue import METRICS, OverSubjects
from lmduck.estimate.alert_log import units_in_100_days
from lmduck.estimate.finished import Estimates
from lmduck.estimate.fit import Resample
from lmduck.estimate.influence import add_unit_covariance, gathers
from lmduck.estimate.risk_set import RiskSet
from lmduck.estimate.support import effective_number, unit_totals
from lmduck.numeric.arrays import CENSORED, TARGET, Floats, Ints, placed
from lmduck.numeric.parts import Parts, whole
from lmduck.numeric.quantiles import quantiles
from lmduck.numeric.ranks import Ranking

OfWeights = Callable[[Parts[Floats]], tuple[float, Parts[Floats] | None]]


class Statistic(NamedTuple):
    """A function of the weights of some rows. It gives its value and, if it has any, those rows' influence values."""

    rows: Parts[Ints] | slice
    of_weights: OfWeights
    takes_ipcw: bool = False


def _ratio_of_sums(top: Parts[Any], bottom: Parts[Floats] | None = None, scale: float = 1) -> OfWeights:
    def sums(weights: Floats, above: Floats, below: Floats | None) -> tuple[float, float]:
        # Summed alike, so that a share of all is exactly 1.
        return (weights * above).sum(), weights.sum() if below is None else np.dot(weights, below)

    def influence(weights: Floats, above: Floats, below: Floats | None, value: float, total: float) -> Floats:
        values = np.asarray(above - value * (1 if below is None else below))
        values *= weights
        values *= scale / total
        return values

    def of_weights(weights: Parts[Floats]) -> tuple[float, Parts[Floats]]:
        above, total = weights.map(sums, top, bottom).total()
        if not total:
            return np.nan, 0 * weights
        return scale * above / total, weights.map(influence, top, bottom, above / total, total)

    return of_weights


def _count(n: int) -> Statistic:
    return Statistic(slice(0), lambda _: (float(n), None))


def _n_distinct(numbers: Ints) -> int:
    is_seen = np.zeros(numbers.max() + 1, bool)
    is_seen[numbers] = True
    return int(np.count_nonzero(is_seen))


def _rows(flags: Parts[Any]) -> Parts[Ints]:
    return flags.map(np.flatnonzero).kept()


@dataclass(frozen=True)
class _Series:
    """One model at one threshold. Each method is the metric of its name."""

    risk_set: RiskSet
    model: int
    threshold: float | None

    def _alerts(self) -> Parts[Any]:
        return self.risk_set.columns[f"alert_{self.model}_{self.threshold}"]

    def _events(self) -> Parts[Ints]:
        return _rows(self.risk_set.columns["is_last"] & self.risk_set.is_target)

    def _of_episodes(self, name: str, rows: Parts[Ints]) -> Parts[Floats]:
        columns = self.risk_set.columns
        return columns["episode"].take(rows).look_up(columns.episodes[name]).kept()

    def leads(self) -> tuple[Parts[Ints], Parts[Floats]]:
        """The events, and their lead times, which are 0 if they were missed."""
        return (rows := self._events()), self._of_episodes(f"lead_{self.model}_{self.threshold}", rows)

    def n_subjects(self) -> Statistic:
        # No two parts share a subject.
        return _count(self.risk_set.columns["member"].map(_n_distinct).total())

    def n_events(self) -> Statistic:
        return _count(self._events().size())

    def n_alerts(self) -> Statistic:
        return _count(self._alerts().count_nonzero())

    def flagged_all(self) -> Statistic:
        is_flagged = self.risk_set.risks[self.model] >= self.risk_set.plan.cutoff(self.threshold or 0)
        return Statistic(slice(None), _ratio_of_sums(is_flagged))

    def alert_ppv(self) -> Statistic:
        rows = _rows(self._alerts())
        return Statistic(rows, _ratio_of_sums(self.risk_set.is_target.take(rows)), takes_ipcw=True)

    def events_caught(self) -> Statistic:
        rows, leads = self.leads()
        return Statistic(rows, _ratio_of_sums(leads > 0))

    def lead_time(self) -> Statistic:
        rows, leads = self.leads()
        caught = leads[leads > 0]
        return Statistic(
            rows[leads > 0], lambda counts: (quantiles(caught, [0.5], counts)[0] if counts.any() else np.nan, None)
        )

    def alerts_per_100_days(self) -> Statistic:
        scale = units_in_100_days(self.risk_set.plan.time_unit)
        return Statistic(slice(None), _ratio_of_sums(self._alerts(), self.risk_set.columns["covers"], scale))

    def stay_auc(self) -> Statistic:
        fate = self.risk_set.columns["fate"]
        rows = _rows(self.risk_set.columns["is_last"] & (fate != CENSORED))
        return Statistic(rows, Ranking(self._of_episodes(f"highest_{self.model}", rows), fate.take(rows) == TARGET).auc)


def statistics(risk_set: RiskSet, model: int) -> dict[int, Statistic]:
    """By the index of the quantity."""
    plan = risk_set.plan
    return {
        index: getattr(_Series(risk_set, model, threshold), name)()
        for index, (name, threshold) in enumerate(plan.quantities)
        if plan.applies[model, index] and isinstance(METRICS[name].estimator, OverSubjects)
    }


def _weights(risk_set: RiskSet, statistic: Statistic) -> Parts[Floats]:
    return (risk_set.weights if statistic.takes_ipcw else risk_set.counts)[statistic.rows]


def _unit_influence(risk_set: RiskSet, statistic: Statistic, influence: Parts[Floats]) -> Floats:
    if not statistic.takes_ipcw or risk_set.fault:
        return unit_totals(risk_set, influence, statistic.rows)
    of_all = influence.map(placed, statistic.rows, risk_set.outcome.map(len))
    return unit_totals(risk_set, risk_set.censoring.corrected(of_all))


def add_over_subjects(risk_set: RiskSet, into: Estimates) -> None:
    plan, models = risk_set.plan, list(risk_set.risks)
    by_quantity: dict[int, dict[int, Floats]] = {}
    for position, model in enumerate(models):
        for index, statistic in statistics(risk_set, model).items():
            value, influence = statistic.of_weights(weights := _weights(risk_set, statistic))
            into.value[model, index] = value
            if influence is not None and plan.uncertainty.method == "influence":
                by_quantity.setdefault(index, {})[position] = _unit_influence(risk_set, statistic, influence)
            if plan.quantities[index].metric in ("flagged_all", "alert_ppv", "events_caught") and value in (0, 1):
                into.boundaries[model, index] = effective_number(unit_totals(risk_set, weights, statistic.rows)), 1
    for index, by_position in by_quantity.items():
        stacked = np.stack(list(by_position.values()))
        unit: Ints | None
        if plan.units and gathers(risk_set):
            unit, totals = np.arange(plan.units.n), plan.units.centred(stacked)
        else:
            unit, totals = None if risk_set.unit is None else risk_set.unit.joined(), stacked
        add_unit_covariance(
            models, into, whole((unit, totals)), np.eye(len(models))[:, None, list(by_position)], [index]
        )


def resample_over_subjects(risk_set: RiskSet, wanted: dict[int, Statistic], resample: Resample, into: Floats) -> None:
    """Fill into[quantity, replicate]."""
    for index, (chosen, of_weights, takes_ipcw) in wanted.items():
        rows = chosen if isinstance(chosen, slice) else chosen.whole
        plain = None if takes_ipcw else _weights(risk_set, wanted[index]).whole
        for replicate, drawn in enumerate(resample.counts[rows].T):
            weights = resample.table[resample.row[rows], replicate] if plain is None else plain
            into[index, replicate] = of_weights(whole(weights * drawn))[0]


def lead_times(risk_set: RiskSet, model: int, threshold: float) -> Parts[Floats]:
    """Of the events that were caught."""
    leads = _Series(risk_set, model, threshold).leads()[1]
    return leads[leads > 0]
