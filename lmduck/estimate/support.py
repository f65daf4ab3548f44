"""How many independent units stand behind a risk set's estimates. Twin of lm_supports in sql/57_intervals.sql."""

import numpy as np

from lmduck.catalogue import METRICS
from lmduck.estimate.finished import Estimates, Support
from lmduck.estimate.influence import gathers
from lmduck.estimate.risk_set import RiskSet
from lmduck.numeric.arrays import Flags, Floats, Ints
from lmduck.numeric.parts import Parts


def unit_totals(risk_set: RiskSet, values: Parts[Floats], rows: Parts[Ints] | slice = slice(None)) -> Floats:
    """The sum, for each unit, of the values of some rows. Where each row is a unit, those values."""
    if not (risk_set.plan.units and risk_set.unit is not None and gathers(risk_set)):
        return np.asarray(values.joined())
    return np.asarray(risk_set.unit[rows].bincount(values, risk_set.plan.units.n))


def effective_number(totals: Floats) -> float:
    """Kish's effective number: that of equal units which would be as informative."""
    return float(totals.sum() ** 2 / np.dot(totals, totals)) if totals.any() else np.nan


def count_units(risk_set: RiskSet) -> Support:
    units, unit = risk_set.plan.units, risk_set.unit
    if not (units and unit is not None and gathers(risk_set)):
        n_targets = risk_set.is_target.count_nonzero()
        return Support(n_targets, risk_set.n_known - n_targets, risk_set.n_event_free)
    sizes = unit.bincount(None, units.n)
    targets, censored = (unit[rows].bincount(None, units.n) for rows in (risk_set.is_target, risk_set.censored))
    counted = sizes if risk_set.sampling is None else unit.bincount(risk_set.sampling, units.n)
    n_clusters = effective_number(counted) if sizes.max() > 1 else np.inf
    n_with_other = np.count_nonzero(sizes - targets - censored)
    return Support(int(np.count_nonzero(targets)), int(n_with_other), risk_set.n_event_free, n_clusters)


def add_boundaries(risk_set: RiskSet, into: Estimates) -> None:
    """For each estimate at an end of its range, what its exact limit needs."""
    plan, weights, is_target = risk_set.plan, risk_set.weights, risk_set.is_target

    def among(rows: Parts[Flags] | bool) -> float:
        return effective_number(unit_totals(risk_set, weights * rows))

    for model, risk in risk_set.risks.items():
        for q, (name, threshold) in enumerate(plan.quantities):
            metric, span = METRICS[name], METRICS[name].high
            if metric.needs or into.value[model, q] not in (metric.low, metric.high):
                continue
            is_flagged = risk >= plan.cutoff(threshold or 0)
            match name:
                case "observed" | "flagged" | "alerts_per_100" | "missed_per_100":
                    n = among(True)
                case "oe_ratio" | "oe_ratio_all":
                    n = among(True)
                    counts = weights if name == "oe_ratio" else risk_set.counts
                    span = counts.sum() / risk.dot(counts)
                case "sensitivity" | "specificity":
                    n = among(is_target == (name == "sensitivity"))
                case "ppv" | "npv" | "number_needed_to_evaluate":
                    n = among(is_flagged == (name != "npv"))
                case "auc" | "auc_event_free":
                    # So many pairs share no unit, and each is in the right order with the AUC as its chance.
                    n = min(among(is_target), among(~is_target), into.support.n_rarer(name))
                case _:
                    continue
            into.boundaries[model, q] = n, span
