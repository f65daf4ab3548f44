"""Values with one entry for each row, held in parts, so that a pool of any size can be worked on a part at a time.

An estimator is a few passes over the rows, each of which adds up something small, such as a total for each censoring
time. It is written once, on `Parts`. Most cells are a single part, and then this is plain NumPy.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import getitem
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

T = TypeVar("T", covariant=True)
R = TypeVar("R")


class Handling(NamedTuple):
    """The threads and the disk that the caller lends. Nothing here opens either."""

    map: Callable[..., Iterable[Any]] = map  # Like the built-in.
    store: Callable[[Any], Any] | None = None  # Gives an equal value whose arrays are on disk.


_IN_THIS_THREAD = Handling()


class Parts(NDArrayOperatorsMixin, Generic[T]):
    """Arithmetic, indexing and `map` work part by part. They are lazy: each use computes again, unless it is `kept`.

    A single part in memory is computed at once. So a function must change none of its arguments, and must not read a
    variable that is assigned again later.
    """

    __slots__ = ("_kept", "_part", "handling", "is_plain", "n_parts")

    def __init__(self, part: Callable[[int], T], n_parts: int, handling: Handling) -> None:
        self.n_parts, self.handling, self.is_plain = n_parts, handling, n_parts == 1 and not handling.store
        self._kept = [part(0)] if self.is_plain else []
        self._part = self._kept.__getitem__ if self.is_plain else part

    @staticmethod
    def of(values: list[R], handling: Handling) -> "Parts[R]":
        parts = Parts(values.__getitem__, len(values), handling)
        parts._kept = values
        return parts

    @property
    def whole(self) -> T:
        assert self.n_parts == 1
        return self._part(0)

    def first(self) -> T:
        return self._part(0)

    def map(self, function: Callable[..., R], *others: Any) -> "Parts[R]":
        """Further arguments that are Parts give their own part, and any others are passed as they are."""
        return _mapped(self, function, (self, *others))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "Parts[Any]":
        assert method == "__call__" and not options, "Parts cannot be changed in place."
        return _mapped(self, ufunc, inputs)

    def __getitem__(self, key: Any) -> "Parts[Any]":
        return self.map(getitem, key)

    def __bool__(self) -> bool:
        raise TypeError("Use `any`, or compare with None.")

    __iter__ = None

    def each(self) -> Iterator[T]:
        return iter(self._kept or self.handling.map(self._part, range(self.n_parts)))

    def kept(self) -> "Parts[T]":
        store = self.handling.store
        return self if self._kept else Parts.of(list((self.map(store) if store else self).each()), self.handling)

    def reduced(self, combine: Callable[[Any, Any], Any]) -> Any:
        """Tuples are combined item by item. The order is that of the parts, so sums repeat to the last digit."""

        def combined(one: Any, other: Any) -> Any:
            return tuple(map(combine, one, other)) if isinstance(one, tuple) else combine(one, other)

        return reduce(combined, self.each())

    def total(self) -> Any:
        return self.reduced(np.add)

    # The rest are for arrays, and are NumPy's functions of all the rows.

    def joined(self) -> Any:
        """As one array, so only for a small selection of the rows."""
        return self._part(0) if self.is_plain else np.concatenate(list(self.each()))

    def like(self, joined: np.ndarray) -> "Parts[Any]":
        """An array cut into parts of the same lengths as these."""
        ends = np.cumsum(list(self.map(len).each()))
        return Parts.of(np.split(joined, ends[:-1]), self.handling)

    def rejoined(self, joins: Sequence[Sequence[tuple[int, slice]]]) -> "Parts[Any]":
        """New parts, each made of some rows of some of these."""

        def part(number: int) -> np.ndarray:
            pieces = [np.asarray(self._part(i))[rows] for i, rows in joins[number]]
            return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

        return Parts(part, len(joins), self.handling)

    def take(self, rows: "Parts[Any]") -> "Parts[Any]":
        return self.map(np.ndarray.take, rows)

    def look_up(self, table: np.ndarray) -> "Parts[Any]":
        """The entries of a table that these values number."""
        return self.map(table.take)

    def size(self) -> int:
        return int(self.map(len).total())

    def sum(self) -> Any:
        return self.map(np.ndarray.sum).total()

    def dot(self, other: "Parts[Any]") -> Any:
        return self.map(np.dot, other).total()

    def count_nonzero(self) -> int:
        return int(self.map(np.count_nonzero).total())

    def any(self) -> bool:
        return bool(self.map(np.ndarray.any).reduced(np.logical_or))

    def all(self) -> bool:
        return bool(self.map(np.ndarray.all).reduced(np.logical_and))

    def range(self) -> tuple[Any, Any]:
        """The least and the greatest."""
        ends = self.map(lambda values: (values.min(), values.max()) if values.size else None).each()
        lows, highs = zip(*filter(None, ends), strict=True)
        return min(lows), max(highs)

    def max(self) -> Any:
        return np.concatenate(list(self.map(partial(_end, np.ndarray.max)).each())).max()

    def min(self) -> Any:
        return np.concatenate(list(self.map(partial(_end, np.ndarray.min)).each())).min()

    def bincount(self, weights: "Parts[Any] | None", length: int) -> Any:
        """As floats. No value may reach `length`."""
        return self.map(np.bincount, weights, length).total().astype(float, copy=False)


def _end(function: Callable[..., Any], values: np.ndarray) -> np.ndarray:
    return function(values, keepdims=True) if values.size else values


def _mapped(model: Parts[Any], function: Callable[..., R], arguments: Sequence[Any]) -> Parts[R]:
    def part(i: int) -> R:
        return function(*[each._part(i) if isinstance(each, Parts) else each for each in arguments])

    return Parts(part, model.n_parts, model.handling)


def whole(value: R) -> Parts[R]:
    """As a single part."""
    return Parts.of([value], _IN_THIS_THREAD)


def chunks_by_size(items: Iterable[R], size: Callable[[R], int], most: float) -> list[tuple[int, list[R]]]:
    """Consecutive items, with their total size, which is at most `most` unless there is only one item."""
    chunks: list[tuple[int, list[R]]] = []
    for item in items:
        total, members = chunks.pop() if chunks and chunks[-1][0] + size(item) <= most else (0, [])
        members.append(item)
        chunks.append((total + size(item), members))
    return chunks
