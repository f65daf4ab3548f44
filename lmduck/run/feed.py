"""Fetches a cohort's coded rows, a few cells at a time, within a memory budget."""

from collections.abc import Iterator
from functools import partial

from lmduck.estimate.cells import CellRows
from lmduck.findings import Finding, InputError
from lmduck.numeric.parts import chunks_by_size
from lmduck.plan import Cell, Plan
from lmduck.run.schedule import Batch
from lmduck.study.tally import Tally

_FEWEST_ROWS_A_FETCH = 1_000_000
_MOST_FETCHES = 24
_ROWS_IN_FLIGHT = 4_000_000
_UNSTATED_LIMIT = 6_000_000_000


class Feed:
    def __init__(self, tally: Tally, plan: Plan) -> None:
        self.engine, self._findings = tally.cohort.chain.engine, tally.cohort.checks.findings
        self._sizes = {cell: tally.sizes[cell.number] for cell in plan.cells}
        self.n_rows = sum(self._sizes.values())
        self.rows = tally.rows
        self.retained: list[CellRows] | None = None  # Set to a list to keep what is fetched.

        # Python's peak memory for each row of a cell, as measured with the default metrics.
        self._bytes_a_row = (
            150 + 70 * len(plan.models) + 40 * len(plan.censoring.covariates) + 80 * (len(plan.levels) > 1)
        )
        self._limit = tally.cohort.protocol.memory_limit
        # How many rows Python may hold at once. A larger cell is held alone or, if it is far larger, on disk.
        self.most_in_memory = (self._limit or _UNSTATED_LIMIT) // 2 // self._bytes_a_row
        self.budget = min(_ROWS_IN_FLIGHT, self.most_in_memory)

    def batches(self) -> Iterator[Batch]:
        """Small cells are fetched by one query."""
        if not self.rows.is_in_parts:
            self._make_room()
        most = min(max(_FEWEST_ROWS_A_FETCH, self.n_rows // _MOST_FETCHES), self.budget)
        most = self.n_rows if self.rows.is_held and not self.rows.is_shelved else most
        for n_rows, cells in chunks_by_size(filter(self._sizes.get, self._sizes), self._sizes.__getitem__, most):
            yield n_rows, partial(self._fetch, cells)

    def _make_room(self) -> None:
        needed = max(self._sizes.values()) * self._bytes_a_row
        if self._limit and needed > self._limit // 2:
            self.engine.limit_memory(max(self._limit - needed, self._limit // 8))
        if self._limit and needed > self._limit:
            problem = "To be resampled, the largest cell must be held whole, and needs more memory than `memory_limit`"
            finding = Finding(
                "warning", "memory", problem, "The limit was exceeded.", example=f"about {needed / 1e9:.2g} GB"
            )
            self._findings.append(finding)

    def _fetch(self, cells: list[Cell]) -> list[CellRows]:
        numbers = [cell.number for cell in cells]
        sizes = [self._sizes[cell] for cell in cells]
        rows = self.rows.cells(numbers, self.rows.is_in_parts and sum(sizes) > self.most_in_memory)
        found = list(map(CellRows, cells, sizes, rows, self.rows.turns(numbers)))
        if not self.rows.is_held and sizes != [own.size() for own in rows]:
            raise InputError("The inputs changed during the run, or a `query` gives different rows each time.")
        if self.retained is not None:
            self.retained += found
        return found
