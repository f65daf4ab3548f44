"""Finishes cells, each for the whole cohort and for every subgroup."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import call

import numpy as np
import pyarrow as pa

from lmduck.analysis.details import details
from lmduck.analysis.diagnose import diagnose, warn_of_reversal
from lmduck.analysis.estimates import Estimates, add_fitted, add_formula
from lmduck.analysis.formulas import formulas, weighted_sums
from lmduck.analysis.plan import Plan, Subgroup
from lmduck.analysis.sample import Columns, Sample
from lmduck.analysis.threads import ONE_THREAD, Threads
from lmduck.cohort.cells import Cell
from lmduck.numeric.arrays import block_order, sort_order

# Beyond this, repeatable last digits are not worth a sort.
_MOST_ROWS_ORDERED = 100_000


@dataclass
class FinishedCell:
    """Aggregates only. A subgroup in which nobody is evaluable has no estimates."""

    cell: Cell
    estimates: dict[Subgroup, Estimates] = field(default_factory=dict)
    details: dict[str, list[pa.Table]] = field(default_factory=dict)


# The rows are in block_order.
CellRows = tuple[Cell, pa.Table]


def finish_cells(plan: Plan, cells: list[CellRows], threads: Threads = ONE_THREAD) -> list[FinishedCell]:
    """Cells with the same models, and somebody evaluable. Finishing small ones together spares calls to SQL."""
    finished = {cell.number: FinishedCell(cell) for cell, _ in cells}
    for grouping in zip(*(_samples(plan, *each) for each in cells), strict=True):
        samples = [sample for own in grouping for sample in own]
        for sample, estimates in _estimate(plan, samples, threads) if plan.wants_estimates else ():
            finished[sample.cell.number].estimates[sample.subgroup] = estimates
        for name, parts in details(samples).items() if plan.wants_details else ():
            finished[cells[0][0].number].details.setdefault(name, []).extend(parts)
    return list(finished.values())


def _samples(plan: Plan, cell: Cell, rows: pa.Table) -> Iterator[list[Sample]]:
    """The samples of one grouping at a time, since each grouping is a copy of the cell."""
    columns = Columns.of(plan, rows)
    if is_reordered := plan.replicates or len(rows) <= _MOST_ROWS_ORDERED:
        columns = columns.in_fixed_order()
    if plan.replicates:
        # Every replicate walks the rows by risk, which is fastest if they are stored that way.
        columns = columns.take(sort_order(columns.numbers[f"risk_{cell.models[0]}"])[0])
    if is_reordered:
        columns = columns.take(block_order(columns.numbers["outcome"]))
    yield [Sample(plan, cell, plan.subgroups[0], columns)]
    for i, group in list(enumerate(plan.levels))[1:]:
        codes, levels = columns.factors[f"level_{i}"]
        parts = np.split(np.argsort(codes.astype(np.uint16), kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        yield [
            Sample(plan, cell, Subgroup(group, level), columns.take(part))
            for level, part in zip(levels, parts, strict=False)
            if len(part)
        ]


def _estimate(plan: Plan, samples: list[Sample], threads: Threads) -> Iterator[tuple[Sample, Estimates]]:
    wanted, found = formulas(plan), [(sample, Estimates.empty(plan, sample.fault)) for sample in samples]

    def from_sums() -> None:
        sums = weighted_sums(plan, samples, [sample.weights for sample in samples], wanted)
        for formula, own in zip(wanted, sums, strict=True):
            for (sample, estimates), value, gradient in zip(found, *formula.with_gradient(own), strict=True):
                add_formula(sample, estimates, formula, value, gradient)
        for sample, estimates in found:
            diagnose(sample, estimates)

    def from_fits() -> None:
        for sample, estimates in found:
            if not sample.fault:
                add_fitted(sample, estimates)

    # The two fill different quantities.
    list(threads.map(call, [from_fits, from_sums]))
    for sample, estimates in found:
        if plan.replicates and not sample.fault:
            from lmduck.analysis.bootstrap import add_replicates

            add_replicates(sample, estimates, wanted, threads)
        warn_of_reversal(sample, estimates)
        estimates.findings = sample.findings
        yield sample, estimates
