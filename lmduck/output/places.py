"""The keys that name a risk set, and a table's rows looked up by them."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

Row = dict[str, Any]


class Place(NamedTuple):
    """The keys of a risk set: a cell and a subgroup. A landmark of None is a pool, or else the mean over landmarks."""

    target: str
    horizon: float
    landmark: float | None
    group: str = "all"
    level: str = "all"

    @classmethod
    def of(cls, row: Row) -> "Place":
        return cls(*(row[name] for name in cls._fields))

    @property
    def whole(self) -> "Place":
        return Place(*self[:3])


class ByPlace:
    """A table's rows become Python objects only where they are asked for."""

    def __init__(self, table: pa.Table, *further_keys: str) -> None:
        keys, self._table = [*Place._fields, *further_keys], table
        numbered = table.select(keys).append_column("row", pa.array(np.arange(len(table))))
        groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
        self._lists, self._rows = groups["row_list"].combine_chunks(), dict[tuple[Any, ...], list[Row]]()
        self.index = {key: i for i, key in enumerate(zip(*(groups[name].to_pylist() for name in keys), strict=True))}

    def numbers(self, key: tuple[Any, ...]) -> pa.Array:
        """Of the key's rows in the table."""
        return self._lists[self.index[key]].values

    def __getitem__(self, key: tuple[Any, ...]) -> list[Row]:
        if key not in self._rows:
            self._rows[key] = self._table.take(self.numbers(key)).to_pylist() if key in self.index else []
        return self._rows[key]
