"""A cohort's flow, as a result table and as the counts of each cell."""

import pyarrow as pa

from lmduck.analysis import tables
from lmduck.analysis.plan import Subgroup
from lmduck.analysis.series import Counts
from lmduck.catalogue import COUNTS
from lmduck.cohort.tally import Tally
from lmduck.engines.calculator import calculate_rows


def flow_table(tally: Tally) -> pa.Table:
    cohort, keyed = tally.cohort, []
    for position, (grouping, flow) in enumerate(zip(cohort.groupings, tally.flows, strict=True)):
        order = {level: i for i, level in enumerate(grouping.sorted_levels({row["level"] for row in flow}))}
        for row in flow:
            cell = cohort.cells[row["cell"]]
            keys = {
                "target": cohort.target.label,
                "landmark": cell.landmark,
                "horizon": cell.horizon,
                "group": grouping.name,
            }
            keyed.append(
                ((cell.number, position, order[row["level"]], row["status"]), row | keys | {"status": row["line"]})
            )
    return tables.from_rows("flow", [row for _, row in sorted(keyed, key=lambda pair: pair[0])])


def cell_counts(tally: Tally) -> Counts:
    return {
        (row["cell"], Subgroup(grouping.name, row["level"])): tuple(int(row[name]) for name in COUNTS)
        for grouping, flow in zip(tally.cohort.groupings, tally.flows, strict=True)
        for row in calculate_rows("lm_counts", pa.Table.from_pylist(flow))
    }
