"""What a page is made of: tables and rows of pictures. blocks.html lays them out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lmduck.output.small_counts import Count
from lmduck.output.wording import spread_out

MOST_ROWS, MOST_PRINTED_ROWS = 200, 12


@dataclass(frozen=True)
class Picture:
    caption: str
    svg: Markup
    legend: dict[str, str]


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    printed: Sequence[int] | None = None  # The numbers of the rows that go on paper, if not all do.
    n_left_out: int = 0


@dataclass(frozen=True)
class Pictures:
    title: str
    pictures: list[Picture]
    printed: Sequence[int] | None = None


Block = Table | Pictures


def shortened(
    caption: str, header: list[str], runs: list[list[list[str]]], most: int, most_rows: int = MOST_ROWS
) -> Iterator[Table]:
    """runs: rows that belong together. A long table keeps some, evenly spaced, and has at most `most` rows on paper."""
    if runs := [run for run in runs if run]:
        length = max(map(len, runs))
        kept = spread_out(runs, max(most_rows // length, 2))
        on_paper = spread_out(range(len(kept)), max(most // length, 1) if most else 0)
        owners = [i for i, run in enumerate(kept) for _ in run]
        printed = [k for k, owner in enumerate(owners) if owner in on_paper][:most]
        rows = [row for run in kept for row in run]
        used = [i for i in range(len(header)) if any(row[i] for row in rows)]
        header, rows = [header[i] for i in used], [[row[i] for i in used] for row in rows]
        yield Table(caption, header, rows, printed, sum(map(len, runs)) - len(rows))


def page(template: str, context: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader("lmduck.output", ""), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.tests["count"] = lambda value: isinstance(value, Count)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment.get_template(template).render(context)
