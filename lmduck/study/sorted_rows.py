"""Fetched coded rows, in batches that are each sorted by key, from which a cell is cut without a further sort."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmduck.numeric.arrays import Ints, stable_order
from lmduck.numeric.parts import Handling, Parts, chunks_by_size
from lmduck.study import row_keys
from lmduck.study.shelf import Shelf


def _in_threads(n_threads: int, shelf: Shelf | None, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Like `map`. It runs only a few items ahead, since they and their results can be large."""

    def done(item: Any) -> Any:
        result = work(item)
        if shelf:
            shelf.release()
        return result

    pool, started = ThreadPoolExecutor(n_threads, "lmduck-part"), deque[Future[Any]]()
    try:
        for item in items:
            started.append(pool.submit(done, item))
            if len(started) > 2 * n_threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        # After an error or Ctrl-C, work that has not begun never does.
        pool.shutdown(cancel_futures=True)


def _order(keys: Ints) -> Ints:
    return np.argsort(keys, kind="stable") if keys.itemsize <= 2 else stable_order(keys)


def _runs(batch: pa.RecordBatch) -> tuple[Ints, Ints]:
    """Each key, and where its rows begin, followed by their end."""
    keys = batch["row_key"].to_numpy()
    starts = np.append(0, np.flatnonzero(keys[1:] != keys[:-1]) + 1)
    return keys.take(starts), np.append(starts, len(keys))


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Sorted batches as one."""
    slices = [
        (key, batch.slice(start, end - start))
        for batch, (keys, edges) in zip(batches, map(_runs, batches), strict=True)
        for key, (start, end) in zip(keys.tolist(), pairwise(edges.tolist()), strict=True)
    ]
    return pa.concat_batches([rows for _, rows in sorted(slices, key=lambda each: each[0])])


class SortedRows:
    """n_parts: a pool's subjects are dealt out to so many parts, each of which is then a single batch.

    With a shelf, the rows and all that is worked out from them are kept on it.
    """

    def __init__(
        self, rows: pa.RecordBatchReader, n_threads: int, n_parts: int = 1, shelf: Shelf | None = None
    ) -> None:
        self._handling = Handling(partial(_in_threads, n_threads, shelf), shelf.store if shelf else None)
        self._schema, self._is_in_parts = rows.schema, n_parts > 1
        keep = self._handling.store or (lambda value: value)

        def dealt(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
            keys = batch["row_key"].to_numpy()
            if n_parts == 1:
                return [keep(pc.take(batch, _order(keys), boundscheck=False))]
            member, size = batch["member"].to_numpy(), int(keys.max()) + 1
            keys = (member - member // n_parts * n_parts) * size + keys
            order = _order(keys.astype(np.uint16) if size * n_parts <= 2**16 else keys)
            starts = np.searchsorted(keys, size * np.arange(1, n_parts, dtype=keys.dtype), sorter=order)
            return [keep(pc.take(batch, own, boundscheck=False)) for own in np.split(order, starts)]

        parts: list[list[pa.RecordBatch]] = [[] for _ in range(n_parts)]
        for shares in self._handling.map(dealt, filter(len, rows)):
            for part, share in zip(parts, shares, strict=True):
                part += [share] * bool(share)
        if n_parts == 1:
            self.batches = parts[0]
        else:
            # Each part's shares are let go of as it is joined, so that the next can use their memory.
            taken = (parts.pop() for _ in range(n_parts))
            self.batches = list(self._handling.map(lambda shares: keep(_joined(shares)), filter(None, taken)))

    def counts(self) -> pa.Table:
        """`n_alike` for each `row_key`, which may be listed several times."""
        runs = [(np.zeros(0, np.int32), np.zeros(1, np.int64)), *map(_runs, self.batches)]
        sizes = np.concatenate([np.diff(edges) for _, edges in runs])
        return pa.table({"row_key": np.concatenate([keys for keys, _ in runs]), "n_alike": sizes})

    def tables(self) -> Iterator[pa.Table]:
        """All the rows: at once if they are in memory, and else a part at a time."""
        if not (self._handling.store and self.batches):
            return iter([pa.Table.from_batches(self.batches, self._schema)])
        return iter(self._handling.map(lambda batch: pa.Table.from_batches([batch]), self.batches))

    def cells(self, numbers: list[int], columns: list[str], rows_a_part: float = np.inf) -> list[Parts[pa.Table]]:
        """Each cell's evaluable rows with their `outcome`, in parts that are each in block_order."""
        wanted, schema = row_keys.evaluable_blocks(numbers), pa.schema(map(self._schema.field, columns))
        batches = [batch.select(columns) for batch in self.batches]
        keys, each = (
            (own["row_key"].to_numpy() for own in self.batches),
            self._handling.map if self._handling.store else map,
        )
        edges = np.array(list(each(lambda own: np.searchsorted(own, wanted.astype(own.dtype)), keys)), int)

        def table(first: int, own: Ints) -> pa.Table:
            """own: the edges of the blocks, in the batches from `first` on."""
            sizes = np.diff(own).T
            # Within one batch the blocks lie in order.
            cuts = own[:, [0, -1]] if len(own) == 1 else own
            slices = [
                batches[first + i].slice(cuts[i, block], cuts[i, block + 1] - cuts[i, block])
                for block, i in np.argwhere(np.diff(cuts).T)
            ]
            outcome = pa.array(np.repeat(row_keys.IN_BLOCKS, sizes.sum(axis=1)))
            return pa.Table.from_batches(slices, schema).append_column("outcome", outcome)

        def cell(own: Ints) -> Parts[pa.Table]:
            sizes = own[:, -1] - own[:, 0]
            chunks = chunks_by_size(np.flatnonzero(sizes).tolist(), sizes.item, 0 if self._is_in_parts else rows_a_part)
            tables = [table(each[0], own[each[0] : each[-1] + 1]) for _, each in chunks]
            # Several cells that fit in memory together have a thread each.
            is_large = len(tables) > 1 and (self._is_in_parts or len(numbers) == 1)
            return Parts.of(tables, self._handling if is_large else Handling())

        return [cell(own) for own in edges.reshape(len(batches), *wanted.shape).swapaxes(0, 1)]
