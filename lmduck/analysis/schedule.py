"""Feeds cells to be finished: on local threads within a memory budget, or on Spark's executors."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from typing import TypeVar

import numpy as np
import pyarrow as pa

from lmduck.analysis.cell import CellRows, FinishedCell, finish_cells
from lmduck.analysis.plan import Plan
from lmduck.analysis.series import Counts, Output, summarise_series
from lmduck.cohort.cells import Cell
from lmduck.cohort.coding import EVALUABLE, Cohort
from lmduck.findings import InputError
from lmduck.numeric.arrays import Floats
from lmduck.progress import Progress

T = TypeVar("T")

_FEWEST_ROWS_A_FETCH = 1_000_000
_MOST_FETCHES = 24
_ROWS_A_JOB = 200_000
_ROWS_IN_FLIGHT = 4_000_000
BYTES_A_ROW = 200


def rows_in_flight(memory_limit: int | None) -> int:
    """How many rows Python may hold at once. A larger cell is held alone."""
    return min(_ROWS_IN_FLIGHT, memory_limit // 2 // BYTES_A_ROW) if memory_limit else _ROWS_IN_FLIGHT


def evaluable_sql(cohort: Cohort) -> str:
    return f"select {', '.join(cohort.fetched_columns)} from {cohort.kept} where status = {EVALUABLE}"


def fetch_batches(cohort: Cohort, sizes: list[int]) -> Iterator[tuple[int, Callable[[], list[CellRows]]]]:
    """The number of rows in each batch of cells, and a function that fetches it. Small cells share one scan."""
    budget = rows_in_flight(cohort.context.protocol.memory_limit)
    most = min(max(_FEWEST_ROWS_A_FETCH, sum(sizes) // _MOST_FETCHES), budget)
    batches = _packed((cell for cell in cohort.cells if sizes[cell.number]), lambda cell: sizes[cell.number], most)

    def fetcher(cells: list[Cell]) -> Callable[[], list[CellRows]]:
        def fetch() -> list[CellRows]:
            rows = cohort.context.engine.fetch(
                f"{evaluable_sql(cohort)} and cell between {cells[0].number} and {cells[-1].number}"
            )
            if len(rows) != sum(sizes[cell.number] for cell in cells):
                raise InputError("The inputs changed during the run, or a `query` gives different rows each time.")
            if len(cells) > 1:
                rows = rows.take(np.argsort(rows["cell"].to_numpy().astype(np.uint16), kind="stable"))
            ends = np.cumsum([sizes[cell.number] for cell in cells]).tolist()
            return [
                (cell, rows.slice(end - sizes[cell.number], sizes[cell.number]))
                for cell, end in zip(cells, ends, strict=True)
            ]

        return fetch

    return ((n_rows, fetcher(cells)) for n_rows, cells in batches)


@contextmanager
def _pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(workers, "lmduck-cell")
    try:
        yield pool
    finally:
        # After an error or Ctrl-C, work that has not begun never does.
        pool.shutdown(cancel_futures=True)


def finish_locally(
    plan: Plan,
    batches: Iterable[tuple[int, Callable[[], list[CellRows]]]],
    workers: int,
    budget: int,
    progress: Progress,
) -> Iterator[FinishedCell]:
    """Cells in order. Threads share out the cells or, in a bootstrap, each cell's replicates."""
    # Cells wait for the interpreter lock and end unevenly, so a spare thread keeps the cores busy.
    with _pool(workers + (workers > 1 and not plan.replicates)) as pool:
        pending: deque[tuple[int, Future[list[FinishedCell]]]] = deque()

        def drain(room: int) -> Iterator[FinishedCell]:
            while pending and sum(n_rows for n_rows, _ in pending) > room:
                n_rows, future = pending.popleft()
                yield from future.result()
                progress.advance(n_rows)

        for n_rows, fetch in batches:
            yield from drain(budget - n_rows)
            for n_own, job in _jobs(fetch(), _ROWS_A_JOB // len(plan.subgroups)):
                if plan.replicates:
                    shares = _Shares(pool, progress, n_own, len(job) * len(plan.replicates) * len(plan.subgroups))
                    yield from finish_cells(plan, job, shares.over_blocks)
                else:
                    pending.append((n_own, pool.submit(finish_cells, plan, job)))
            del job
        yield from drain(0)


def _jobs(cells: list[CellRows], most_rows: int) -> Iterator[tuple[int, list[CellRows]]]:
    for _, alike in groupby(cells, lambda each: (each[0].horizon, each[0].models)):
        yield from _packed(alike, lambda each: len(each[1]), most_rows)


def _packed(items: Iterable[T], size: Callable[[T], int], most: int) -> list[tuple[int, list[T]]]:
    """Runs of items, with their total size, which is at most `most` unless there is only one item."""
    packs: list[tuple[int, list[T]]] = []
    for item in items:
        total, members = packs.pop() if packs and packs[-1][0] + size(item) <= most else (0, [])
        packs.append((total + size(item), [*members, item]))
    return packs


class _Shares:
    """Runs blocks of replicates on the pool, and shows each as its share of the cell's rows."""

    def __init__(self, pool: ThreadPoolExecutor, progress: Progress, n_rows: int, n_replicates: int) -> None:
        self._pool, self._progress, self._each = pool, progress, n_rows / n_replicates

    def over_blocks(self, work: Callable[[range], Floats], blocks: list[range]) -> Iterator[Floats]:
        for block, values in zip(blocks, self._pool.map(work, blocks), strict=True):
            self._progress.advance(self._each * len(block))
            yield values


def summarise(plan: Plan, counts: Counts, finished: Iterable[FinishedCell]) -> Output:
    """One horizon at a time, so that what cells share with each other is let go early."""
    outputs = {
        horizon: summarise_series(plan, counts, horizon, own)
        for horizon, own in groupby(finished, lambda each: each.cell.horizon)
    }
    return _in_order(plan, counts, outputs)


def _in_order(plan: Plan, counts: Counts, outputs: dict[float, Output]) -> Output:
    merged = Output()
    for horizon in dict.fromkeys(cell.horizon for cell in plan.cells):
        merged.absorb(outputs.get(horizon) or summarise_series(plan, counts, horizon, []))
    return merged


def finish_on_spark(cohort: Cohort, plan: Plan, counts: Counts) -> Output:
    """Executors finish each cell, then each horizon. Only result tables reach the driver."""
    from lmduck.engines.warehouse import SparkEngine

    engine = cohort.context.engine
    assert isinstance(engine, SparkEngine)

    def packed(horizon: float, value: object) -> pa.Table:
        return pa.table({"horizon": [horizon], "packed": [pickle.dumps(value)]})

    def one_cell(rows: pa.Table) -> pa.Table:
        cell = plan.cells[rows["cell"][0].as_py()]
        try:
            return packed(cell.horizon, finish_cells(plan, [(cell, rows)])[0])
        except InputError as error:
            return packed(cell.horizon, error)

    def one_horizon(cells: pa.Table) -> pa.Table:
        horizon, finished = cells["horizon"][0].as_py(), [pickle.loads(each) for each in cells["packed"].to_pylist()]
        error = next((each for each in finished if isinstance(each, InputError)), None)
        return packed(horizon, error or summarise_series(plan, counts, horizon, finished))

    schema = "horizon double, packed binary"
    with engine.explaining():
        cells = engine.frame(evaluable_sql(cohort)).groupBy("cell").applyInArrow(one_cell, schema)
        collected = cells.groupBy("horizon").applyInArrow(one_horizon, schema).collect()
    outputs = {row.horizon: pickle.loads(row.packed) for row in collected}
    for output in outputs.values():
        if isinstance(output, InputError):
            raise output
    return _in_order(plan, counts, outputs)
