"""Opens whatever the user gave for an input, and loads just the columns that a run needs."""

import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from lmduck.engines.base import Engine
from lmduck.engines.choose import ibis_backend
from lmduck.engines.duck import DuckEngine
from lmduck.engines.macros import literal, quoted
from lmduck.findings import Finding, InputError
from lmduck.inputs.names import find
from lmduck.inputs.spelling import Role, Speller
from lmduck.inputs.tabular import open_text
from lmduck.protocol import Input

_PARQUET = (".parquet", ".pq", ".parq")
DATA_FILE = re.compile(r".*\.(csv|tsv|txt|tab|psv|parquet|pq|parq|xls[xm]?|ods|json|jsonl)(\.gz|\.bz2|\.zst)?", re.I)


class Source(ABC):
    names: list[str]

    def __init__(self) -> None:
        self.files: list[Path] = []
        self.findings: list[Finding] = []
        self.partly_dates: set[str] = set()  # Timestamp columns in which some values gave only a date.
        self.data: pa.Table | None = None  # What was loaded from memory.

    @abstractmethod
    def load(self, roles: dict[str, Role]) -> str:
        """A relation with at least these columns."""


class Relation(Source):
    def __init__(self, engine: Engine, relation: str, keep: bool = False) -> None:
        super().__init__()
        self._engine, self._relation, self._keep = engine, relation, keep
        self.names = engine.schema(relation).names

    def load(self, roles: dict[str, Role]) -> str:
        if not self._keep:
            return self._relation
        return self._engine.define("query", f"select {', '.join(map(quoted, roles))} from {self._relation}", keep=True)


class _Frame(Source):
    def __init__(self, engine: DuckEngine, frame: Any, label: str) -> None:
        super().__init__()
        self._engine = engine
        if hasattr(frame, "iloc"):
            frame = (frame.reset_index() if set(frame.index.names) - {None, *frame.columns} else frame).rename(
                columns=str
            )
        elif hasattr(frame, "collect_schema"):
            frame = frame.lazy()
        elif hasattr(frame, "__arrow_c_stream__") and not hasattr(frame, "columns"):
            frame = pa.table(frame)
        elif not hasattr(frame, "select"):
            raise InputError(f"`{label}` must be a path, a table name, or a table, not {type(frame).__name__}.")
        self._frame = frame
        if hasattr(frame, "collect_schema"):
            self.names = frame.collect_schema().names()
        else:
            self.names = list(frame.column_names if isinstance(frame, pa.Table | pa.RecordBatch) else frame.columns)

    def load(self, roles: dict[str, Role]) -> str:
        frame, names = self._frame, list(roles)
        if hasattr(frame, "iloc"):
            self.data = pa.table({name: _from_pandas(frame[name]) for name in names})
        elif hasattr(frame, "collect_schema"):
            self.data = frame.select(names).collect().to_arrow()
        elif hasattr(frame, "to_pyarrow"):
            self.data = frame.select(names).to_pyarrow()
        elif hasattr(frame, "to_arrow_table"):
            self.data = frame.select(", ".join(map(quoted, names))).to_arrow_table()
        else:
            self.data = pa.table(frame.select(names))
        return self._engine.register("frame", self.data)


def _from_pandas(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Python objects of several types: as text, they get the same reading as a CSV file.
        return pa.array(series.astype("string"), from_pandas=True)


class _Text(Source):
    def __init__(self, engine: DuckEngine, paths: list[Path], given: Input, label: str, clues: str) -> None:
        super().__init__()
        self._engine, self._given, self._label = engine, given, label
        self._texts = [open_text(path, given, clues) for path in paths]
        self.names = [name for name in self._texts[0].names if name]

    def load(self, roles: dict[str, Role]) -> str:
        # The name of a measurement may well be NA, for sodium.
        verbatim = [name for name in roles if self._label == "measurements" and roles[name] == "label"]
        failures: list[InputError] = []

        def batches() -> Iterator[pa.RecordBatch]:
            # An error raised inside DuckDB's scan would come back without its type.
            try:
                for text in self._texts:
                    found = {find(name, text.names) or "": name for name in roles}
                    if "" in found:
                        raise InputError(f"{text.path.name} has no column `{found['']}`, unlike the other files.")
                    yield from text.batches(found, verbatim)
            except InputError as error:
                failures.append(error)

        engine, schema = self._engine, pa.schema(dict.fromkeys(roles, pa.string()))
        stream = engine.register("stream", pa.RecordBatchReader.from_batches(schema, batches()))
        text = engine.define("text", f"select * from {stream}", keep=True)
        if failures:
            raise failures[0]
        speller = Speller(engine, text, self._given, self._label, self._texts[0].delimiter)
        columns = speller.read(roles)
        self.findings += speller.findings
        self.partly_dates = {name for name, column in columns.items() if column.kind == "mixed"}
        listed = ", ".join(f"{column.sql} as {quoted(name)}" for name, column in columns.items())
        typed = engine.define("typed", f"select {listed} from {text}", keep=True)
        engine.release(text)
        return typed


def open_source(engine: Engine, given: Input, label: str, clues: str, has_tables: bool) -> Source:
    """clues: text in which the expected column names occur. has_tables: a name may be a table's."""
    source = given.source
    if isinstance(source, str) and has_tables and not DATA_FILE.fullmatch(source) and "/" not in source:
        table = ".".join(quoted(part) for part in source.split("."))
        return Relation(engine, engine.define(label, f"select * from {table}"))
    if not isinstance(engine, DuckEngine):
        if (backend := ibis_backend(source)) is None or backend != getattr(engine, "backend", None):
            raise InputError(
                f"`{label}` is not in {engine.name}, where the run takes place. "
                "Every input must be a table name, a query or an Ibis table there."
            )
        return Relation(engine, engine.define(label, backend.compile(source), native=True))
    if isinstance(source, str | Path | list | tuple):
        patterns = source if isinstance(source, list | tuple) else [source]
        return open_files(
            engine, [path for name in patterns for path in matching(name, given.folder)], given, label, clues
        )
    return _Frame(engine, source, label)


def matching(pattern: str | Path, folder: Path) -> list[Path]:
    path = folder / Path(pattern).expanduser()
    if path.is_dir():
        paths = [file for file in sorted(path.rglob("*")) if file.suffix.lower() in _PARQUET and file.is_file()]
    elif path.exists():
        paths = [path]
    else:
        paths = [
            folder / name
            for name in sorted(glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True))
        ]
    if not paths:
        raise InputError(f"No file matches {path}. A table name needs `database` or `connection`.")
    return paths


def open_files(engine: DuckEngine, paths: list[Path], given: Input, label: str, clues: str) -> Source:
    source: Source
    if all(path.suffix.lower() in _PARQUET for path in paths):
        listed = literal([glob.escape(str(path)) for path in paths])
        # Partition values stay text, or site=007 would become 7.
        reader = f"read_parquet({listed}, union_by_name = true, hive_types_autocast = false)"
        source = Relation(engine, engine.define(label, f"select * from {reader}"))
    else:
        source = _Text(engine, paths, given, label, clues)
    source.files = paths
    return source
