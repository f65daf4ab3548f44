"""A cohort's coded rows, worked out once and stored: by Python if they are few or pooled, and else on the engine."""

from collections.abc import Callable, Iterable
from functools import partial
from math import inf

import pyarrow as pa

from lmduck.numeric.parts import Parts
from lmduck.study import row_keys
from lmduck.study.chain import Chain
from lmduck.study.cohort import Cohort
from lmduck.study.covariates import censoring_columns
from lmduck.study.shelf import Shelf
from lmduck.study.sorted_rows import SortedRows
from lmduck.study.turns import Turns, is_followed, with_courses
from lmduck.study.units import numberings

# Rows that take less than this are held in memory, which spares writing them and reading them back.
_MOST_BYTES_HELD = 400_000_000
_MOST_POOLED_BYTES_HELD = 800_000_000
# Larger batches are built in fresh memory, which is slow.
_ROWS_A_BATCH = 1 << 17
# Memory for the temporary arrays of such a part is used again for the next.
_ROWS_A_PART = 1 << 19
_MOST_PARTS = 127
_MOST_SCANS = 32
_BYTES_A_PART_IN_USE = 150_000_000


def weighing_columns(cohort: Cohort) -> dict[str, str]:
    """SQL, by name, for the columns beside `outcome` that weighing a cell takes."""
    risks = {f"risk_{i}": f"of_model_risk_{i}" for i in range(len(cohort.models))}
    others = {name: name for name in ["course"] * is_followed(cohort) + ["landmark"] * cohort.protocol.is_pooled}
    return {"elapsed": "elapsed"} | risks | censoring_columns(cohort.protocol, cohort.covariates) | others


class CodedRows:
    """n_cohorts: how many share the memory."""

    def __init__(self, cohort: Cohort, n_cohorts: int) -> None:
        self._cohort, self._engine, protocol = cohort, cohort.chain.engine, cohort.protocol
        self._numberings, self.turns = numberings(cohort), Turns(cohort)
        self.units = {name: numbering.units for name, numbering in self._numberings.items()}
        self._counted_by = [f"level_{i}" for i in range(1, len(cohort.groupings))]
        self._counted_by += ["member", "episode"] * protocol.is_pooled
        numbered = [name for name, numbering in self._numberings.items() if numbering.join]
        self._counted_by += ["unit"] * bool(protocol.monitor and protocol.is_pooled and "unit" in numbered)
        others = [*self._counted_by, *numbered, *["covers", "fate"] * bool(protocol.alerts)]
        self._sql = weighing_columns(cohort) | {name: name for name in others}
        self.columns = list(self._sql)

        # The bootstrap passes over all of a cell's rows at once.
        self.is_in_parts = protocol.uncertainty.method != "bootstrap"
        self._held: SortedRows | None = None
        self.is_shelved = False
        self.may_repeat: Callable[[], bool] = lambda: True
        self._limit = (protocol.memory_limit or 2**60) // n_cohorts
        if protocol.is_pooled and self._engine.is_local:
            self._hold_pools(_MOST_POOLED_BYTES_HELD // n_cohorts)
        else:
            self._store_cells(min(_MOST_BYTES_HELD // n_cohorts, self._limit // 16))

    def _query(self, chain: Chain, **more: str) -> str:
        cohort, columns = self._cohort, self._sql
        if not self._engine.can_store:
            # All rows leave the server at once, so those that are only counted leave without their values.
            columns = {
                name: sql if name in self._counted_by else f"case when status = lm_evaluable() then {sql} end"
                for name, sql in columns.items()
            }
        columns = {"row_key": row_keys.key_sql(len(cohort.cells), cohort.protocol.is_pooled)} | columns | more
        listed = ", ".join(f"{sql} as {name}" for name, sql in columns.items())
        joins = " ".join(numbering.join for numbering in self._numberings.values())
        return f"select {listed} from {with_courses(cohort, chain['lm_rows'])} {joins}"

    def _n_risks_a_model(self) -> int:
        return self._cohort.n_risk_rows // max(len(self._cohort.models), 1)

    def _hold_pools(self, room: int) -> None:
        """In memory or, if that would take too much, on disk."""
        chain = self._cohort.chain
        has_shortcut = chain.arguments.get("has_lone_scores")
        n_rows = self._n_risks_a_model() if has_shortcut else 0
        # On the general path, models that score at different instants have a row for each.
        if not has_shortcut or chain.arguments["has_tangles"]:
            n_rows += self._engine.value(f"select count(*) from {chain['lm_each_cell']}")
        # A part is put together for all the pools at once, and then worked on for one at a time.
        n_parts = n_rows // (_ROWS_A_PART * min(len(self._cohort.cells), 2)) + 1 if self.is_in_parts else 1
        on_disk = n_rows * len(self._sql) * 8 > min(room, self._limit // 6)
        self._held = self._sorted(self._query(chain), on_disk, min(n_parts, _MOST_PARTS))

    def _store_cells(self, room: int) -> None:
        """In memory if they fit the room or the engine stores nothing, and else on the engine."""
        cohort, chain, engine = self._cohort, self._cohort.chain, self._engine
        cells = range(len(cohort.cells))
        fates = "lm_fates_of_one" if chain.arguments["has_single_stays"] else "lm_fates_of_many"
        # With one model, each prediction is a row, so a stay's number shows whether any is repeated.
        can_number = cohort.protocol.predictions and len(cohort.models) == 1 and not cohort.protocol.is_pooled
        serial, n_stays = (engine.numbering(chain[fates]) if can_number else None) or ("", 0)
        n_bytes = self._n_risks_a_model() * (len(self._sql) + 1) * 8
        holds = (engine.is_local and max(n_bytes, len(cells) * n_stays) <= room) or not engine.can_store
        n_at_once = max(room // (16 * max(n_stays, 1)), 1)
        if is_numbered := bool(serial) and (holds or len(cells) <= _MOST_SCANS * n_at_once):
            numbered = engine.define("fates", f"select *, {serial} as of_history_serial from {chain[fates]}")
            query = self._query(
                chain.reading(None, **{fates: numbered}).given(["of_history_serial"]), serial="of_history_serial"
            )
        else:
            query = self._query(chain)

        if holds:
            self._held = self._sorted(query)
            shares: Iterable[tuple[range, pa.Table]] = ((cells, rows) for rows in self._held.tables())
        else:
            self._stored = engine.define("coded", query, keep=True)
            shares = (
                (own, engine.fetch(f"select row_key, serial from {self._stored} where {row_keys.in_cells(own)}"))
                for own in (cells[first : first + n_at_once] for first in cells[::n_at_once])
            )
        if is_numbered:
            self.may_repeat = engine.later(partial(_has_repeat, shares, n_stays))

    def _sorted(self, query: str, on_disk: bool = False, n_parts: int = 1) -> SortedRows:
        protocol = self._cohort.protocol
        n_threads, shelf = protocol.workers, None
        if on_disk:
            n_threads = max(min(n_threads, self._limit // 4 // _BYTES_A_PART_IN_USE), 1)
            shelf, self.is_shelved = Shelf(protocol.temp_directory), True
        consume = partial(SortedRows, n_threads=n_threads, n_parts=n_parts, shelf=shelf)
        # So that each part's share of a batch is not tiny.
        return self._engine.stream(query, consume, _ROWS_A_BATCH * -(-n_parts // 16))

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def query(self, cells: range) -> str:
        """The evaluable rows of some neighbouring cells."""
        return f"select row_key, {', '.join(self.columns)} from {self._stored} where {row_keys.is_evaluable(cells)}"

    def cells(self, numbers: list[int], on_disk: bool) -> list[Parts[pa.Table]]:
        rows = self._held or self._sorted(self.query(range(numbers[0], numbers[-1] + 1)), on_disk)
        # A pool's parts must hold whole subjects, so it is cut only as it arrives.
        is_cut = self.is_in_parts and not self._cohort.protocol.is_pooled
        # A single landmark has fewer arrays to a row.
        return rows.cells(numbers, self.columns, 2 * _ROWS_A_PART if is_cut else inf)

    def counts(self) -> pa.Table:
        """`n_alike` by `row_key` and subgroup, and in a pooled run by subject and episode."""
        keys = ["row_key", *self._counted_by]
        counting = f"select {', '.join(keys)}, count(*) as n_alike from {{}} group by {', '.join(keys)}"
        if not self._held:
            return self._engine.fetch(counting.format(self._stored))
        if not self._counted_by:
            return self._held.counts()
        return pa.concat_tables(self._engine.local().fetch_from(rows, counting) for rows in self._held.tables())


def _has_repeat(shares: Iterable[tuple[range, pa.Table]], n_stays: int) -> bool:
    return any(row_keys.has_repeat(rows, cells, n_stays) for cells, rows in shares)
