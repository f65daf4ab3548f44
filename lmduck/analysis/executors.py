"""Finishes cells, and then each horizon, on Spark's executors. Only result tables reach the driver."""

import pickle

import pyarrow as pa

from lmduck.analysis.cell import finish_cells
from lmduck.analysis.feed import Feed
from lmduck.analysis.plan import Plan
from lmduck.analysis.schedule import in_order
from lmduck.analysis.series import Counts, Output, summarise_series
from lmduck.cohort import packing
from lmduck.engines.warehouse import SparkEngine
from lmduck.findings import InputError

_PACKED = "horizon double, packed binary"


def _packed(horizon: float, value: object) -> pa.Table:
    return pa.table({"horizon": [horizon], "packed": [pickle.dumps(value)]})


def finish_on_spark(plan: Plan, feed: Feed, counts: Counts) -> Output:
    engine, columns = feed.engine, feed.scored.columns
    assert isinstance(engine, SparkEngine)

    def one_cell(rows: pa.Table) -> pa.Table:
        cell = plan.cells[rows["cell"][0].as_py()]
        (rows,) = packing.Grouped(rows).cells([cell.number], columns)
        try:
            return _packed(cell.horizon, finish_cells(plan, [(cell, rows)])[0])
        except InputError as error:
            return _packed(cell.horizon, error)

    def one_horizon(cells: pa.Table) -> pa.Table:
        horizon, finished = cells["horizon"][0].as_py(), [pickle.loads(each) for each in cells["packed"].to_pylist()]
        error = next((each for each in finished if isinstance(each, InputError)), None)
        return _packed(horizon, error or summarise_series(plan, counts, horizon, finished))

    with engine.explaining():
        rows = engine.frame(
            f"select *, {packing.CELL} as cell from ({feed.scored.query(range(len(plan.cells)))}) as scored"
        )
        cells = rows.groupBy("cell").applyInArrow(one_cell, _PACKED)
        collected = cells.groupBy("horizon").applyInArrow(one_horizon, _PACKED).collect()
    outputs = {row.horizon: pickle.loads(row.packed) for row in collected}
    for output in outputs.values():
        if isinstance(output, InputError):
            raise output
    return in_order(plan, counts, outputs)
