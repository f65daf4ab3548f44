"""The functions that users call."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lmduck.engines import macros
from lmduck.findings import DataWarning, Finding, InputError, grouped_warnings
from lmduck.output import text
from lmduck.protocol import Censoring, Uncertainty
from lmduck.protocol_reader import load
from lmduck.result import Result
from lmduck.run.flow import checked_flow, flow_table
from lmduck.run.rows import landmark_rows, stories
from lmduck.run.validation import run
from lmduck.tables import checks_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from lmduck.combination import Combination

__all__ = ["Audit", "Result", "check", "combine", "explain", "landmark_table", "plot_subject", "sql_script", "validate"]

ProtocolLike = str | os.PathLike[str] | Mapping[str, Any] | None


def _warn(findings: list[Finding]) -> None:
    for kind in grouped_warnings(findings):
        warnings.warn(text.warning(kind), DataWarning, stacklevel=3)


def validate(protocol: ProtocolLike = None, **keys: Any) -> Result:
    """Validate landmark predictions against what happened.

    `protocol` is the path of a TOML file. Keywords are its keys, and override it; see docs/protocol.md.

    >>> validate(followup=df, predictions="risks.parquet", target={"event": 1}, by=["sex"])

    Raises
    ------
    InputError
        If the protocol or the data cannot give a trustworthy result. It lists every fault found.
    """
    result = Result(run(load(protocol, keys)))
    _warn(result.findings)
    return result


def combine(*folders: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> "Combination":
    """Pool centres from the folders that they saved, given one by one or in a list; see docs/centres.md.

    Raises
    ------
    InputError
        If the results answer different questions. It names every difference.
    """
    from lmduck.combination import Combination
    from lmduck.saved import open_results

    listed = ([each] if isinstance(each, str | os.PathLike) else each for each in folders)
    combination = Combination(open_results([Path(folder) for each in listed for folder in each]))
    for warning in combination.warnings:
        warnings.warn(warning, DataWarning, stacklevel=2)
    return combination


@dataclass(frozen=True, repr=False)
class Audit:
    """Every data problem and, if none is an error, the flow."""

    checks: pa.Table
    flow: pa.Table

    @property
    def ok(self) -> bool:
        return "error" not in self.checks["severity"].to_pylist()

    def __repr__(self) -> str:
        return text.as_text(text.audit(self.checks, self.flow))

    def _repr_html_(self) -> str:
        return text.as_html(text.audit(self.checks, self.flow))


def check(protocol: ProtocolLike = None, **keys: Any) -> Audit:
    """Audit the inputs without computing any performance figure. Data faults are returned, not raised."""
    loaded, flow = load(protocol, keys), flow_table([])
    findings: list[Finding] = []
    try:
        flow = checked_flow(loaded, findings)
    except InputError as error:
        findings += [finding for finding in error.findings if finding not in findings]
    return Audit(checks_table(findings), flow)


def explain(protocol: ProtocolLike = None, *, subject: str | int, **keys: Any) -> pa.Table:
    """One subject's rows of `Result.rows()`: why in or out, which score, which outcome, which weight."""
    return pa.concat_tables(story.rows for story in stories(load(protocol, keys), str(subject).strip()))


def plot_subject(protocol: ProtocolLike = None, *, subject: str | int, **keys: Any) -> "Figure":
    """One subject's scores, thresholds, alerts, moves and outcome over time. Patient-level data."""
    from lmduck.output.story import draw

    loaded = load(protocol, keys)
    return draw(loaded, stories(loaded, str(subject).strip()))


def landmark_table(protocol: ProtocolLike = None, **keys: Any) -> pa.Table:
    """One row per eligible subject, landmark and horizon, holding only what was known at the landmark.

    `outcome` and `time` say what happened next. Needs `landmarks` and `horizons`; predictions are not read.
    """
    unread: dict[str, Any] = {
        "predictions": None,
        "scores": None,
        "by": [],
        "monitor": None,
        "alerts": None,
        "censoring": Censoring(),
        "uncertainty": Uncertainty(),
    }
    loaded = load(protocol, keys).model_copy(update=unread)
    findings: list[Finding] = []
    rows = landmark_rows(loaded, findings)
    _warn(findings)
    return rows


def sql_script(
    protocol: ProtocolLike = None,
    *,
    dialect: str | None = None,
    stages: bool = False,
    persistent: bool = False,
    **keys: Any,
) -> str:
    """All macros as one script or, given a protocol, its query for 'duckdb', 'postgres' or 'spark'.

    stages: write the query as commented stages, each a temporary table.
    persistent: write macros that are stored in the database.
    """
    if protocol is None and not keys:
        if dialect not in (None, "duckdb"):
            raise InputError(f"Macros exist only in DuckDB. Give a protocol to get its query for {dialect}.")
        if stages:
            raise InputError("`stages` needs a protocol, whose query it lays out.")
        return macros.script(persistent=persistent)
    if persistent:
        raise InputError("`persistent` stores the macros, and a protocol's query uses none. Give one or the other.")
    from lmduck.handover import standalone_query

    return standalone_query(load(protocol, keys), dialect or "duckdb", stages)
