"""Column names as people type them."""

import re
from collections import Counter
from collections.abc import Iterable

from lmduck.findings import InputError


def normalised(name: str) -> str:
    return re.sub(r"[\s.\-]+", "_", name.strip().casefold())


def find(wanted: str, names: Iterable[str]) -> str | None:
    """The column of that name, whatever its letter case and spacing."""
    matches = [name for name in names if normalised(name) == normalised(wanted)]
    if len(matches) > 1:
        raise InputError(f"Several columns could be `{wanted}`: {', '.join(matches)}. Give them different names.")
    return matches[0] if matches else None


def plain_aliases(names: list[str]) -> dict[str, str]:
    """Let SQL say `event_time` for a column headed `Event Time`, unless that could be another column too."""
    n_named = Counter(map(normalised, names))
    return {alias: name for name in names if (alias := normalised(name)) != name.casefold() and n_named[alias] == 1}


def mentioned(names: Iterable[str], sql: str) -> list[str]:
    """The columns that a piece of SQL may refer to."""
    text = normalised(sql)
    return [name for name in names if name.strip() and normalised(name) in text]
