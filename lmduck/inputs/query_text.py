"""What the text of a user's SQL holds: one statement, and the names of files."""

import glob
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from lmduck.findings import InputError
from lmduck.inputs.formats import DATA_FILE

if TYPE_CHECKING:
    from sqlglot.tokens import Token

# What a string stands for in each part of a query. A condition, after `on`, ends at the next comma.
_Part = Literal["tables", "reader", "condition", "values"]
_PART_AFTER: dict[str, _Part] = {
    **dict.fromkeys(("FROM", "JOIN", "PIVOT", "UNPIVOT"), "tables"),
    **dict.fromkeys(("SELECT", "VALUES", "WHERE", "GROUP_BY", "HAVING", "QUALIFY", "ORDER_BY"), "values"),
    "ON": "condition",
}
_READER = re.compile(r"read_\w+|\w+_scan|glob", re.I)
_BARE_NAME = re.compile(r"[\w.]+")


class NamedFile(NamedTuple):
    name: str
    has_reader: bool  # Whether it is passed to one of DuckDB's own functions, such as read_csv.


def one_statement(sql: str, key: str) -> str:
    """A second statement could write to the source."""
    sql = sql.strip().rstrip(";")
    if ";" in sql and any(token.token_type.name == "SEMICOLON" for token in _tokens(sql, key)):
        raise InputError(f"`{key}` must be a single piece of SQL, without a semicolon.")
    return sql


def with_files_replaced(query: str, key: str, folder: Path, replacement: Callable[[NamedFile], str]) -> str:
    """Put other SQL in place of each file that is read as a table. Text that only looks like a file's name stays."""
    if not DATA_FILE.search(query):
        return query
    pieces, done = [], 0
    for start, stop, file in _named_files(query, key, folder):
        pieces += [query[done:start], replacement(file)]
        done = stop
    return "".join([*pieces, query[done:]])


def _tokens(sql: str, key: str) -> "list[Token]":
    import sqlglot

    try:
        return sqlglot.tokenize(sql, "duckdb")
    except sqlglot.errors.TokenError:
        raise InputError(f"`{key}` has a quote or a comment that is not closed.") from None


def _named_files(query: str, key: str, folder: Path) -> Iterator[tuple[int, int, NamedFile]]:
    parts: list[_Part] = ["tables"]  # One for each bracket that is open.
    tokens = _tokens(query, key)
    for before, token in zip(tokens[:1] + tokens, tokens, strict=False):
        kind, kind_before, part = token.token_type.name, before.token_type.name, parts[-1]
        if kind in ("L_PAREN", "L_BRACKET", "L_BRACE"):
            is_reader = part == "tables" and _READER.fullmatch(before.text)
            parts.append("reader" if is_reader else "values" if part == "condition" else part)
        elif kind in ("R_PAREN", "R_BRACKET", "R_BRACE"):
            parts = parts[:-1] or parts
        elif kind == "COMMA" and part == "condition":
            parts[-1] = "tables"
        elif kind in _PART_AFTER:
            # Not in `t.values`, nor in `is distinct from`.
            parts[-1] = part if kind_before in ("DOT", "DISTINCT") else _PART_AFTER[kind]
        elif kind.endswith("STRING"):
            if part in ("tables", "reader") and DATA_FILE.fullmatch(token.text):
                yield token.start, token.end + 1, NamedFile(token.text, part == "reader")
        elif part == "tables" and kind_before in ("FROM", "JOIN", "COMMA", "PIVOT", "UNPIVOT"):
            # DuckDB also takes "f.csv" and f.csv for a file, if there is one.
            bare = _BARE_NAME.match(query, token.start)
            name, stop = (bare[0], bare.end()) if bare else (token.text, token.end + 1)
            if DATA_FILE.fullmatch(name) and glob.glob(name, root_dir=folder, recursive=True):
                yield token.start, stop, NamedFile(name, False)
