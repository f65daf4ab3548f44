"""A whole run: prepare the cohorts, finish their cells, and gather the tables."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

import pyarrow as pa

from lmduck.compare.horizons import tabulate
from lmduck.compare.monitor import compare_shares
from lmduck.estimate.cells import CellRows
from lmduck.findings import Finding, InputError
from lmduck.inputs.fingerprints import Fingerprints
from lmduck.plan import Plan
from lmduck.progress import Progress, progress_on_terminal
from lmduck.protocol import Protocol
from lmduck.run.description import describe
from lmduck.run.eligible import among_eligible, places_with_loss
from lmduck.run.feed import Feed
from lmduck.run.flow import cell_counts, flow_table
from lmduck.run.opening import make_plan, open_study, tally
from lmduck.run.refit import Refitted
from lmduck.run.schedule import Batch, finish_locally
from lmduck.run.scored import shares_scored
from lmduck.run.thresholds import with_chosen_thresholds
from lmduck.tables import TableParts

_MOST_ROWS_RETAINED = 5_000_000


@dataclass
class Run:
    protocol: Protocol
    engine: str
    absorbing: list[str]
    fingerprints: Fingerprints
    flow: pa.Table
    parts: TableParts
    # The fetched cells of a small run, from which curves can be drawn later without reading the inputs again.
    retained: list[tuple[Plan, list[CellRows]]] = field(repr=False)

    def require_same_inputs(self, fingerprints: Fingerprints, flow: pa.Table) -> None:
        if flow != self.flow or not fingerprints.matches(self.fingerprints):
            raise InputError("The inputs have changed since this result was computed. Validate again.")


def run(protocol: Protocol, *, wants_estimates: bool = True, wants_details: bool = False) -> Run:
    parts = TableParts()
    with progress_on_terminal() as progress, open_study(protocol, parts.findings) as study:
        progress.stage("Coding outcomes")
        fingerprints, engine = Fingerprints(study.inputs, protocol.database), study.engine
        tallies, retained = tally(study), []
        plans = [make_plan(each).wanting(wants_estimates, wants_details) for each in tallies]
        feeds = list(map(Feed, tallies, plans))
        n_rows = sum(feed.n_rows for feed in feeds)
        if protocol.uncertainty.refit and engine.has_executors:
            raise InputError("`refit` runs in this process, and is not available on Spark.")
        refitted = Refitted(protocol, progress) if protocol.uncertainty.refit and wants_estimates else None

        if protocol.alerts and protocol.alerts.chooses_thresholds and (engine.has_executors or refitted):
            raise InputError("`budget` and `catch` are not available on Spark, or with `refit`. State `thresholds`.")
        plans = [with_chosen_thresholds(*each, parts.findings) for each in zip(plans, feeds, strict=True)]

        progress.stage("Estimating", n_rows)
        retains = all(
            n_rows <= min(_MOST_ROWS_RETAINED, own.most_in_memory) and not own.rows.is_shelved for own in feeds
        )
        for plan, feed, each in zip(plans, feeds, tallies, strict=True):
            counts = cache(partial(cell_counts, each))
            if not feed.n_rows:
                counts()  # The flow's checks say why.
            if plan.periods and wants_estimates:
                parts.add("monitor", compare_shares(plan.of_periods, plan.periods, shares_scored(each, counts())))
            elif plan.periods == []:
                problem, remedy = "No landmark comes after the baseline", "Check `monitor.baseline`."
                parts.findings.append(Finding("warning", "nothing_to_monitor", problem, remedy, target=plan.target))
            if engine.has_executors:
                from lmduck.run.spark import finish_on_spark

                parts.absorb(finish_on_spark(plan, feed, counts()))
                continue
            if retains:
                feed.retained = []
                retained.append((plan, feed.retained))
            own_plan = replace(plan, replicates=range(0)) if refitted else plan
            finished = finish_locally(own_plan, feed.batches(), protocol.workers, feed.budget, progress)
            parts.absorb(tabulate(plan, counts, map(partial(refitted.fill, plan), finished) if refitted else finished))
        flow = flow_table(tallies)
        if wants_details:
            parts.add("all_eligible", among_eligible(tallies, places_with_loss(protocol, flow)))
            parts.absorb(describe(study.cohorts))
        return Run(protocol, engine.name, study.absorbing, fingerprints, flow, parts, retained)


def all_eligible_of(done: Run) -> pa.Table:
    """Retained cells lack those left out, so this reads the inputs again. Null if they are gone or have changed."""
    if places := places_with_loss(done.protocol, done.flow):
        with suppress(InputError), open_study(done.protocol, []) as study:
            tallies = tally(study)
            done.require_same_inputs(Fingerprints(study.inputs, done.protocol.database), flow_table(tallies))
            return among_eligible(tallies, places)
    return among_eligible([], places)


def description_of(done: Run) -> TableParts:
    """Reads the inputs again. Its tables are empty if they are gone or have changed."""
    with suppress(InputError), open_study(done.protocol, []) as study:
        done.require_same_inputs(Fingerprints(study.inputs, done.protocol.database), flow_table(tally(study)))
        return describe(study.cohorts)
    return describe([])


def details_of(done: Run) -> TableParts:
    """Risk groups, curves and the sensitivity table of an earlier run."""
    if not done.retained:
        again = run(done.protocol, wants_estimates=False, wants_details=True)
        done.require_same_inputs(again.fingerprints, again.flow)
        return again.parts
    parts = TableParts()
    for plan, cells in done.retained:
        plan = plan.wanting(estimates=False, details=True)
        batches: list[Batch] = [(0, partial(list, cells))] if cells else []
        parts.absorb(
            tabulate(plan, dict, finish_locally(plan, batches, done.protocol.workers, _MOST_ROWS_RETAINED, Progress()))
        )
    return parts
