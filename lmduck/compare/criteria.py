"""Verdicts on prespecified criteria, from the intervals of the whole cohort or of subgroups."""

from math import inf, isclose
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lmduck.catalogue import METRICS
from lmduck.compare.widening import widened
from lmduck.protocol import Criterion
from lmduck.tables import ALL_COUNTS, SCHEMAS

UNDECIDED = "insufficient evidence"


def _verdict(row: dict[str, Any], lower: float | None, upper: float | None) -> str:
    if row["metric"] in ALL_COUNTS:
        lower = upper = row["estimate"]
    if lower is None or upper is None:
        return UNDECIDED
    if row["metric"] in METRICS and METRICS[row["metric"]].family == "smooth":
        lower = 0  # Noise alone takes a curve off the diagonal, so the lower limit is too high.
    low, high = -inf if row["min"] is None else row["min"], inf if row["max"] is None else row["max"]
    return "met" if low <= lower and upper <= high else "not met" if upper < low or high < lower else UNDECIDED


def _overall(rows: list[dict[str, Any]], level: float) -> str:
    """To meet all of them needs no allowance for their number. To fail any one of them does."""
    if all(row["verdict"] == "met" for row in rows):
        return "met"
    for row in (row for row in rows if row["verdict"] == "not met"):
        # A count has no interval to widen.
        if row["lower"] is None or _verdict(row, *widened(row, level, len(rows))) == "not met":
            return "not met"
    return UNDECIDED


def _concerns(criterion: Criterion, row: dict[str, Any]) -> bool:
    numbers = ((getattr(criterion, key), row[key]) for key in ("landmark", "horizon", "threshold"))
    return (
        row["metric"] == criterion.metric
        and row["group"] == (criterion.group or "all")
        and criterion.level in (None, "each", row["level"])
        and criterion.model in (None, row["model"])
        and all(wanted is None or (found is not None and isclose(wanted, found)) for wanted, found in numbers)
    )


def judge(criteria: list[Criterion], metrics: pa.Table, level: float) -> pa.Table:
    """Met if the whole interval is within bounds, not met if all of it is outside. `overall` is for each model."""
    groups = [criterion.group or "all" for criterion in criteria]
    named = metrics.filter(pc.field("group").isin(groups)).to_pylist() if criteria else []
    rows = []
    for criterion in criteria:
        found = [row | {"min": criterion.min, "max": criterion.max} for row in named if _concerns(criterion, row)]
        judged = [row | {"verdict": _verdict(row, row["lower"], row["upper"])} for row in found]
        # A criterion that no estimate speaks to must not vanish.
        rows += judged or [vars(criterion) | {"verdict": UNDECIDED}]
    overall = {
        model: _overall([row for row in rows if row["model"] in (model, None)], level)
        for model in {row["model"] for row in rows}
    }
    return pa.Table.from_pylist([row | {"overall": overall[row["model"]]} for row in rows], SCHEMAS["criteria"])
