"""A scored row's cell, status and outcome as one number. Each stored column costs about as much as a join.

Bits 0 and 1 hold the outcome, bits 2 to 5 the status, and the rest the cell.
"""

import numpy as np
import pyarrow as pa

from lmduck.cohort.coding import ELIGIBLE_FROM, EVALUABLE
from lmduck.numeric.arrays import CENSORED, COMPETING, EVENT_FREE, TARGET

CELL, STATUS = "(packed >> 6)", "((packed >> 2) & 15)"
UNPACKED = f"{CELL} as cell, {STATUS} as status, case when {STATUS} >= {ELIGIBLE_FROM} then packed & 3 end as outcome"
_IN_BLOCKS = np.array([EVENT_FREE, COMPETING, TARGET, CENSORED], np.int8)


def packed(n_cells: int) -> str:
    kind = "smallint" if n_cells < 512 else "integer"
    return f"cast(cell * 64 + status * 4 + coalesce(outcome, 0) as {kind}) as packed"


def in_cells(cells: range) -> str:
    return f"packed between {cells[0] * 64} and {cells[-1] * 64 + 63}"


def is_evaluable(cells: range) -> str:
    """With a range, so that an engine can skip the other cells' rows."""
    return f"{in_cells(cells)} and {STATUS} = {EVALUABLE}"


def has_repeat(rows: pa.Table, cells: range, n_stays: int) -> bool:
    """Whether a stay, known by its `serial`, is in one cell twice."""
    is_taken = np.zeros(len(cells) * n_stays, bool)
    for batch in rows.select(["packed", "serial"]).to_batches(1 << 15):
        place = np.subtract(batch["packed"].to_numpy() >> 6, cells[0], dtype=np.intp)
        place *= n_stays
        place += batch["serial"].to_numpy()
        is_taken[place] = True
    return bool(np.count_nonzero(is_taken) < len(rows))


class Grouped:
    """Rows in batches, within each of which those with one packed number lie together."""

    def __init__(self, rows: pa.Table) -> None:
        self._batches = [
            batch.take(np.argsort(batch["packed"].to_numpy(), kind="stable")) for batch in rows.to_batches()
        ]
        self.rows = pa.Table.from_batches(self._batches, rows.schema)

    def runs(self) -> pa.Table:
        """Each run's `packed` and `n_alike`."""
        keys, sizes = [np.zeros(0, np.int32)], [np.zeros(0, np.int64)]
        for batch in filter(len, self._batches):
            own = batch["packed"].to_numpy()
            starts = np.append(0, np.flatnonzero(own[1:] != own[:-1]) + 1)
            keys.append(own.take(starts))
            sizes.append(np.diff(starts, append=len(own)))
        return pa.table({"packed": np.concatenate(keys), "n_alike": np.concatenate(sizes)})

    def cells(self, numbers: list[int], columns: list[str]) -> list[pa.Table]:
        """Each cell's evaluable rows in block_order, with their `outcome`."""
        wanted = np.array(numbers)[:, None] * 64 + EVALUABLE * 4 + _IN_BLOCKS
        keys = [batch["packed"].to_numpy() for batch in self._batches]
        edges = np.array([np.searchsorted(own, np.array([wanted, wanted + 1], own.dtype)) for own in keys], int)
        # By cell, block and batch.
        starts, ends = edges.reshape(len(keys), 2, *wanted.shape).transpose(1, 2, 3, 0)
        batches, schema = [batch.select(columns) for batch in self._batches], self.rows.select(columns).schema
        tables = []
        for start, size in zip(starts, ends - starts, strict=True):
            parts = [batches[i].slice(start[block, i], size[block, i]) for block, i in np.argwhere(size)]
            outcome = pa.array(np.repeat(_IN_BLOCKS, size.sum(axis=1)))
            tables.append(pa.Table.from_batches(parts, schema).append_column("outcome", outcome))
        return tables
