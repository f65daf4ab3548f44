"""A whole run: prepare the cohorts, finish their cells, and gather the tables."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from lmduck import limits
from lmduck.analysis import schedule
from lmduck.analysis.cell import CellRows, FinishedCell
from lmduck.analysis.flow import cell_counts, flow_table
from lmduck.analysis.plan import Plan, make_plan
from lmduck.analysis.series import Counts, Output
from lmduck.cohort.coding import Cohort
from lmduck.cohort.study import Study, prepare
from lmduck.engines.choose import open_engine
from lmduck.engines.duck import OUT_OF_MEMORY
from lmduck.findings import Finding, InputError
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
    output: Output
    # The fetched cells of a small run, from which curves can be drawn later without reading the inputs again.
    retained: list[tuple[Plan, list[CellRows]]] | None = field(default=None, repr=False)


@contextmanager
def open_study(protocol: Protocol, findings: list[Finding], **options: bool) -> Iterator[Study]:
    try:
        with open_engine(protocol) as engine:
            yield prepare(engine, protocol, findings, **options)
    except MemoryError:
        raise InputError(OUT_OF_MEMORY) from None


def tally(study: Study, output: Output) -> None:
    if not (study.context.protocol.predictions or study.context.protocol.scores):
        raise InputError("The protocol needs `predictions` or `scores`.")
    for cohort in study.cohorts:
        cohort.tally()
        output.add("flow", flow_table(cohort))
    study.context.stop_on_errors()
    if not study.context.protocol.followup:
        problem = f"The states taken as absorbing are: {', '.join(study.absorbing) or 'none'}"
        output.findings.append(Finding("note", "absorbing", problem))


def _sizes(plan: Plan, counts: Counts) -> list[int]:
    return [counts.get((cell.number, plan.subgroups[0]), (0, 0))[1] for cell in plan.cells]


def run(protocol: Protocol, **wants: bool) -> Run:
    output = Output()
    with progress_on_terminal() as progress, open_study(protocol, output.findings) as study:
        progress.stage("Coding outcomes")
        tally(study, output)
        engine = study.context.engine.name
        done = Run(protocol, engine, study.absorbing, Fingerprints(study.context.inputs, protocol.database), output)
        planned = [(cohort, replace(make_plan(cohort), **wants), cell_counts(cohort)) for cohort in study.cohorts]  # type: ignore[arg-type]
        n_rows = sum(sum(_sizes(plan, counts)) for _, plan, counts in planned)
        if engine != "Spark" and n_rows <= min(_MOST_ROWS_RETAINED, 2 * schedule.rows_in_flight(protocol.memory_limit)):
            done.retained = []
        if protocol.uncertainty.refit and engine == "Spark":
            raise InputError("`refit` runs in this process, and is not available on Spark.")
        refitted = (
            _refitted(protocol, progress) if protocol.uncertainty.refit and wants.get("wants_estimates", True) else None
        )

        progress.stage("Estimating", n_rows)
        for cohort, plan, counts in planned:
            if protocol.uncertainty.across_landmarks:
                n_landmarks = len({cell.landmark for cell in plan.cells})
                limits.require_at_most(
                    limits.LANDMARKS_COMPARED, n_landmarks, "landmarks to compare", "List fewer `landmarks`."
                )
            plan = plan if plan.wants_estimates else replace(plan, replicates=range(0))
            if engine == "Spark":
                output.absorb(schedule.finish_on_spark(cohort, plan, counts))
                continue
            kept: list[CellRows] | None = None
            if done.retained is not None:
                done.retained.append((plan, kept := []))
            own_plan = replace(plan, replicates=range(0)) if refitted else plan
            with closing(_finish(cohort, own_plan, counts, progress, kept)) as finished:
                cells: Iterable[FinishedCell] = map(partial(refitted.fill, plan), finished) if refitted else finished
                output.absorb(schedule.summarise(plan, counts, cells))
    return done


def _finish(cohort: Cohort, plan: Plan, counts: Counts, progress: Progress, kept: list[CellRows] | None = None) -> Any:
    protocol = cohort.context.protocol

    def keeping(fetch: Callable[[], list[CellRows]]) -> list[CellRows]:
        cells = fetch()
        if kept is not None:
            kept.extend(cells)
        return cells

    batches = ((n, partial(keeping, fetch)) for n, fetch in schedule.fetch_batches(cohort, _sizes(plan, counts)))
    return schedule.finish_locally(
        plan, batches, protocol.workers, schedule.rows_in_flight(protocol.memory_limit), progress
    )


def details_of(done: Run) -> Output:
    """Risk groups, curves and the sensitivity table of an earlier run."""
    if done.retained is None:
        again = run(done.protocol, wants_estimates=False, wants_details=True)
        require_same_inputs(done, again.fingerprints, again.output)
        return again.output
    output = Output()
    for plan, cells in done.retained:
        plan = replace(plan, wants_estimates=False, wants_details=True, replicates=range(0))
        batches = [(0, partial(list, cells))] * bool(cells)
        budget = schedule.rows_in_flight(done.protocol.memory_limit)
        output.absorb(
            schedule.summarise(
                plan, {}, schedule.finish_locally(plan, batches, done.protocol.workers, budget, Progress())
            )
        )
    return output


def require_same_inputs(done: Run, fingerprints: Fingerprints, output: Output) -> None:
    if output.tables["flow"] != done.output.tables["flow"] or not fingerprints.matches(done.fingerprints):
        raise InputError("The inputs have changed since this result was computed. Validate again.")


class _Refitted:
    """Replicates in which the model was fitted again, by target, landmark, horizon, subgroup and model."""

    def __init__(self) -> None:
        self.values: dict[tuple[Any, ...], dict[int, np.ndarray]] = {}

    def fill(self, plan: Plan, finished: FinishedCell) -> FinishedCell:
        for subgroup, estimates in finished.estimates.items():
            estimates.replicates = np.full((*estimates.value.shape, len(plan.replicates)), np.nan)
            for model in finished.cell.models:
                key = tuple(plan.keys(finished.cell, subgroup, model).values())
                for replicate, values in self.values.get(key, {}).items():
                    estimates.replicates[model, :, replicate] = values
        return finished


def _refitted(protocol: Protocol, progress: Progress) -> _Refitted:
    """Each replicate is a run on fresh predictions, under that replicate's draw of subjects."""
    stated, refitted = protocol.uncertainty, _Refitted()
    label = "predictions" if protocol.predictions else "scores"
    assert stated.refit
    progress.stage("Refitting", stated.replicates)
    for replicate in range(stated.replicates):
        fresh = stated.refit(np.random.default_rng([stated.seed, replicate]))
        given = protocol.inputs[label].model_copy(update={"source": fresh, "query": None})
        with open_study(protocol.model_copy(update={label: given}), []) as study:
            tally(study, Output())
            for cohort in study.cohorts:
                plan = replace(make_plan(cohort), replicates=range(replicate, replicate + 1))
                for finished in _finish(cohort, plan, cell_counts(cohort), Progress()):
                    for subgroup, estimates in finished.estimates.items():
                        for model in finished.cell.models:
                            key = tuple(plan.keys(finished.cell, subgroup, model).values())
                            refitted.values.setdefault(key, {})[replicate] = estimates.replicates[model, :, 0]
        progress.advance(1)
    return refitted
