"""The verdicts of monitoring and of criteria, in a line each."""

import pyarrow as pa

from lmduck.output.places import Row
from lmduck.tables import ALL_COUNTS

_MOST_LINES = 20


def _series(row: Row) -> str:
    keys = [f"{key} {row[key]:g}" for key in ("threshold", "landmark", "horizon") if row[key] is not None]
    keys += [f"{row['group']} = {row['level']}"] * (row["group"] != "all")
    return f"{row['metric']} of {row['model']} ({', '.join([row['target'], *keys])})"


def alarm(row: Row) -> str:
    """For a row of `criteria` or of `monitor`."""
    if "period" not in row:
        value = format(row["estimate"], ",.0f" if row["metric"] in ALL_COUNTS else ".3g")
        return f"{_series(row)} does not meet its criterion, at {value}"
    return f"{_series(row)} has changed in {row['period']}, from {row['baseline']:.3g} to {row['estimate']:.3g}"


def overview(monitor: pa.Table) -> str:
    rows, changed = monitor.to_pylist(), dict[str, list[str]]()
    for row in rows:
        if row["verdict"] == "changed":
            changed.setdefault(_series(row), []).append(row["period"])
    periods, verdicts = sorted({row["period"] for row in rows}), [row["verdict"] for row in rows]
    counts = ", ".join(f"{verdicts.count(verdict):,} {verdict}" for verdict in ("changed", "stable", "too few"))
    lines = [f"Monitoring, {periods[0]} to {periods[-1]}: {counts}. See `monitor`."]
    lines += [f"Changed in {', '.join(own)}: {series}" for series, own in list(changed.items())[:_MOST_LINES]]
    if pending := [row["period"] for row in rows if row["outcomes"] == "incomplete"]:
        lines.append(f"From {min(pending)} on, outcomes are not all in, and only what shows at once is judged.")
    return "\n".join(lines)
