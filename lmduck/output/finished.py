"""All that text, plots and the report may know of a run."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from lmduck.findings import Finding
from lmduck.protocol import Protocol


@dataclass(frozen=True)
class FinishedTables:
    protocol: Protocol
    # By name, as in lmduck/tables.py. `merged_calibration` is `calibration` with small risk groups merged.
    tables: Mapping[str, pa.Table]
    findings: tuple[Finding, ...]
    statuses: tuple[str, ...]  # Of the flow, in its order.
    absorbing: tuple[str, ...]
    intervals_cover: str | None
