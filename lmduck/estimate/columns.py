"""A cell's fetched rows as NumPy arrays, in the parts in which they were fetched."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmduck.numeric.arrays import Blocks, Floats, Ints, block_order, search_within, sort_order
from lmduck.numeric.parts import Parts, chunks_by_size, whole
from lmduck.plan import Cell, Plan


class Factor(NamedTuple):
    codes: Parts[Ints]
    levels: list[str]


def codes_of(column: pa.ChunkedArray, levels: list[str]) -> Ints:
    return np.asarray(pc.index_in(column, pa.array(levels, column.type)).to_numpy())


def _as_array(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray((column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()).to_numpy(False))


def _levels(tables: list[Parts[pa.Table]], name: str) -> list[str]:
    found = (each.map(lambda table: table[name].unique().to_pylist()).each() for each in tables)
    return sorted({level for parts in found for own in parts for level in own})


def _texts(tables: Parts[pa.Table]) -> list[str]:
    return [column.name for column in tables.first().schema if not pa.types.is_primitive(column.type)]


@dataclass(frozen=True)
class Columns:
    """With text as factors.

    The columns are `outcome`, `elapsed`, `risk_<model>`, `level_<grouping>` and, where the protocol needs them, `unit`,
    `sampling`, `supplied` (censoring survival) and `term_<i>` (the censoring model's strata or covariates).
    `turns` are those of sql/35_courses.sql, in order: a row's own are the `n_changes` from `first_change` on.
    """

    arrays: dict[str, Parts[Any]]
    levels: dict[str, list[str]]  # Of the arrays that hold a factor's codes.
    turns: dict[str, np.ndarray] = field(default_factory=dict)
    episodes: dict[str, Floats] = field(default_factory=dict)  # By `episode`: see AlertLog.

    def __getitem__(self, name: str) -> Parts[Any]:
        return self.arrays[name]

    def get(self, name: str) -> Parts[Any] | None:
        return self.arrays.get(name)

    def factor(self, name: str) -> Factor:
        return Factor(self[name], self.levels[name])

    @classmethod
    def of(cls, plan: Plan, cell: Cell, rows: Parts[pa.Table], turns: pa.Table | None) -> "Columns":
        tables = [rows, *([whole(turns)] if turns else [])]
        levels = {f"level_{i}": levels for i, levels in enumerate(plan.levels.values()) if i}
        for name in set(_texts(rows)) - levels.keys():
            levels[name] = _levels(tables if turns and name in turns.column_names else [rows], name)

        def read(table: pa.Table) -> dict[str, np.ndarray]:
            return {
                name: codes_of(own, levels[name]) if name in levels else _as_array(own)
                for name, own in zip(table.column_names, table.columns, strict=True)
            }

        parts, followed = rows.map(read), {}
        if turns:
            followed = read(turns.sort_by("turn"))
            parts = parts.map(_following, followed, cell)
        parts = parts.kept()
        return cls({name: parts[name] for name in parts.first() if name != "course"}, levels, followed)

    def in_order(self, order: Callable[[dict[str, np.ndarray]], Ints]) -> "Columns":
        """For a single part. Rows stay in their blocks."""
        rows = order({name: values.whole for name, values in self.arrays.items()})
        return self.take(whole(rows.take(block_order(self["outcome"].whole.take(rows)))))

    def with_units(self, name: str) -> "Columns":
        return replace(self, arrays=self.arrays | {"unit": self[name]})

    def take(self, rows: Parts[Ints]) -> "Columns":
        return replace(self, arrays={name: values.take(rows).kept() for name, values in self.arrays.items()})

    def split(self, name: str) -> Iterator[tuple[str, "Columns"]]:
        """The rows of each level that has any. Its shares of neighbouring parts join into parts as large as these."""
        codes, levels = self.factor(name)
        order = codes.map(lambda own: np.argsort(own.astype(np.uint16), kind="stable")).kept()
        # By part, level and block.
        sizes = np.array(list(codes.map(_block_sizes, self["outcome"].map(Blocks.of), len(levels)).each()))
        ends = sizes.reshape(len(sizes), -1).cumsum(axis=1).reshape(sizes.shape)
        largest = sizes.sum(axis=(1, 2)).max()
        joins = {
            level: _joins(sizes[:, level], ends[:, level], largest)
            for level in range(len(levels))
            if sizes[:, level].any()
        }
        found: dict[int, dict[str, Parts[Any]]] = {level: {} for level in joins}
        for column, values in self.arrays.items():
            by_level = values.take(order).kept()
            for level, own in joins.items():
                found[level][column] = by_level.rejoined(own).kept()
        return ((levels[level], replace(self, arrays=arrays)) for level, arrays in found.items())


def _joins(sizes: Ints, ends: Ints, largest: int) -> list[list[tuple[int, slice]]]:
    """The pieces of each new part of one level, block after block. sizes, ends: of its rows, by old part and block."""
    starts, counts = ends - sizes, sizes.sum(axis=1)

    def pieces(parts: list[int]) -> list[tuple[int, slice]]:
        if len(parts) == 1:  # Its blocks are in order already, so nothing need be copied.
            return [(parts[0], slice(starts[parts[0], 0], ends[parts[0], -1]))]
        return [(part, slice(starts[part, block], ends[part, block])) for block in range(3) for part in parts]

    return [pieces(parts) for _, parts in chunks_by_size(np.flatnonzero(counts).tolist(), counts.item, largest)]


def _block_sizes(codes: Ints, blocks: Blocks, n_levels: int) -> Ints:
    pieces = np.split(codes, [blocks.n_event_free, blocks.n_known])
    return np.stack([np.bincount(piece, minlength=n_levels) for piece in pieces], axis=1)


def fixed_order(arrays: dict[str, np.ndarray]) -> Ints:
    """Engines return rows in any order, and sums would follow it in their last digits."""
    key = sum(np.nan_to_num(values) * np.sqrt(i + np.pi) for i, values in enumerate(arrays.values()))
    return sort_order(np.asarray(key))[0]


def _following(arrays: dict[str, np.ndarray], turns: dict[str, np.ndarray], cell: Cell) -> dict[str, np.ndarray]:
    """Each row with the turns between its landmark and its outcome, and the values in force at the landmark."""
    arrays = dict(arrays)
    course = arrays.pop("course")
    rows = np.flatnonzero(course)
    sizes = np.bincount(turns["course"], minlength=course.max() + 1)
    end = np.cumsum(sizes).take(course.take(rows))
    start = end - sizes.take(course.take(rows))
    landmark = arrays["landmark"].take(rows) if cell.landmark is None else np.full(len(rows), cell.landmark)
    cutoff = landmark + cell.tolerance + (1e-9 * np.abs(landmark) if cell.landmark is None else 0)
    first = search_within(turns["time"], start, end, cutoff)
    last = search_within(turns["time"], first, end, cutoff + arrays["elapsed"].take(rows))
    for name, values in (("first_change", first), ("n_changes", last - first)):
        arrays[name] = np.zeros(len(course), np.intp)
        arrays[name][rows] = values

    # For weighting, a measurement counts however old it is.
    rows, in_force = rows[first > start], first[first > start] - 1
    for name in turns.keys() & arrays.keys():
        arrays[name] = arrays[name].copy()
        arrays[name][rows] = turns[name].take(in_force)
    return arrays
