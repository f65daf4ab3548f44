"""Engines that hold the data elsewhere, reached through an Ibis backend."""

import re
import secrets
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.csv

from lmduck.engines import dialect
from lmduck.engines.base import Engine
from lmduck.engines.duck import DuckEngine
from lmduck.findings import InputError
from lmduck.protocol import Protocol

# A name that no text of the user's can hold.
_STAND_IN = f"lm{secrets.token_hex(8)}_"
_translated = lru_cache(maxsize=1000)(dialect.translate)


class Warehouse(Engine):
    dialect: str

    def __init__(self, backend: Any) -> None:
        super().__init__()
        self.backend = backend
        self.cleanup = ExitStack()

        self._local: DuckEngine | None = None
        self._pinned: dict[str, pa.Table] = {}

    def translate(self, sql: str, covariates: Sequence[str] = ()) -> str:
        """Relations are numbered afresh for the translator, so that it knows a step again in a later run."""
        names = list(dict.fromkeys(self._names.findall(sql)))
        general = self._names.sub(lambda name: f"{_STAND_IN}{names.index(name[0])}", sql)
        translated = _translated(general, self.dialect, tuple(covariates))
        return re.sub(rf"{_STAND_IN}(\d+)", lambda number: names[int(number[1])], translated)

    def local(self) -> DuckEngine:
        self._local = self._local or self.cleanup.enter_context(DuckEngine(Protocol.model_construct(threads=1)))
        return self._local

    def read(self, relation: str) -> list[dict[str, Any]]:
        return list(self._pinned[relation].to_pylist()) if relation in self._pinned else super().read(relation)

    def brought(self, relation: str) -> str:
        if relation in self._pinned:
            return self.local().register("fetched", self._pinned[relation])
        return super().brought(relation)

    def _keep(self, name: str, sql: str, is_small: bool, purpose: str) -> None:
        """A small relation is worked out once and sent back as values, so that no later query repeats its scans."""
        if is_small:
            self._pinned[name] = self._fetch(self.standalone(sql))
            self._pin(name, self._pinned[name])
        else:
            self._store(name, sql)

    @abstractmethod
    def _pin(self, name: str, rows: pa.Table) -> None: ...

    @abstractmethod
    def _store(self, name: str, sql: str) -> None: ...

    def _failure(self, reason: str) -> InputError:
        return InputError(
            f"{self.name} could not run a step. Check each source, `query`, `where` and `eligible`. {reason}"
        )

    def close(self) -> None:
        self.cleanup.close()
