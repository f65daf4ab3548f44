"""A scored row's cell, status and outcome as one number. Each stored column costs about as much as a join."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from lmduck.cohort.coding import ELIGIBLE_FROM, EVALUABLE
from lmduck.numeric.arrays import CENSORED, COMPETING, EVENT_FREE, TARGET, Ints

CELL, STATUS = "(packed >> 6)", "((packed >> 2) & 15)"
UNPACKED = f"{CELL} as cell, {STATUS} as status, case when {STATUS} >= {ELIGIBLE_FROM} then packed & 3 end as outcome"
_IN_BLOCKS = np.array([EVENT_FREE, COMPETING, TARGET, CENSORED], np.int8)


def packed(n_cells: int) -> str:
    kind = "smallint" if n_cells < 512 else "integer"
    return f"cast(cell * 64 + status * 4 + coalesce(outcome, 0) as {kind}) as packed"


def is_evaluable(first_cell: int, last_cell: int) -> str:
    """As a range, so that an engine can skip the other cells' rows."""
    within = f"packed between {first_cell * 64 + EVALUABLE * 4} and {last_cell * 64 + EVALUABLE * 4 + 3}"
    return within if first_cell == last_cell else f"{within} and {STATUS} = {EVALUABLE}"


def has_repeat(rows: pa.Table, n_cells: int, n_stays: int) -> bool:
    """Whether a stay, known by its `serial`, is in one cell twice."""
    is_taken = np.zeros(n_cells * n_stays, bool)
    for batch in rows.select(["packed", "serial"]).to_batches(1 << 15):
        place = (batch["packed"].to_numpy() >> 6).astype(np.intp)
        place *= n_stays
        place += batch["serial"].to_numpy()
        is_taken[place] = True
    return bool(np.count_nonzero(is_taken) < len(rows))


def split(rows: pa.Table, cells: list[int], mapped: Callable[..., Iterable[Any]] = map) -> list[pa.Table]:
    """Each cell's evaluable rows in block_order, with `outcome` in place of `packed`. mapped: like the built-in."""
    wanted = np.array(cells)[:, None] * 64 + EVALUABLE * 4 + _IN_BLOCKS

    def in_order(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Ints, Ints]:
        keys = batch["packed"].to_numpy()
        order = np.argsort(keys, kind="stable")
        starts, ends = np.searchsorted(keys.take(order), np.array([wanted, wanted + 1], keys.dtype))
        return batch.drop_columns("packed").take(order), starts, ends - starts

    batches, tables = list(mapped(in_order, rows.to_batches(1 << 18))), []
    for i in range(len(cells)):
        parts = [
            batch.slice(starts[i, block], sizes[i, block])
            for block in range(len(_IN_BLOCKS))
            for batch, starts, sizes in batches
            if sizes[i, block]
        ]
        outcome = np.repeat(_IN_BLOCKS, sum((sizes[i] for _, _, sizes in batches), np.zeros(4, int)))
        table = pa.Table.from_batches(parts, rows.drop_columns("packed").schema)
        tables.append(table.append_column("outcome", pa.array(outcome)))
    return tables
