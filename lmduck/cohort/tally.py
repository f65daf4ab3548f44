"""Counts a cohort's flow, from a census of all subjects and the rows that are scored."""

from functools import partial
from typing import Any

import pyarrow as pa

from lmduck import limits
from lmduck.cohort.coding import ELIGIBLE_FROM, Cohort
from lmduck.cohort.covariates import TOO_MANY_LEVELS
from lmduck.cohort.scored import Scored
from lmduck.engines.calculator import calculate_rows
from lmduck.engines.macros import call
from lmduck.findings import InputError

# The most rows that one subgroup's tally can have in one cell.
_TALLY_LINES = 25


class Tally:
    def __init__(self, cohort: Cohort) -> None:
        if not cohort.placed:
            raise InputError("The protocol needs `predictions` or `scores`.")
        self.cohort, self.context = cohort, cohort.context
        engine, census = self.context.engine, cohort.census_for_counting()
        censuses = [
            engine.later(partial(self._tallied, engine.define("levels", f"select *, level_{i} as level from {census}")))
            for i in range(len(cohort.groupings))
        ]
        self.scored = Scored(cohort)
        scored = [self._tallied(self.scored.alike(i)) for i in range(len(cohort.groupings))]
        self.flows: list[list[dict[str, Any]]] = []  # Rows of lm_flow, for each grouping.
        self.levels: dict[str, list[str]] = {}
        for grouping, census_tally, scored_tally in zip(cohort.groupings, censuses, scored, strict=True):
            n_levels = len(census_tally()["level"].unique())
            limits.require_at_most(limits.LEVELS, n_levels, f"levels of `{grouping.name}`", TOO_MANY_LEVELS)
            self.flows.append(flow := calculate_rows("lm_flow", census_tally(), scored_tally))
            eligible = {row["level"] for row in flow if row["status"] >= ELIGIBLE_FROM}
            self.levels[grouping.name] = grouping.sorted_levels(eligible)
        self.levels["all"] = ["all"]
        n, status = (scored[0][name].to_numpy() for name in ("n", "status"))
        self.scored.check(int(n.sum()), int(n[status >= ELIGIBLE_FROM].sum()))
        n_cells = len(cohort.cells) * sum(map(len, self.levels.values()))
        limits.require_at_most(limits.CELLS, n_cells, "cells", "Use fewer landmarks, horizons or subgroups in one run.")

    def _tallied(self, rows: str) -> pa.Table:
        most = len(self.cohort.cells) * _TALLY_LINES * (limits.LEVELS + 1)
        return self.context.engine.fetch(f"{call('lm_tally', rows)} limit {most}")
