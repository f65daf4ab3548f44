"""An engine holds named relations, and runs queries over them."""

import itertools
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import pyarrow as pa

from lmduck.engines.macros import call

if TYPE_CHECKING:
    from lmduck.engines.duck import DuckEngine

T = TypeVar("T")


class Engine(ABC):
    """Queries are written in DuckDB's dialect. A relation is a lazy subquery unless it is kept."""

    name: str
    is_local = False  # Whether it is the DuckDB that `local` gives.
    has_data = True  # False if it only records its queries.
    has_executors = False  # Whether cells are estimated where the data are.
    can_store = True  # False if a large relation that is kept must be worked out again for each query.
    _lazy_keyword = ""

    def __init__(self, prefix: str | None = None) -> None:
        # A prefix that no table of the user's can have.
        self._prefix = prefix or f"lm{secrets.token_hex(3)}"
        self._names = re.compile(rf"\b{self._prefix}_\d+_\w+")
        self._lazy: dict[str, str] = {}
        self._schemas: dict[str, pa.Schema] = {}
        self._repeats: dict[str, bool] = {}
        self._numbers = itertools.count(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def new_name(self, label: str) -> str:
        return f"{self._prefix}_{next(self._numbers)}_{label}"

    def define(
        self,
        label: str,
        sql: str,
        *,
        keep: bool = False,
        native: bool = False,
        is_small: bool = False,
        purpose: str = "",
        covariates: Sequence[str] = (),
    ) -> str:
        """Name a query. Native SQL is the user's, in the engine's own dialect.

        is_small: it has at most some thousands of rows. purpose: a comment for a printed query.
        covariates: the columns among which its macros pick by a pattern, which only DuckDB can find for itself.
        """
        name = self.new_name(label)
        sql = f"\n{sql}\n" if native else self.translate(sql, covariates)
        if keep:
            self._keep(name, sql, is_small, purpose)
        else:
            self._lazy[name] = f"{self._lazy_keyword}({sql})"
        return name

    def step(self, macro: str, *arguments: Any, **options: Any) -> str:
        """Name the result of a macro in sql/."""
        return self.define(macro.removeprefix("lm_"), call(macro, *arguments), **options)

    def fetch(self, sql: str, covariates: Sequence[str] = ()) -> pa.Table:
        return self._fetch(self.standalone(self.translate(sql, covariates)))

    def stream(self, sql: str, consume: Callable[[pa.RecordBatchReader], T], rows_a_batch: int) -> T:
        """Pass on a large result, as it arrives if the engine can. A query that runs again is consumed again."""
        return consume(self.fetch(sql).to_reader(rows_a_batch))

    def rows(self, sql: str, covariates: Sequence[str] = ()) -> list[dict[str, Any]]:
        return list(self.fetch(sql, covariates).to_pylist())

    def read(self, relation: str) -> list[dict[str, Any]]:
        return self.rows(f"select * from {relation}")

    def value(self, sql: str) -> Any:
        return next(iter(self.rows(sql)[0].values()))

    def later(self, work: Callable[[], T]) -> Callable[[], T]:
        """Start some queries beside the others if the engine can. Call the result to wait."""
        result = work()
        return lambda: result

    def schema(self, relation: str) -> pa.Schema:
        if relation not in self._schemas:
            self._schemas[relation] = self.fetch(f"select * from {relation} limit 0").schema
        return self._schemas[relation]

    def standalone(self, sql: str) -> str:
        """A translated query, preceded by the lazy relations that it reads."""
        used: set[str] = set()
        pending = [sql]
        while pending:
            for name in set(self._names.findall(pending.pop())) & self._lazy.keys() - used:
                used.add(name)
                pending.append(self._lazy[name])
        clauses = [f"{name} as {body}" for name, body in self._lazy.copy().items() if name in used]
        return "with " + ",\n".join(clauses) + f"\nselect * from ({sql}) as answer" if clauses else sql

    def may_repeat(self, relation: str) -> bool:
        """False only if no two rows are equal, where the engine can tell that quickly."""
        if relation not in self._repeats:
            self._repeats[relation] = self._hashes_repeat(relation)
        return self._repeats[relation]

    def _hashes_repeat(self, relation: str) -> bool:
        """Equal rows have equal hashes, and sorting hashes takes a fraction of the time of grouping the rows."""
        return True

    def numbering(self, kept: str) -> tuple[str, int] | None:
        """SQL that numbers a kept relation's rows from 0, and how many there are, if that costs nothing."""
        return None

    def local(self) -> "DuckEngine":
        """A DuckDB in this process, for files and for what has been fetched."""
        raise NotImplementedError

    def brought(self, relation: str) -> str:
        """A relation's name on the local engine."""
        return self.local().register("fetched", self.fetch(f"select * from {relation}"))

    def limit_memory(self, n_bytes: int) -> None:
        raise NotImplementedError("Only a private DuckDB takes a memory limit.")

    @abstractmethod
    def translate(self, sql: str, covariates: Sequence[str] = ()) -> str: ...

    @abstractmethod
    def _keep(self, name: str, sql: str, is_small: bool, purpose: str) -> None: ...

    @abstractmethod
    def _fetch(self, sql: str) -> pa.Table: ...

    @abstractmethod
    def close(self) -> None: ...
