"""Shares cells out among local threads, within a budget of rows in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import groupby

from lmduck.estimate.cells import CellRows, finish_cells
from lmduck.estimate.finished import FinishedCell
from lmduck.estimate.sharing import Threads
from lmduck.numeric.parts import chunks_by_size
from lmduck.plan import Plan
from lmduck.progress import Progress
from lmduck.run.blas import one_blas_thread

# A number of rows, and a function that fetches them.
Batch = tuple[int, Callable[[], list[CellRows]]]

_ROWS_A_JOB = 200_000


@contextmanager
def _pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(workers, "lmduck-cell")
    try:
        with one_blas_thread:
            yield pool
    finally:
        # After an error or Ctrl-C, work that has not begun never does.
        pool.shutdown(cancel_futures=True)


def _jobs(cells: list[CellRows], most_rows: int) -> Iterator[tuple[int, list[CellRows]]]:
    for _, alike in groupby(cells, lambda each: (each.cell.horizon, each.cell.models)):
        yield from chunks_by_size(alike, lambda each: each.n_rows, most_rows)


def finish_locally(
    plan: Plan, batches: Iterable[Batch], workers: int, budget: int, progress: Progress
) -> Iterator[FinishedCell]:
    """Estimates each cell, in order. Threads take a cell each, or share one that is large, alone or bootstrapped."""
    pending: deque[tuple[int, Future[list[FinishedCell]]]] = deque()

    def advance(rows_times_replicates: int) -> None:
        progress.advance(rows_times_replicates / len(plan.replicates) / len(plan.levels))

    def drain(room: int) -> Iterator[FinishedCell]:
        """Yield estimated cells, and wait until those still in progress hold at most `room` rows."""
        while pending:
            unfinished = {future: n_rows for n_rows, future in pending if not future.done()}
            if pending[0][1] not in unfinished:
                n_rows, future = pending.popleft()
                yield from future.result()
                progress.advance(n_rows)
            elif sum(unfinished.values()) > room:
                wait(unfinished, return_when=FIRST_COMPLETED)
            else:
                return

    # Cells wait for the interpreter lock and end unevenly, so a spare thread keeps the cores busy.
    with _pool(workers + (workers > 1 and not plan.replicates)) as pool:
        for n_rows, fetch in batches:
            yield from drain(budget - n_rows)
            for n_own, job in _jobs(fetch(), _ROWS_A_JOB // len(plan.subgroups)):
                yield from drain(budget - n_own)
                if plan.replicates or 2 * n_own > budget or len(job) == len(plan.cells):
                    yield from drain(0)
                    yield from finish_cells(plan, job, Threads(pool.map, advance))
                    progress.advance(0 if plan.replicates else n_own)
                else:
                    pending.append((n_own, pool.submit(finish_cells, plan, job)))
            # Free these rows before the next are fetched.
            del job
        yield from drain(0)
