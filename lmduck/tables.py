"""The columns of each result table, and ways to build one. They are described in docs/results.md."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from lmduck.catalogue import COUNTS, METRICS
from lmduck.findings import Finding
from lmduck.numeric.arrays import Floats, Ints

NEW_CENTRE = "(new centre)"  # The `level` of a verdict on the range to expect at a centre not yet seen.
MISSING_LEVEL = "(missing)"  # As lm_level gives it.
# Each a `characteristic` in `cohort`.
ALL_SUBJECTS, FOLLOW_UP, ENTRY_MONTH = "(subjects)", "(follow-up)", "(month of origin)"
# Each a `metric` that is a fact about the data, and has no interval.
ALL_COUNTS = (*COUNTS, *(name for name, metric in METRICS.items() if metric.family == "count"))

_KEYS = "target landmark horizon model group level"
_ESTIMATE = "metric threshold estimate se lower upper note"
_COLUMNS = {
    "metrics": f"{_KEYS} {_ESTIMATE}",
    "contrasts": f"{_KEYS} {_ESTIMATE} reference p_value reference_threshold",
    "landmark_differences": f"{_KEYS} {_ESTIMATE} reference_landmark p_value",
    "subgroup_differences": f"{_KEYS} {_ESTIMATE} reference_level p_value ratio ratio_lower ratio_upper",
    "monitor": f"{_KEYS} period metric threshold estimate lower upper baseline difference p_value verdict "
    "difference_lower difference_upper margin outcomes note",
    "bands": f"{_KEYS} metric threshold estimate lower upper reference",
    "flow": f"{_KEYS} status n n_target n_competing n_event_free n_censored",
    "checks": f"{_KEYS} severity rule input column count example message",
    "diagnostics": f"{_KEYS} diagnostic variable time value",
    "sensitivity": f"{_KEYS} method metric estimate",
    "calibration": f"{_KEYS} risk_group lowest_risk highest_risk n n_target n_censored predicted observed lower upper",
    "curves": f"{_KEYS} curve threshold x y lower upper",
    "heterogeneity": f"{_KEYS} metric n_centres estimate lower upper tau prediction_lower prediction_upper "
    "threshold n_left_out note",
    "cohort": f"{_KEYS} characteristic category n n_people lower_quartile median upper_quartile",
    "replicates": f"{_KEYS} metric threshold replicate estimate",
    "criteria": f"{_KEYS} metric threshold estimate lower upper min max verdict overall",
}
_TEXT = (
    "target model group level metric note reference reference_level status severity rule input column example message "
    "characteristic category diagnostic variable method curve verdict overall period outcomes"
)
_WHOLE = "n n_people n_target n_competing n_event_free n_censored count risk_group replicate n_centres n_left_out"
_TYPES = dict.fromkeys(_TEXT.split(), pa.string()) | dict.fromkeys(_WHOLE.split(), pa.int64())

SCHEMAS = {
    table: pa.schema((name, _TYPES.get(name, pa.float64())) for name in columns.split())
    for table, columns in _COLUMNS.items()
}


def _array(values: Any, kind: pa.DataType) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.cast(kind)
    # from_pandas turns NaN into null.
    return pa.array(values, kind, from_pandas=True)


def from_blocks(table: str, keys: list[dict[str, Any]], block: Ints, columns: dict[str, Any]) -> pa.Table:
    """Row i has its own values from `columns`, and the rest from keys[block[i]]."""
    schema, positions = SCHEMAS[table], pa.array(block, pa.int64())
    arrays = [
        _array(columns[name], kind)
        if name in columns
        else _array([row.get(name) for row in keys], kind).take(positions)
        for name, kind in zip(schema.names, schema.types, strict=True)
    ]
    return pa.table(arrays, schema)


def from_rows(table: str, rows: list[dict[str, Any]]) -> pa.Table:
    return from_blocks(table, rows, np.arange(len(rows)), {})


def joined(table: str, parts: list[pa.Table]) -> pa.Table:
    return pa.concat_tables([SCHEMAS[table].empty_table(), *parts]).combine_chunks()


def checks_table(findings: list[Finding]) -> pa.Table:
    return from_rows("checks", [vars(finding) | {"message": finding.message} for finding in findings])


@dataclass
class TableParts:
    """The result tables while they are gathered, each as a list of parts to be joined."""

    tables: dict[str, list[pa.Table]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    replicates: list[tuple[pa.Table, Floats]] = field(default_factory=list)  # Keys, and a row of values each.

    def add(self, name: str, *parts: pa.Table) -> None:
        self.tables.setdefault(name, []).extend(parts)

    def absorb(self, other: "TableParts") -> None:
        for name, parts in other.tables.items():
            self.add(name, *parts)
        self.findings += other.findings
        self.replicates += other.replicates
