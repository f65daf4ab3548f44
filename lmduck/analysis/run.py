"""A whole run: prepare the cohorts, finish their cells, and gather the tables."""

from dataclasses import dataclass, field, replace
from functools import cache, partial

import pyarrow as pa

from lmduck.analysis.cell import CellRows
from lmduck.analysis.feed import Batch, Feed
from lmduck.analysis.flow import cell_counts, flow_table
from lmduck.analysis.opening import open_study, tally
from lmduck.analysis.plan import Plan, make_plan
from lmduck.analysis.refit import Refitted
from lmduck.analysis.schedule import finish_locally, summarise
from lmduck.analysis.series import Output
from lmduck.findings import InputError
from lmduck.inputs.fingerprints import Fingerprints
from lmduck.progress import Progress, progress_on_terminal
from lmduck.protocol import Protocol

_MOST_ROWS_RETAINED = 5_000_000


@dataclass
class Run:
    protocol: Protocol
    engine: str
    absorbing: list[str]
    fingerprints: Fingerprints
    flow: pa.Table
    output: Output
    # The fetched cells of a small run, from which curves can be drawn later without reading the inputs again.
    retained: list[tuple[Plan, list[CellRows]]] = field(repr=False)

    def require_same_inputs(self, fingerprints: Fingerprints, flow: pa.Table) -> None:
        if flow != self.flow or not fingerprints.matches(self.fingerprints):
            raise InputError("The inputs have changed since this result was computed. Validate again.")


def run(protocol: Protocol, *, wants_estimates: bool = True, wants_details: bool = False) -> Run:
    output = Output()
    with progress_on_terminal() as progress, open_study(protocol, output.findings) as study:
        progress.stage("Coding outcomes")
        fingerprints, engine = Fingerprints(study.context.inputs, protocol.database), study.context.engine.name
        tallies, retained = tally(study), []
        plans = [make_plan(each).wanting(wants_estimates, wants_details) for each in tallies]
        feeds = list(map(Feed, tallies, plans))
        n_rows = sum(feed.n_rows for feed in feeds)
        if protocol.uncertainty.refit and engine == "Spark":
            raise InputError("`refit` runs in this process, and is not available on Spark.")
        refitted = Refitted(protocol, progress) if protocol.uncertainty.refit and wants_estimates else None

        progress.stage("Estimating", n_rows)
        for plan, feed, each in zip(plans, feeds, tallies, strict=True):
            counts = cache(partial(cell_counts, each))
            if engine == "Spark":
                from lmduck.analysis.executors import finish_on_spark

                output.absorb(finish_on_spark(plan, feed, counts()))
                continue
            if n_rows <= min(_MOST_ROWS_RETAINED, *(2 * other.budget for other in feeds)):
                feed.retained = []
                retained.append((plan, feed.retained))
            own_plan = replace(plan, replicates=range(0)) if refitted else plan
            finished = finish_locally(own_plan, feed.batches(), protocol.workers, feed.budget, progress)
            output.absorb(
                summarise(plan, counts, map(partial(refitted.fill, plan), finished) if refitted else finished)
            )
        return Run(protocol, engine, study.absorbing, fingerprints, flow_table(tallies), output, retained)


def details_of(done: Run) -> Output:
    """Risk groups, curves and the sensitivity table of an earlier run."""
    if not done.retained:
        again = run(done.protocol, wants_estimates=False, wants_details=True)
        done.require_same_inputs(again.fingerprints, again.flow)
        return again.output
    output = Output()
    for plan, cells in done.retained:
        plan = plan.wanting(estimates=False, details=True)
        batches: list[Batch] = [(0, partial(list, cells))] if cells else []
        output.absorb(
            summarise(plan, dict, finish_locally(plan, batches, done.protocol.workers, _MOST_ROWS_RETAINED, Progress()))
        )
    return output
