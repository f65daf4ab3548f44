"""Estimates everything in a cell, for the whole cohort and for every subgroup."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import call
from typing import Any, NamedTuple

import pyarrow as pa

from lmduck.estimate.alert_log import AlertLog
from lmduck.estimate.columns import Columns, fixed_order
from lmduck.estimate.details import details
from lmduck.estimate.diagnose import diagnose, warn_of_reversal
from lmduck.estimate.finished import Estimates, FinishedCell
from lmduck.estimate.fitted import add_fitted, warn_of_certain_risks
from lmduck.estimate.formulas import formulas, weighted_sums
from lmduck.estimate.influence import add_formula
from lmduck.estimate.over_subjects import add_over_subjects
from lmduck.estimate.risk_set import RiskSet
from lmduck.estimate.sharing import ONE_THREAD, Threads
from lmduck.estimate.support import add_boundaries, count_units
from lmduck.numeric.arrays import sort_order
from lmduck.numeric.parts import Parts
from lmduck.plan import Cell, Plan, Subgroup

# Up to this size, rows are sorted so that sums repeat to the last digit. Beyond it the sort costs too much.
_MOST_ROWS_ORDERED = 100_000


class CellRows(NamedTuple):
    cell: Cell
    n_rows: int
    rows: Parts[pa.Table]  # Each in block_order. In a pool, each holds whole subjects.
    turns: pa.Table | None  # If the censoring model follows the subject.


def finish_cells(plan: Plan, cells: list[CellRows], threads: Threads = ONE_THREAD) -> list[FinishedCell]:
    """The cells must have the same models, and somebody evaluable. Small ones share their calls to SQL."""
    finished = {cell.number: FinishedCell(cell) for cell, *_ in cells}
    for grouping in zip(*(_risk_sets(plan, each, threads) for each in cells), strict=True):
        risk_sets = [risk_set for own in grouping for risk_set in own]
        own_plan = risk_sets[0].plan
        for risk_set, estimates in _estimate(own_plan, risk_sets, threads) if plan.wants_estimates else ():
            finished[risk_set.cell.number].estimates[risk_set.subgroup] = estimates
        for name, parts in details(risk_sets).items() if own_plan.wants_details else ():
            finished[cells[0][0].number].details.setdefault(name, []).extend(parts)
    return list(finished.values())


def _risk_sets(plan: Plan, fetched: CellRows, threads: Threads) -> Iterator[list[RiskSet]]:
    """The risk sets of one grouping at a time, since each grouping is a copy of the cell."""
    cell, n_rows, rows, turns = fetched
    columns = Columns.of(plan, cell, rows, turns)
    if plan.replicates or (n_rows <= _MOST_ROWS_ORDERED and rows.is_plain):
        columns = columns.in_order(fixed_order)
    if plan.replicates:
        # Every replicate passes over the rows in order of risk, which is fastest if they are stored that way.
        columns = columns.in_order(lambda arrays: sort_order(arrays[f"risk_{cell.models[0]}"])[0])
    first = partial(RiskSet, plan, cell, plan.subgroups[0], columns)
    # Alerts are found on the whole pool, whose subgroups inherit the marks.
    marks = [lambda: AlertLog(plan, cell, columns).mark()] * bool(plan.alerts)
    yield _side_by_side(threads, rows, [first, *marks])[:1]
    for i, group in list(enumerate(plan.levels))[1:]:
        if plan.within(group).is_of_periods and not plan.wants_estimates:
            continue
        own_plan = plan.within(group)
        own = columns if own_plan.units is plan.units else columns.with_units("centre_unit")
        yield [RiskSet(own_plan, cell, Subgroup(group, level), part) for level, part in own.split(f"level_{i}")]


def _side_by_side(threads: Threads, rows: Parts[Any], jobs: list[Callable[[], Any]]) -> list[Any]:
    """Unless the rows are on disk, as memory is then short."""
    return list((map if rows.handling.store else threads.map)(call, jobs))


def _estimate(plan: Plan, risk_sets: list[RiskSet], threads: Threads) -> Iterator[tuple[RiskSet, Estimates]]:
    wanted, found = formulas(plan), [(risk_set, Estimates.empty(plan, risk_set.fault)) for risk_set in risk_sets]

    def from_sums() -> None:
        sums = weighted_sums(plan, risk_sets, [risk_set.weights for risk_set in risk_sets], wanted)
        for formula, own in zip(wanted, sums, strict=True):
            for (risk_set, estimates), value, gradient in zip(found, *formula.with_gradient(own), strict=True):
                add_formula(risk_set, estimates, formula, value, gradient)

    def diagnostics() -> None:
        for risk_set, estimates in found:
            estimates.support = count_units(risk_set)
            if not plan.is_of_periods:
                diagnose(risk_set, estimates)

    def from_fits() -> None:
        for risk_set, estimates in found:
            if not risk_set.fault:
                add_fitted(risk_set, estimates)

    def from_subjects() -> None:
        for risk_set, estimates in found:
            add_over_subjects(risk_set, estimates)

    # Each fills different quantities.
    _side_by_side(threads, risk_sets[0].outcome, [from_sums, from_fits, diagnostics, from_subjects])
    for risk_set, estimates in found:
        if plan.replicates and not risk_set.fault:
            from lmduck.estimate.bootstrap import add_replicates

            add_replicates(risk_set, estimates, wanted, threads)
        add_boundaries(risk_set, estimates)
        warn_of_reversal(risk_set, estimates)
        warn_of_certain_risks(risk_set)
        estimates.findings = risk_set.findings
        yield risk_set, estimates
