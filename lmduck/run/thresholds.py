"""Finds each model's threshold for a `budget` of alerts, or to `catch` a share of events."""

from dataclasses import replace

from lmduck.estimate.alert_log import AlertLog
from lmduck.estimate.cells import CellRows
from lmduck.estimate.columns import Columns
from lmduck.findings import Finding
from lmduck.plan import Plan
from lmduck.run.feed import Feed


def _choose_in(plan: Plan, fetched: CellRows, findings: list[Finding]) -> dict[int, float]:
    assert plan.alerts
    cell, columns = fetched.cell, Columns.of(plan, fetched.cell, fetched.rows, fetched.turns)
    log, chosen, budget = AlertLog(plan, cell, columns), {}, plan.alerts.budget
    aim = f"raises at most {budget:g} alerts per 100 days" if budget else f"catches {plan.alerts.catch:.0%} of events"
    for model in cell.models:
        keys = plan.keys(cell, plan.subgroups[0], model)
        threshold = log.lowest_within(model, budget) if budget else log.highest_catching(model, plan.alerts.catch or 1)
        if threshold is None:
            remedy = "The curve `events_caught` shows what is within reach."
            findings.append(Finding("warning", "no_threshold", f"No threshold {aim}", remedy, **keys))
            continue
        chosen[model] = threshold
        problem = f"A threshold of {threshold:.6g} was chosen on these data, as the one that {aim}"
        remedy = "Its results are somewhat optimistic, and their intervals take it as given. Confirm it on later data."
        findings.append(Finding("note", "chosen_threshold", problem, remedy, **keys))
    return chosen


def with_chosen_thresholds(plan: Plan, feed: Feed, findings: list[Finding]) -> Plan:
    """Each horizon adds its own to the model's stated thresholds."""
    if not (plan.alerts and plan.alerts.chooses_thresholds):
        return plan
    thresholds = [set(own) for own in plan.model_thresholds]
    for _, fetch in feed.batches():
        for fetched in fetch():
            for model, threshold in _choose_in(plan, fetched, findings).items():
                thresholds[model].add(threshold)
    return replace(plan, model_thresholds=[sorted(own) for own in thresholds])
