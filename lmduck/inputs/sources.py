"""Opens whatever the user gave for an input, and loads just the columns that a run needs.

Nothing is lost here. A value of a column in use is typed or refused, and a row is read, counted or refused.
"""

import glob
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import pyarrow as pa

from lmduck.engines.base import Engine
from lmduck.engines.connecting import ibis_backend, sees_same_tables
from lmduck.engines.duck import DuckEngine
from lmduck.engines.macros import literal, quoted
from lmduck.engines.table_names import table_sql
from lmduck.findings import Finding, InputError
from lmduck.inputs import columnar, formats
from lmduck.inputs.columnar import TypedFile
from lmduck.inputs.columns import Kind, Role
from lmduck.inputs.delimited import open_csv
from lmduck.inputs.folders import DataFile, list_files
from lmduck.inputs.frames import Frame
from lmduck.inputs.names import find, normalised
from lmduck.inputs.parquet import open_feather, open_parquet
from lmduck.inputs.spelling import Speller
from lmduck.inputs.spreadsheets import open_sheet
from lmduck.inputs.statistical import open_statistical
from lmduck.inputs.tabular import TextFile
from lmduck.protocol import Input

Part = TypeVar("Part", TextFile, TypedFile)


class Source(ABC):
    names: list[str]
    kinds: dict[str, Kind] | None = None  # Stated only for a table that is not at hand.
    schema: pa.Schema | None = None  # Of what `load` gave, if that is known without a query.

    def __init__(self) -> None:
        self.files: list[DataFile] = []
        self.findings: list[Finding] = []
        self.partly_dates: set[str] = set()  # Timestamp columns in which some values gave only a date.
        self.data: pa.Table | None = None  # What was loaded from memory.
        self.checksum: int | None = None  # Of rows that were pulled, in any order.

    def filter_at_source(self, predicate: str) -> int | None:
        """Apply `where` before loading, and count the rows left out. None if it must be applied afterwards."""
        return None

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


class _InMemory(Source):
    def __init__(self, engine: DuckEngine, frame: Frame, label: str) -> None:
        super().__init__()
        self._engine, self._frame, self._label, self.names = engine, frame, label, frame.names

    def load(self, roles: dict[str, Role]) -> str:
        self.data = data = columnar.in_microseconds(self._frame.read(list(roles)))
        columnar.refuse_float16(data, self._label)
        columns = {name: columnar.in_plain_type(quoted(name), data[name].type, role) for name, role in roles.items()}
        return self._engine.define("frame", _select(columns, self._engine.register("frame", data)))


class _Files(Source, Generic[Part]):
    """One or more files as one table. It has every column of any of them, but only one that all have can be used."""

    def __init__(self, engine: DuckEngine, parts: list[Part], given: Input, label: str) -> None:
        super().__init__()
        self._engine, self._given, self._label = engine, given, label
        self._parts: list[Part] = parts
        self.files, self.names = [part.file for part in parts], []
        for names in dict.fromkeys(tuple(each) for part in parts for each in (part.names, part.file.partitions)):
            known = set(map(normalised, self.names))
            self.names += [name for name in names if name and normalised(name) not in known]

    def _headers(self, part: Part, roles: dict[str, Role]) -> dict[str, str]:
        """What one file calls each column. Its own column comes before a partition of that name."""
        headers = {}
        for name in roles:
            header = name if part.names.count(name) == 1 else find(name, part.names) or find(name, part.file.partitions)
            if header is None:
                raise InputError(
                    f"{part.file.path} has no column `{name}`, unlike other files of `{self._label}`. "
                    "Give every file that column, empty if nothing is known."
                )
            headers[name] = header
        return headers

    def _spelled(self, relation: str, roles: dict[str, Role], given: Input, delimiter: str | None) -> dict[str, str]:
        """SQL that types these columns of text."""
        if not roles:
            return {}
        speller = Speller(self._engine, relation, given, self._label, delimiter)
        columns = speller.read(roles)
        self.findings += speller.findings
        self.partly_dates = {name for name, column in columns.items() if column.kind == "mixed"}
        return {name: column.sql for name, column in columns.items()}


class _TextFiles(_Files[TextFile]):
    def load(self, roles: dict[str, Role]) -> str:
        engine, given = self._engine, self._given
        headers = [self._headers(part, roles) for part in self._parts]
        durations: set[str] = set()
        for part, found in zip(self._parts, headers, strict=True):
            for name, header in found.items():
                is_measure = roles[name] in ("number", "time")
                if problem := part.damage.get(header) or (None if is_measure else part.rounded.get(header)):
                    raise InputError(f"The column `{header}` of {part.file.path.name} {problem}")
            durations |= {name for name, header in found.items() if header in part.durations}
        if n_title_rows := sum(part.n_title_rows for part in self._parts):
            problem = "has rows above its header, which are left out"
            self.findings.append(Finding("note", "title_rows", problem, "", self._label, None, n_title_rows))

        has_sheets = any(part.delimiter is None for part in self._parts)
        flags = {name: engine.new_name("is_number") for name in roles if has_sheets}
        text = stored = self._as_text(roles, headers, flags)
        columns = {name: self._as_duration(text, name) for name in durations}
        unread = {name: role for name, role in roles.items() if name not in durations}
        if has_sheets and unread:
            text = self._with_decimal_points(text, unread, flags)
            given = given.model_copy(update={"decimal": "."})
        columns |= self._spelled(text, unread, given, self._parts[0].delimiter)
        typed = engine.define("typed", _select({name: columns[name] for name in roles}, text), keep=True)
        engine.release(stored)
        return typed

    def _as_text(self, roles: dict[str, Role], headers: list[dict[str, str]], flags: dict[str, str]) -> str:
        # The name of a measurement may well be NA, for sodium.
        verbatim = [name for name in roles if self._label == "measurements" and roles[name] == "label"]
        failures: list[InputError] = []

        def batches() -> Iterator[pa.RecordBatch]:
            # An error raised inside DuckDB's scan would come back without its type.
            try:
                for part, found in zip(self._parts, headers, strict=True):
                    yield from part.batches(found, verbatim, flags)
            except InputError as error:
                failures.append(error)

        schema = pa.schema(dict.fromkeys(roles, pa.string()) | dict.fromkeys(flags.values(), pa.bool_()))
        stream = self._engine.register("stream", pa.RecordBatchReader.from_batches(schema, batches()))
        text = self._engine.define("text", f"select * from {stream}", keep=True)
        if failures:
            raise failures[0]
        return text

    def _with_decimal_points(self, text: str, roles: dict[str, Role], flags: dict[str, str]) -> str:
        """Respell numbers that were typed as text. Cells stored as numbers neither follow nor prove their spelling."""
        typed_in = {name: f"case when not {flag} then {quoted(name)} end" for name, flag in flags.items()}
        # A workbook, like a file with semicolons, may come from a country that writes 1.200 for 1200.
        speller = Speller(
            self._engine, self._engine.define("cells", _select(typed_in, text)), self._given, self._label, ";"
        )
        columns = {name: quoted(name) for name in flags}
        for name, column in speller.read(roles).items():
            if column.kind == "float":
                self.findings += [finding for finding in speller.findings if finding.column == name]
                is_plain = f"{flags[name]} or try_cast({quoted(name)} as double) = {column.sql}"
                columns[name] = f"case when {is_plain} then {quoted(name)} else cast({column.sql} as varchar) end"
        return self._engine.define("pointed", _select(columns, text))

    def _as_duration(self, text: str, name: str) -> str:
        ticks = f"try_cast(regexp_extract({quoted(name)}, '^(-?\\d+) microseconds$', 1) as bigint)"
        if other := self._engine.value(f"select min({quoted(name)}) from {text} where {ticks} is null"):
            raise InputError(
                f"{self._label}.{name} has durations beside other values, such as {other!r}. "
                "Give all its cells one format."
            )
        return f"to_microseconds({ticks})"


class _TypedFiles(_Files[TypedFile]):
    def load(self, roles: dict[str, Role]) -> str:
        # Parquet files that hold the columns alike share one scan.
        groups: dict[Any, list[TypedFile]] = defaultdict(list)
        for number, part in enumerate(self._parts):
            headers = self._headers(part, roles).values()
            layout = tuple((header, part.types.get(header), part.ranges.get(header)) for header in headers)
            groups[number if part.read else layout].append(part)
        scans = [self._scan(parts, roles) for parts in groups.values()]

        unread: dict[str, Role] = {}
        for name, role in roles.items():
            types = {scan.types[name]: scan.file for scan in scans}
            is_partition = any(name in scan.partitions for scan in scans)
            if columnar.need_respelling(types, role, f"{self._label}.{name}") or is_partition:
                unread[name] = role
        selects = []
        for scan in scans:
            columns = {}
            for name, sql in scan.columns.items():
                sql = columnar.in_plain_type(sql, scan.types[name], roles[name])
                columns[name] = columnar.as_text(sql, scan.types[name], self._given.decimal) if name in unread else sql
            selects.append(_select(columns, scan.relation))
        relation = self._engine.define(self._label, " union all ".join(selects))
        if not unread:
            if len(scans) == 1 and columnar.READ_AS_STORED.issuperset(scans[0].types.values()):
                self.schema = pa.schema(scans[0].types)
            return relation
        columns = {name: quoted(name) for name in roles} | self._spelled(relation, unread, self._given, None)
        return self._engine.define("typed", _select(columns, relation))

    def _scan(self, parts: list[TypedFile], roles: dict[str, Role]) -> columnar.Scan:
        first = parts[0]
        headers = self._headers(first, roles)
        if first.read:
            table = first.read([header for header in headers.values() if header in first.names] or first.names[:1])
            columnar.refuse_float16(table, self._label)
            scan = columnar.Scan(first.file, self._engine.register("file", columnar.in_microseconds(table)))
            types = dict(zip(table.column_names, table.schema.types, strict=True))
        else:
            paths = literal([glob.escape(str(part.file.path)) for part in parts])
            # DuckDB would take partitions from every folder of the path, even over a file's own column.
            scan = columnar.Scan(first.file, f"read_parquet({paths}, union_by_name = true, hive_partitioning = false)")
            types = first.types
        for name, header in headers.items():
            if header not in first.names:
                values = f"cast({literal([part.file.partitions[header] for part in parts])} as varchar[])"
                index = _virtual("file_index", parts) if len(parts) > 1 else "0"
                sql = f"({values})[cast({index} as bigint) + 1]"
                scan.partitions.add(name)
            elif (span := first.ranges.get(header)) is not None:
                sql = f"({span.start} + {span.step} * {_virtual('file_row_number', parts)})"
            else:
                sql = quoted(header) if first.read else columnar.from_ticks(quoted(header), types[header])
            scan.columns[name], scan.types[name] = sql, types.get(header, pa.string())
        return scan


def _virtual(name: str, parts: list[TypedFile]) -> str:
    """A column that DuckDB adds to a scan, unless a file has one of that name."""
    for part in parts:
        if name in map(str.lower, part.names):
            raise InputError(f"{part.file.path.name} has a column `{name}`, a name that DuckDB needs here. Rename it.")
    return name


def _select(columns: dict[str, str], relation: str) -> str:
    return f"select {', '.join(f'{sql} as {quoted(name)}' for name, sql in columns.items())} from {relation}"


def names_a_table(source: Any) -> bool:
    """Rather than a file."""
    return isinstance(source, str) and ('"' in source or not (formats.DATA_FILE.fullmatch(source) or "/" in source))


def table_on(engine: Engine, name: str, label: str) -> str:
    return engine.define(label, f"select * from {table_sql(name, getattr(engine, 'dialect', 'duckdb'))}")


def open_source(engine: Engine, given: Input, label: str, clues: str, has_tables: bool) -> Source:
    """clues: text in which the expected column names occur. has_tables: a name may be a table's."""
    source = given.source
    if has_tables and names_a_table(source):
        return Relation(engine, table_on(engine, source, label))
    if not engine.is_local:
        backend = ibis_backend(source)
        if backend is None or not sees_same_tables(backend, getattr(engine, "backend", None)):
            raise InputError(
                f"`{label}` is not in {engine.name}, where the run takes place. "
                "Every input must be a table name, a query or an Ibis table on that connection. "
                "To mix sources, set `pull = true`."
            )
        return Relation(engine, engine.define(label, backend.compile(source), native=True))
    if isinstance(source, str | Path | list | tuple):
        return open_files(engine.local(), source if isinstance(source, list | tuple) else [source], given, label, clues)
    return _InMemory(engine.local(), Frame(source, label), label)


def open_files(engine: DuckEngine, patterns: Sequence[str | Path], given: Input, label: str, clues: str) -> Source:
    listing = list_files(patterns, given.folder)
    parts = [_open_file(file, given, clues) for file in listing.files]
    texts = [part for part in parts if isinstance(part, TextFile)]
    typed = [part for part in parts if isinstance(part, TypedFile)]
    if texts and typed:
        raise InputError(
            f"`{label}` mixes formats, in {texts[0].file.path.name} and {typed[0].file.path.name}. Save them alike."
        )
    source = _TextFiles(engine, texts, given, label) if texts else _TypedFiles(engine, typed, given, label)
    if listing.skipped:
        problem = "has hidden, temporary or other files, which are left out"
        example = f"{len(listing.skipped):,} in all, the first being {listing.skipped[0]}"
        source.findings.append(Finding("note", "skipped_files", problem, "", label, example=example))
    return source


def _open_file(file: DataFile, given: Input, clues: str) -> TextFile | TypedFile:
    formats.refuse_unread_format(file.path)
    suffix = formats.suffix(file.path)
    if suffix in formats.PARQUET:
        return open_parquet(file)
    if suffix in formats.FEATHER:
        return open_feather(file)
    if suffix in formats.STATISTICAL:
        return open_statistical(file, given)
    return (open_sheet if suffix in formats.SPREADSHEETS else open_csv)(file, given, clues)
