"""Sets out a printed query for the people who must review it. Its meaning does not change."""

from collections import deque
from functools import reduce

from sqlglot import Dialect, exp

from lmduck.engines.dialect import written

_WIDTH = 120
_CLOSERS = (")", "]", "END")


def readable(tree: exp.Expr, dialect: str) -> str:
    keywords = Dialect.get_or_raise(dialect).tokenizer_class.KEYWORDS
    for name in tree.find_all(exp.Identifier):
        name.set("quoted", name.quoted or name.name.upper() in keywords)
    for alias in list(tree.find_all(exp.Alias)):
        if isinstance(alias.this, exp.Column) and alias.this.name == alias.alias:
            alias.replace(alias.this)
    # A line break within the user's own text is part of that text.
    can_fold = not any("\n" in node.name for node in tree.walk())
    sql = written(tree, dialect)
    return "\n".join(_folded(deque(sql.split("\n")))) if can_fold else sql


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _joined(first: str, second: str) -> str:
    is_tight = first.endswith(("(", "[")) or second.lstrip().startswith((")", "]"))
    return first + " " * (not is_tight) + second.lstrip()


def _folded(lines: deque[str]) -> list[str]:
    """sqlglot gives every item and bracket a line of its own. Here they share one, as far as they fit."""
    folded: list[str] = []
    can_extend = False
    while lines:
        line, inner = lines.popleft(), deque[str]()
        while lines and _indent(lines[0]) > _indent(line):
            inner.append(lines.popleft())
        if inner:
            block = [line, *_folded(inner)]
            closer = [lines.popleft()] if lines and lines[0].lstrip().startswith(_CLOSERS) else []
            whole = reduce(_joined, block + closer)
            lines.extendleft([whole] if len(whole) <= _WIDTH else closer)
            if len(whole) > _WIDTH:
                folded, can_extend = folded + block, False
            continue
        goes_on = can_extend and (folded[-1].endswith(",") or line.lstrip().startswith(("THEN ", "FROM ")))
        if goes_on and len(_joined(folded[-1], line)) <= _WIDTH:
            line = _joined(folded.pop(), line)
        folded.append(line)
        can_extend = not line.lstrip().startswith(_CLOSERS)
    return folded
