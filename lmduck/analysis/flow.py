"""The flow of cohorts, as a result table and as the counts of each cell."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from lmduck.analysis import tables
from lmduck.analysis.plan import Subgroup
from lmduck.analysis.series import Counts
from lmduck.catalogue import COUNTS
from lmduck.cohort.tally import Tally


def flow_table(tallies: list[Tally]) -> pa.Table:
    return tables.from_rows("flow", [row for tally in tallies for _, row in sorted(_placed_rows(tally))])


def _placed_rows(tally: Tally) -> Iterator[tuple[tuple[int, ...], dict[str, Any]]]:
    cohort = tally.cohort
    for position, (grouping, flow) in enumerate(zip(cohort.groupings, tally.flows(), strict=True)):
        order = {level: i for i, level in enumerate(grouping.sorted_levels({row["level"] for row in flow.lines}))}
        for row in flow.lines:
            cell = cohort.cells[row["cell"]]
            keys = {"target": cohort.target.label, "landmark": cell.landmark, "horizon": cell.horizon}
            place = cell.number, position, order[row["level"]], row["status"]
            yield place, row | keys | {"group": grouping.name, "status": row["line"]}


def cell_counts(tally: Tally) -> Counts:
    return {
        (row["cell"], Subgroup(grouping.name, row["level"])): tuple(int(row[name]) for name in COUNTS)
        for grouping, flow in zip(tally.cohort.groupings, tally.flows(), strict=True)
        for row in flow.counts
    }
