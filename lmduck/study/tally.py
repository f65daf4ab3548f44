"""Codes a cohort, finishes its checks, and counts its flow."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lmduck import limits
from lmduck.findings import InputError
from lmduck.study import row_keys
from lmduck.study.chain import Chain
from lmduck.study.checks import Faults
from lmduck.study.coded import CodedRows
from lmduck.study.cohort import Cohort
from lmduck.study.opening import PREDICTION_CHECKS

_ROW_CHECK = "lm_rows"


class Flow(NamedTuple):
    statuses: list[dict[str, Any]]  # From lm_flow.
    counts: list[dict[str, Any]]  # From lm_counts.


class Tally:
    def __init__(self, cohort: Cohort, n_cohorts: int) -> None:
        if not (cohort.protocol.predictions or cohort.protocol.scores):
            raise InputError("The protocol needs `predictions` or `scores`.")
        self.cohort, chain, checks = cohort, cohort.chain, cohort.checks
        checks.start(chain, "lm_row_findings", postponing=[_ROW_CHECK])
        if cohort.protocol.uncertainty.strata:
            checks.settle()  # A unit in two strata would have its rows twice.
        self._totals = "lm_whole_totals" if cohort.protocol.is_pooled else "lm_census_tally"
        chain.engine.later(partial(chain.__getitem__, self._totals))
        self.rows = CodedRows(cohort, n_cohorts)
        self.coded_counts = counts = self.rows.counts()
        cell, status, outcome, is_faulty = row_keys.decoded(counts["row_key"].to_numpy().astype(np.int32))
        n_alike = counts["n_alike"].to_numpy()
        # The number evaluable in each cell.
        self.sizes = (
            np.bincount(cell, n_alike * (status == row_keys.evaluable()), len(cohort.cells)).astype(int).tolist()
        )

        # Each row carries the checks' own verdict on it. If every prediction became a row, they have nothing to add.
        all_are_known = len(cohort.models) == 1 and n_alike.sum() == cohort.n_risk_rows
        all_are_known &= not cohort.protocol.is_pooled
        needless = [] if is_faulty.any() else [_ROW_CHECK]
        if needless and all_are_known and cohort.uses_every_risk and not self.rows.may_repeat():
            needless += PREDICTION_CHECKS
        checks.resume((cohort.target.from_state, cohort.target.to_states), needless)
        checks.settle()

        position = np.array(cohort.positions)[cell]
        is_eligible = np.isin(status, [code for code, (_, is_in) in row_keys.statuses().items() if is_in])
        coded = {"position": position, "through": position, "status": status, "n_alike": n_alike}
        coded |= {
            "outcome": pa.array(outcome, mask=~is_eligible),
            "level_0": pa.repeat("all", len(cell)),
        }
        coded |= {name: counts[name] for name in counts.column_names if name not in ("row_key", "n_alike")}
        local = self._on_local_engine(pa.table(coded), all_are_known)
        # Estimating a cell does not need the flow, so it is worked out meanwhile.
        self._flow = local.engine.later(partial(self._counted, local))
        checks.start(local, "lm_flow_findings")
        checks.start_query(local, partial(self._cell_warnings, local))
        self.levels = {"all": ["all"]} | (self._levels() if len(cohort.groupings) > 1 else {})

    def _on_local_engine(self, coded: pa.Table, all_are_known: bool) -> Chain:
        """The rest of the chain reads only counts."""
        # If no score met a subject, the checks must know whether any was in time.
        chain = self.cohort.chain if len(coded) else self.cohort.chain.given(has_one_model=False)
        strangers = "lm_scores_strangers" if all_are_known else "lm_own_strangers"
        names = {"lm_own_strangers": strangers} | {name: name for name in (self._totals, "lm_own_cells", "lm_models")}
        local = chain.engine.local()
        tables = {name: chain.engine.brought(chain[source]) for name, source in names.items()}
        return chain.reading(local, lm_counted_rows=local.register("coded", coded), **tables)

    def _counted(self, local: Chain) -> Flow:
        stages = ["lm_own_flow", *["lm_own_left_out"] * self.cohort.protocol.is_pooled]
        statuses = [row for name in stages for row in local.engine.read(local[name])]
        return Flow(statuses, local.engine.read(local["lm_own_counts"]))

    def _cell_warnings(self, local: Chain) -> Faults:
        cohort = self.cohort
        rows = sorted(local.engine.read(local["lm_cell_warnings"]), key=lambda row: row["cell"])
        whole = {"target": cohort.target.label, "group": "all", "level": "all"}
        return [
            row | whole | {"landmark": cohort.cells[row["cell"]].landmark, "horizon": cohort.cells[row["cell"]].horizon}
            for row in rows
        ]

    @cached_property
    def flow(self) -> Flow:
        self.cohort.checks.settle()
        return self._flow()

    def _levels(self) -> dict[str, list[str]]:
        """Of each subgroup variable, among the eligible."""
        found: list[set[str]] = [set() for _ in self.cohort.groupings]
        for row in self.flow.counts:
            found[row["variable"]] |= {row["level"]} if row["n_eligible"] else set()
        n_cells = len(self.cohort.cells) * sum(map(len, found))
        limits.require_at_most(limits.CELLS, n_cells, "cells", "Use fewer landmarks, horizons or subgroups in one run.")
        return {
            each.name: each.sorted_levels(own) for each, own in list(zip(self.cohort.groupings, found, strict=True))[1:]
        }
