"""A coded row's cell, status and outcome as one integer, its key. Each stored column costs about as much as a join.

From the lowest bit up: whether a check finds fault with the row (1 bit), the outcome (2), the status (4), the cell.
The outcome is stored as its place in IN_BLOCKS, so that sorting by key gives block_order.
"""

from functools import cache

import numpy as np
import pyarrow as pa

from lmduck.engines.calculator import calculate_rows
from lmduck.numeric.arrays import CENSORED, COMPETING, EVENT_FREE, TARGET, Flags, Ints

_OUTCOME, _STATUS, _CELL = 2, 8, 128
CELL = "(row_key >> 7)"
IN_BLOCKS = np.array([EVENT_FREE, COMPETING, TARGET, CENSORED], np.int8)


@cache
def statuses() -> dict[int, tuple[str, bool]]:
    """Each status's name, and whether it is eligible, in the order of the flow."""
    return {row["status"]: (row["name"], row["is_eligible"]) for row in calculate_rows("lm_statuses")}


def evaluable() -> int:
    return next(status for status, (name, _) in statuses().items() if name == "evaluable")


def key_sql(n_cells: int, is_pooled: bool) -> str:
    """In a pooled run, what Python calls a cell is a pool."""
    kind = "smallint" if n_cells * _CELL <= 2**15 else "integer"
    # Unlike addition, `|` is not checked for overflow.
    cell = "position" if is_pooled else "cell"
    parts = f"({cell} * {_CELL}) | (status * {_STATUS}) | (({EVENT_FREE} - coalesce(outcome, 0)) * {_OUTCOME})"
    return f"cast({parts} | cast(is_faulty or fault is not null as integer) as {kind})"


def in_cells(cells: range) -> str:
    """As a range, so that an engine can skip the other cells' rows."""
    return f"row_key between {cells[0] * _CELL} and {(cells[-1] + 1) * _CELL - 1}"


def is_evaluable(cells: range) -> str:
    return f"{in_cells(cells)} and (row_key >> 3) & 15 = lm_evaluable()"


def evaluable_blocks(cells: list[int]) -> Ints:
    """For each cell, the first key of its evaluable rows with each outcome of IN_BLOCKS, and the key after them."""
    return np.array(cells)[:, None] * _CELL + evaluable() * _STATUS + np.arange(len(IN_BLOCKS) + 1) * _OUTCOME


def decoded(keys: Ints) -> tuple[Ints, Ints, Ints, Flags]:
    """Cell, status, outcome, and whether the row is faulty."""
    return keys // _CELL, keys % _CELL // _STATUS, IN_BLOCKS.take(keys % _STATUS // _OUTCOME), keys % _OUTCOME == 1


def has_repeat(rows: pa.Table, cells: range, n_stays: int) -> bool:
    """Whether a stay, known by its `serial`, is in one cell twice."""
    is_taken = np.zeros(len(cells) * n_stays, bool)
    for batch in rows.select(["row_key", "serial"]).to_batches(1 << 15):
        place = np.subtract(batch["row_key"].to_numpy() >> 7, cells[0], dtype=np.intp)
        place *= n_stays
        place += batch["serial"].to_numpy()
        is_taken[place] = True
    return bool(np.count_nonzero(is_taken) < len(rows))
