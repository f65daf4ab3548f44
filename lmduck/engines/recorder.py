"""Engines that run nothing, and write down what they are asked to define: as one query, or as stages."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from sqlglot import exp

from lmduck.engines import dialect, layout
from lmduck.engines.base import Engine

_LONG_LIST = 10
_NO_PURPOSE = "An input, as the later steps read it."


class Recorder(Engine):
    has_data = False
    _lazy_keyword = "not materialized "

    def __init__(self, name: str) -> None:
        super().__init__("lm")
        self.name = name
        self._lists: dict[exp.Values, str] = {}

    def define(self, label: str, sql: str, **options: Any) -> str:
        name = super().define(label, sql, **options)
        if options.get("purpose") and not options.get("keep"):
            self._lazy[name] = self._lazy[name].replace("(", f"(\n-- {options['purpose']}\n", 1)
        return name

    def translate(self, sql: str, covariates: Sequence[str] = ()) -> str:
        tree = dialect.rewritten(sql, self.name, covariates)
        for values in list(tree.find_all(exp.Values)):
            if len(values.expressions) >= _LONG_LIST:
                values.replace(exp.table_(self._listed(values), alias=values.alias))
        return layout.readable(tree, self.name)

    def _listed(self, values: exp.Values) -> str:
        """A long list, such as the rules with their messages, is written out once for all the steps that read it."""
        if values not in self._lists:
            self._lists[values] = name = self.new_name(values.alias)
            listing = layout.readable(exp.select("*").from_(values.copy()), self.name)
            self._lazy[name] = f"{self._lazy_keyword}({listing})"
        return self._lists[values]

    def _keep(self, name: str, sql: str, is_small: bool, purpose: str) -> None:
        self._lazy[name] = f"materialized (\n-- {purpose or _NO_PURPOSE}\n{sql})"

    def script(self, sql: str, order: str) -> str:
        """SQL whose last statement returns the rows of `sql`. order: the positions of the columns to sort by."""
        return f"{self._settings()}{self.standalone(self.translate(sql))}\norder by {order};\n"

    def _settings(self) -> str:
        return "".join(f"set {setting};\n" for setting in dialect.SETTINGS[self.name])

    def _fetch(self, sql: str) -> NoReturn:
        raise NotImplementedError

    def close(self) -> None:
        pass


class Statements(NamedTuple):
    create: str
    drop: str


VIEW = "create or replace temporary view {name} as\n{sql};"
# A drop names the temporary schema, so it cannot reach a lasting table of the same name.
_TABLES = {
    "duckdb": Statements("create or replace temporary table {name} as\n{sql};", "drop table temp.main.{name};\n"),
    "postgres": Statements(
        "drop table if exists pg_temp.{name} cascade;\ncreate temporary table {name} as\n{sql};\nanalyze {name};",
        "drop table pg_temp.{name};\n",
    ),
}
_VIEWS = {
    "duckdb": Statements(VIEW, "drop view temp.main.{name};\n"),
    "postgres": Statements(VIEW, "drop view pg_temp.{name};\n"),
}
RESULT = "lm_result"


class StageRecorder(Recorder):
    """A kept relation becomes a temporary table. A lazy one that several statements read becomes a view."""

    _lazy_keyword = ""
    _part_keyword = "not materialized "

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._purposes: dict[str, str] = {}  # Of the tables.

    def _keep(self, name: str, sql: str, is_small: bool, purpose: str) -> None:
        self._lazy[name], self._purposes[name] = f"({sql})", purpose or _NO_PURPOSE

    def _statements(self) -> dict[str, list[str]]:
        """Each table or view that the result needs, in order, with the relations that only it reads."""
        readers: dict[str, set[str]] = defaultdict(set)
        statements: dict[str, list[str]] = {}
        for name, sql in reversed(self._lazy.items()):
            if not readers[name] and name != RESULT:
                continue
            owner = name if name in self._purposes or len(readers[name]) > 1 else min(readers[name])
            statements.setdefault(owner, [])[:0] = [name] * (owner != name)
            for read in self._names.findall(sql):
                readers[read].add(owner)
        return dict(reversed(statements.items()))

    def _query(self, name: str, parts: list[str]) -> str:
        clauses = ",\n\n".join(f"{part} as {self._part_keyword}{self._lazy[part]}" for part in parts)
        return (
            f"with {clauses}\n\nselect * from {self._lazy[name]} as stage" if parts else self._lazy[name][1:-1].lstrip()
        )

    def _form(self, name: str) -> Statements:
        return (_TABLES if name in self._purposes else _VIEWS)[self.name]

    def _frame(self) -> Statements:
        """What comes before the first stage, and after the last is dropped."""
        return Statements("", "")

    def script(self, sql: str, order: str) -> str:
        self._keep(RESULT, self.translate(sql), True, "The result: estimates with intervals, or the problem.")
        statements = self._statements()
        tables = [name for name in statements if name in self._purposes]
        created, dropped = self._frame()
        for name, parts in statements.items():
            if name in tables:
                comment = f"Stage {tables.index(name) + 1} of {len(tables)}. {self._purposes[name]}"
            else:
                comment = "A view that several stages read. It stores nothing."
            create, drop = self._form(name)
            created += f"\n-- {comment}\n{create.format(name=name, sql=self._query(name, parts))}\n"
            dropped = drop.format(name=name) * (name != RESULT) + dropped
        return (
            f"{self._settings()}{created}\n-- Leave no patient rows behind. Only the result remains.\n{dropped}\n"
            f"select * from {RESULT} order by {order};\n"
        )
