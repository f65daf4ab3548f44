"""Finishes cells, and then each horizon, on Spark's executors. Only result tables reach the driver."""

import pickle

import pyarrow as pa

from lmduck.compare.horizons import FlowCounts, in_order, tabulate_horizon
from lmduck.engines.spark import SparkEngine
from lmduck.estimate.cells import CellRows, finish_cells
from lmduck.findings import InputError
from lmduck.plan import Plan
from lmduck.run.feed import Feed
from lmduck.study import row_keys
from lmduck.study.sorted_rows import SortedRows
from lmduck.tables import TableParts

_PICKLED = "horizon double, pickled binary"


def _pickled(horizon: float, value: object) -> pa.Table:
    return pa.table({"horizon": [horizon], "pickled": [pickle.dumps(value)]})


def finish_on_spark(plan: Plan, feed: Feed, counts: FlowCounts) -> TableParts:
    engine, columns = feed.engine, feed.rows.columns
    assert isinstance(engine, SparkEngine)

    def one_cell(rows: pa.Table, turns: pa.Table | None) -> pa.Table:
        if not len(rows):
            return _pickled(0.0, None).slice(0, 0)
        cell = plan.cells[rows["cell"][0].as_py()]
        (own,) = SortedRows(rows.to_reader(), 1).cells([cell.number], columns)
        try:
            return _pickled(cell.horizon, finish_cells(plan, [CellRows(cell, len(rows), own, turns)])[0])
        except InputError as error:
            return _pickled(cell.horizon, error)

    def one_horizon(cells: pa.Table) -> pa.Table:
        horizon, finished = cells["horizon"][0].as_py(), [pickle.loads(each) for each in cells["pickled"].to_pylist()]
        error = next((each for each in finished if isinstance(each, InputError)), None)
        return _pickled(horizon, error or tabulate_horizon(plan, counts, horizon, finished))

    with engine.explaining():
        rows = engine.frame(
            f"select *, {row_keys.CELL} as cell from ({feed.rows.query(range(len(plan.cells)))}) as coded"
        )
        if query := feed.rows.turns.query():
            both = rows.groupBy("cell").cogroup(engine.frame(query).groupBy("cell"))
            cells = both.applyInArrow(lambda own, turns: one_cell(own, turns.drop_columns("cell")), _PICKLED)
        else:
            cells = rows.groupBy("cell").applyInArrow(lambda own: one_cell(own, None), _PICKLED)
        collected = cells.groupBy("horizon").applyInArrow(one_horizon, _PICKLED).collect()
    outputs = {row.horizon: pickle.loads(row.pickled) for row in collected}
    for output in outputs.values():
        if isinstance(output, InputError):
            raise output
    return in_order(plan, counts, outputs)
